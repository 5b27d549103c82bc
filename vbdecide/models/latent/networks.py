"""A small neural network with its derivatives, for decoders and encoders."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from vbdecide.core.types import Array


@dataclass(frozen=True, eq=False)
class Network:
    """``bias + x @ direct + tanh(x @ inner + inner_bias) @ outer``, which is linear if it has no hidden units."""

    bias: Array
    direct: Array
    inner: Array
    inner_bias: Array
    outer: Array

    @classmethod
    def linear(cls, bias: Array, direct: Array) -> Self:
        """A network without hidden units."""
        return cls(bias, direct, np.zeros((len(direct), 0)), np.zeros(0), np.zeros((0, len(bias))))

    @classmethod
    def untrained(cls, inputs: int, hidden: int, outputs: int, rng: np.random.Generator) -> Self:
        """Random weights that give small outputs for inputs of unit size."""
        direct = rng.normal(0, 0.1 / np.sqrt(inputs), (inputs, outputs))
        inner = rng.normal(0, 1 / np.sqrt(inputs), (inputs, hidden))
        return cls(np.zeros(outputs), direct, inner, rng.normal(0, 0.5, hidden), np.zeros((hidden, outputs)))

    @property
    def arrays(self) -> tuple[Array, ...]:
        """The weights, in the order of the fields."""
        return self.bias, self.direct, self.inner, self.inner_bias, self.outer

    def __call__(self, x: Array) -> Array:
        return self.forward(x)[0]

    def forward(self, x: Array) -> tuple[Array, Array]:
        """The outputs and the hidden units, for inputs on the last axis."""
        hidden = np.tanh(x @ self.inner + self.inner_bias)
        return self.bias + x @ self.direct + hidden @ self.outer, hidden

    def _before_tanh(self, hidden: Array, slope: Array) -> Array:
        return (slope @ self.outer.T) * (1 - hidden * hidden)

    def input_gradient(self, hidden: Array, slope: Array) -> Array:
        """The gradient in the inputs of a function whose gradient in the outputs is ``slope``."""
        return slope @ self.direct.T + self._before_tanh(hidden, slope) @ self.inner.T

    def weight_gradients(self, x: Array, hidden: Array, slope: Array) -> tuple[Array, ...]:
        """The same function's gradient in :attr:`arrays`, summed over rows."""
        before = self._before_tanh(hidden, slope)
        return slope.sum(axis=0), x.T @ slope, x.T @ before, before.sum(axis=0), hidden.T @ slope

    def jacobian(self, x: Array) -> Array:
        """The derivative of the outputs at each row, shape (rows, inputs, outputs)."""
        return self.direct + (self.inner * (1 - self.forward(x)[1] ** 2)[:, None]) @ self.outer

    def rescaled(self, shift: Array, scale: float | Array) -> Self:
        """The network whose outputs are ``shift + scale`` times this one's."""
        return type(self)(
            shift + scale * self.bias, scale * self.direct, self.inner, self.inner_bias, scale * self.outer
        )
