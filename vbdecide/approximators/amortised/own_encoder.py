"""The amortisation gap and posterior collapse of an encoder and a decoder that the user has trained."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import KW_ONLY, dataclass, replace
from typing import Any

import numpy as np

from vbdecide.approximators.amortised.encoder import AMORTISED, AmortisationGap, Collapse, kl_from_prior
from vbdecide.approximators.approximation import Approximation, announced, model_and_density
from vbdecide.approximators.projection import elbo_replicates, family_or_none, project
from vbdecide.approximators.user_defined import UserFit, UserMethod
from vbdecide.approximators.variational.families import Family
from vbdecide.approximators.variational.method import Variational
from vbdecide.core.errors import InputError, check_positive
from vbdecide.core.runtime import progress
from vbdecide.core.types import Seed
from vbdecide.models.base import BaseModel

# An error of this many sds in each coordinate costs a gap about a ten-thousandth of a nat.
_TOLERANCE = 0.01


@dataclass(frozen=True, eq=False)
class Amortised:
    """Your own encoder and decoder, with the checks that :class:`Encoder` has (Cremer, Li and Duvenaud 2018).

    Parameters
    ----------
    encoder
        A function from a datum to a fit: an object with ``sample(n, rng)`` and ``log_density(values)``.
    decoder
        A function from a datum to the model of its latent variables, such as a :class:`vbdecide.Model`.
    family
        The family, or its name, whose best member for each datum the encoder is held to. By default it is the
        smallest that holds the encoder's fit, which must then be Gaussian on the unconstrained scale.

    Examples
    --------
    >>> import vbdecide as vb
    >>> from scipy import stats
    >>> def decoder(x):
    ...     return vb.Model(lambda p: -(p["z"] ** 2 + (x - p["z"]) ** 2) / 2, {"z": vb.real()}, vectorized=True)
    >>> def encoder(x):
    ...     q = stats.norm(0.4 * x, 0.5**0.5)
    ...     return vb.approximators.unconstrained_fit(decoder(x), q.rvs, q.logpdf)
    >>> vb.approximators.Amortised(encoder, decoder).gap([1.0, 3.0], rng=0).values.round(3).tolist()
    [0.01, 0.09]
    """

    encoder: Callable[[Any], UserFit | Approximation]
    decoder: Callable[[Any], BaseModel]
    _: KW_ONLY
    family: Family | str | None = None

    def __post_init__(self) -> None:
        if not callable(self.encoder) or not callable(self.decoder):
            raise InputError("encoder and decoder must be functions of one datum, giving its fit and its model.")

    def approximation(self, datum: Any) -> Approximation:
        """The encoder's answer for one datum.

        Parameters
        ----------
        datum
            What the encoder and the decoder take.

        Returns
        -------
        Approximation
            Its ``model`` is that datum's posterior, so it can be evaluated.
        """
        if not isinstance(model := self.decoder(datum), BaseModel):
            raise InputError(
                f"decoder gave a {type(model).__name__}; it must give a vb.Model, or a model converted by vb.interop."
            )

        def encoder(model: BaseModel, rng: np.random.Generator) -> Any:
            return self.encoder(datum)

        fit = UserMethod(encoder).run(model, np.random.default_rng(0))
        return replace(fit, method=AMORTISED, model=model, settings=None)

    def refined(self, datum: Any, *, rng: Seed = None) -> Approximation:
        """The family's best member for one datum, searched for from the encoder's answer and from every mode.

        Parameters
        ----------
        datum
            What the encoder and the decoder take.
        rng
            A seed or generator.

        Returns
        -------
        Approximation
            The member of least KL(q || p).
        """
        fit = self.approximation(datum)
        return announced(project(fit, self._family(fit), _TOLERANCE, np.random.default_rng(rng))[1])

    def gap(self, data: Iterable[Any], *, rng: Seed = None) -> AmortisationGap:
        """The KL by which the encoder's answer is worse than the family's best.

        Parameters
        ----------
        data
            The data, or their rows.
        rng
            A seed or generator.

        Returns
        -------
        AmortisationGap
            A value for each datum, in nats.
        """
        generator, gains, converged = np.random.default_rng(rng), [], []
        for fit, best in self._with_best(data, generator):
            seed = int(generator.integers(2**31))
            gains.append(elbo_replicates(best, seed) - elbo_replicates(fit, seed))
            converged.append(best.convergence is None or best.convergence.converged)
        errors = np.std(gains, axis=1, ddof=1) / np.sqrt(len(gains[0]))
        return AmortisationGap(np.mean(gains, axis=1), errors, np.array(converged))

    def collapse(
        self, data: Iterable[Any], *, prior: BaseModel | None = None, threshold: float = 0.01, rng: Seed = None
    ) -> Collapse:
        """Check each unconstrained coordinate for posterior collapse, by its centre and width against the prior's.

        Parameters
        ----------
        data
            The data, or their rows.
        prior
            A model of the prior alone. It is needed only if the decoder's models do not know their own.
        threshold
            The mean KL from the prior, in nats, under which a coordinate has collapsed.
        rng
            A seed or generator.

        Returns
        -------
        Collapse
            Which coordinates have collapsed, and whether the encoder or the decoder is the cause.
        """
        threshold, generator = check_positive("threshold", threshold), np.random.default_rng(rng)
        divergences = []
        for fit, best in self._with_best(data, generator):
            # What the family's best member would be if the datum said nothing.
            uninformed = Variational(self._family(fit)).run(_prior_of(fit, prior), generator)
            centre, width = uninformed.density.centre_and_width()
            moments = (model_and_density(side, "collapse")[1].centre_and_width() for side in (fit, best))
            divergences.append([kl_from_prior((mean - centre) / width, sd / width) for mean, sd in moments])
        encoder_kl, best_kl = np.mean(divergences, axis=0)
        return Collapse(encoder_kl, best_kl, threshold)

    def _family(self, fit: Approximation) -> Family:
        if fit.density is None:
            raise InputError("The encoder's fit has no usable density; give it log_density(values).")
        if (family := family_or_none(fit, self.family)) is None:
            raise InputError(
                "The encoder's fit is not Gaussian on the unconstrained scale, so its family is unknown; "
                "name one to hold it to, such as family='student_t'."
            )
        return family

    def _with_best(self, data: Any, rng: np.random.Generator) -> Iterator[tuple[Approximation, Approximation]]:
        rows = [row for _, row in data.iterrows()] if hasattr(data, "iterrows") else list(data)
        if not rows or isinstance(data, Mapping):
            raise InputError("data must be a list, an array or a DataFrame with one datum in each of its rows.")
        with progress("Fitting each datum", len(rows), "datum") as bar:
            for datum in rows:
                fit = self.approximation(datum)
                yield fit, project(fit, self._family(fit), _TOLERANCE, rng)[1]
                bar.update()


def _prior_of(fit: Approximation, given: BaseModel | None) -> BaseModel:
    model = model_and_density(fit, "collapse")[0]
    if given is None and model.log_prior(model.initial_point()[None]) is None:
        raise InputError(
            "The decoder's model does not know its prior; write it with vb.Model.from_parts, or pass a model of "
            "the prior, such as prior=vb.models.gaussian([0, 0], 1)."
        )
    if given is not None and getattr(given, "dim", None) != model.dim:
        raise InputError(f"prior must be a model of the {model.dim} latent coordinates, but got {given!r}.")
    return given or model.prior_model()
