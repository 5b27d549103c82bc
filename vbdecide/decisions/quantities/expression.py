"""Arithmetic on draws, from text. The text is parsed and interpreted here; it never runs as code."""

import ast
import re
from collections.abc import Callable
from functools import reduce
from typing import Any

import numpy as np
from scipy import special

from vbdecide.core.errors import InputError, unknown
from vbdecide.core.types import Array
from vbdecide.decisions.quantities.indexing import Element, Index
from vbdecide.decisions.quantities.view import View

MOST_CHARACTERS = 10_000
MOST_NESTING = 200


# While an expression is evaluated the draws are on the last axis, so that elements broadcast as usual.
def _over_elements(function: Callable[..., Array]) -> Callable[..., Array]:
    return lambda x: function(x.reshape(-1, x.shape[-1]), axis=0)


def _extreme(pair: np.ufunc) -> Callable[..., Array]:
    return lambda *values: reduce(pair, values) if len(values) > 1 else _over_elements(pair.reduce)(*values)


def _product(left: Array, right: Array) -> Array:
    if not (2 <= left.ndim <= 3 and 2 <= right.ndim <= 3):
        raise ValueError("@ needs vectors or matrices")
    rows, columns = "i" * (left.ndim - 2), "k" * (right.ndim - 2)
    return np.einsum(f"{rows}j...,j{columns}...->{rows}{columns}...", left, right)


_ELEMENTWISE = (np.abs, np.ceil, np.cos, np.exp, np.expm1, np.floor, np.log, np.log10, np.log1p, np.log2, np.sign)
# Each function with its number of arguments; 0 means any.
FUNCTIONS: dict[str, tuple[Callable[..., Array], int]] = {
    **{f.__name__: (f, 1) for f in (*_ELEMENTWISE, np.sin, np.sqrt, np.square, np.tanh, special.expit, special.logit)},
    **{f.__name__: (_over_elements(f), 1) for f in (np.sum, np.mean, np.prod)},
    **dict.fromkeys(("min", "minimum"), (_extreme(np.minimum), 0)),
    **dict.fromkeys(("max", "maximum"), (_extreme(np.maximum), 0)),
    "abs": (np.abs, 1),
    "inv_logit": (special.expit, 1),
    "Phi": (special.ndtr, 1),
    "clip": (np.clip, 3),
    "where": (np.where, 3),
}
_OPERATORS: dict[type, Callable[..., Array]] = {
    ast.Add: np.add,
    ast.Sub: np.subtract,
    ast.Mult: np.multiply,
    ast.Div: np.divide,
    ast.Pow: np.power,
    ast.MatMult: _product,
    ast.USub: np.negative,
    ast.UAdd: np.positive,
    ast.Lt: np.less,
    ast.LtE: np.less_equal,
    ast.Gt: np.greater,
    ast.GtE: np.greater_equal,
    ast.Eq: np.equal,
    ast.NotEq: np.not_equal,
}
_TOKEN = re.compile(
    r"""`(?P<quoted>[^`]+)`|'[^']*'|"[^"]*"|(?<![\w.])(?P<bare>[^\W\d][\w.]*(?::[^\W\d][\w.]*)*)|(?P<power>\^)"""
    r"""|(?<=[\w`])\[(?P<index>[^\[\]'"`]+)\]"""
)
_POSITION = re.compile(r"-?\d*(:-?\d*)*")

# A constant, an element, or a function with its arguments.
Node = float | Element | tuple[Any, ...]


def _stack(*values: Array) -> Array:
    return np.stack(np.broadcast_arrays(*values))


class Expression:
    """A parsed formula such as ``"100 * expit(a + 2 * beta[1])"``.

    Names that are not plain words go in backticks. ``elements`` lists what the formula reads.
    """

    def __init__(self, text: str) -> None:
        if len(text) > MOST_CHARACTERS:
            raise InputError(f"The expression has over {MOST_CHARACTERS} characters; pass a function instead.")
        self.text = " ".join(text.split())
        self.elements: list[Element] = []
        self._names: dict[str, str] = {}
        try:
            if "#" in (masked := _TOKEN.sub(self._mask, self.text)):
                raise SyntaxError
            tree = ast.parse(masked, mode="eval")
        except (SyntaxError, ValueError, RecursionError, MemoryError):
            raise self._refusal("is not valid arithmetic") from None
        self._root = self._compile(tree.body, 0)

    def __reduce__(self) -> tuple[type, tuple[str]]:
        return Expression, (self.text,)

    def __repr__(self) -> str:
        return f"Expression({self.text!r})"

    def __call__(self, view: View) -> Array:
        """The value for each draw, with the draws on the first axis."""
        with np.errstate(all="ignore"):
            return np.moveaxis(self._evaluate(self._root, view), -1, 0)

    def _mask(self, match: re.Match[str]) -> str:
        # Masking lets a variable be called `lambda`, `log.sigma` or `b_age:sex`, and leaves no Python keyword.
        if match["power"]:
            return "**"
        if match["index"]:
            # An index holds no arithmetic, so anything but a number or a range is a label, such as New York.
            parts = [part.strip() for part in match["index"].split(",")]
            return f"[{','.join(p if _POSITION.fullmatch(p.replace(' ', '')) else repr(p) for p in parts)}]"
        if name := match["quoted"] or match["bare"]:
            self._names[key := f"v{len(self._names)}_"] = name
            return key
        return match[0]

    def _refusal(self, problem: str) -> InputError:
        return InputError(
            f"The expression {self.text[:80]!r} {problem}; use numbers, variables, indices such as x[1], "
            "+ - * / ** @, comparisons and the listed functions, with odd names in backticks."
        )

    def _name(self, node: ast.expr) -> str:
        if not isinstance(node, ast.Name) or node.id not in self._names:
            raise self._refusal("uses something that is not allowed")
        return self._names[node.id]

    def _compile(self, node: ast.expr, depth: int) -> Node:
        if depth > MOST_NESTING:
            raise InputError(f"The expression is nested over {MOST_NESTING} deep; use sum() or pass a function.")
        function: Callable[..., Array]
        match node:
            case ast.Constant(value=int() | float() as number):
                return float(number) if abs(number) < 1e308 else np.inf
            case ast.Name():
                self.elements.append(Element(self._name(node)))
                return self.elements[-1]
            case ast.Subscript():
                self.elements.append(self._element(node))
                return self.elements[-1]
            case ast.BinOp(left, op, right) | ast.Compare(left, [op], [right]) if type(op) in _OPERATORS:
                function, arguments = _OPERATORS[type(op)], [left, right]
            case ast.UnaryOp(op, operand) if type(op) in _OPERATORS:
                function, arguments = _OPERATORS[type(op)], [operand]
            case ast.List(arguments) if arguments:
                function = _stack
            case ast.Call(callee, arguments, []) if arguments:
                if (name := self._name(callee)) not in FUNCTIONS:
                    raise unknown("function", name, sorted(FUNCTIONS))
                function, count = FUNCTIONS[name]
                if count not in (0, len(arguments)):
                    raise InputError(f"{name}() takes {count} argument(s), but got {len(arguments)}.")
            case _:
                raise self._refusal("uses something that is not allowed")
        return (function, *[self._compile(argument, depth + 1) for argument in arguments])

    def _element(self, node: ast.Subscript) -> Element:
        parts = node.slice.elts if isinstance(node.slice, ast.Tuple) else [node.slice]
        return Element(self._name(node.value), tuple(self._index(part) for part in parts))

    def _index(self, node: ast.expr) -> Index:
        match node:
            case ast.Constant(value=int() | str() as value):
                return value
            case ast.UnaryOp(ast.USub(), ast.Constant(value=int() as number)):
                return -number
            case ast.Slice(lower, upper, None):
                ends = [None if end is None else self._index(end) for end in (lower, upper)]
                if all(end is None or isinstance(end, int) for end in ends):
                    return slice(*ends)
        return self._name(node)

    def _evaluate(self, node: Node, view: View) -> Array:
        if isinstance(node, Element):
            return np.moveaxis(view.take(*node.locate(view)), 0, -1)
        if not isinstance(node, tuple):
            return np.array([node])
        arguments = [self._evaluate(argument, view) for argument in node[1:]]
        try:
            return np.asarray(node[0](*arguments), dtype=float)
        except ValueError:
            shapes = " and ".join(str(argument.shape[:-1]) for argument in arguments)
            raise InputError(f"{self.text[:80]!r} combines shapes {shapes}, which do not fit; index them.") from None
