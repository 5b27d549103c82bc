"""Why a reference cannot be trusted, or a method gave none. Each failure is a value; ``str`` words it."""

from dataclasses import dataclass

from vbdecide.core.pareto import KHAT_LIMIT

NEXT_STEP = "The cheapest next step is to pass the model (model=...), or else MCMC draws (reference=..., --reference)."


@dataclass(frozen=True)
class Failure:
    """One check that failed."""

    @property
    def curable(self) -> bool:
        """Whether more draws by the same method could cure it."""
        return False


class Declined(Exception):
    """A method cannot give a reference for this posterior."""

    def __init__(self, failure: Failure) -> None:
        super().__init__(str(failure))
        self.failure = failure


@dataclass(frozen=True)
class Recorded(Failure):
    """A failure as a saved reference words it."""

    sentence: str
    more_draws_help: bool = False

    @property
    def curable(self) -> bool:
        return self.more_draws_help

    def __str__(self) -> str:
        return self.sentence


@dataclass(frozen=True)
class TimeRanOut(Failure):
    """The budget ended first."""

    @property
    def curable(self) -> bool:
        return True

    def __str__(self) -> str:
        return "The time ran out before the reference could be trusted; a larger max_seconds would settle it."


@dataclass(frozen=True)
class FewDraws(Failure):
    """The effective size is under ``least``."""

    draws: int
    effective_size: float
    least: float

    @property
    def curable(self) -> bool:
        return True

    def __str__(self) -> str:
        needed = float(f"{1.25 * self.draws * self.least / self.effective_size:.2g}")
        return (
            f"The reference's {self.draws:,} draws are worth only {self.effective_size:,.0f} independent ones, "
            f"under the {self.least:.0f} needed; about {needed:,.0f} draws would do."
        )


@dataclass(frozen=True)
class ChainsDisagree(Failure):
    """R-hat is above its limit. Chains that are ``apart`` sit in different places, and seldom meet later."""

    element: str
    rhat: float
    limit: float
    chains: int
    apart: bool

    @property
    def curable(self) -> bool:
        return not self.apart

    def __str__(self) -> str:
        parts = "chains" if self.chains > 1 else "first and second halves"
        remedy = "look for separate modes or leftover warm-up" if self.apart else "longer chains would settle it"
        return (
            f"The reference's {parts} disagree about {self.element} "
            f"(R-hat {min(self.rhat, 99):.3f}, above {self.limit:.3g}); {remedy}."
        )


@dataclass(frozen=True)
class Divergences(Failure):
    """Too many trajectories diverged, perhaps mostly where one ``element`` is small or large.

    ``is_neck`` says that other parameters narrow as it shrinks, as effects do with their scale.
    """

    count: int
    draws: int
    element: str | None = None
    small: bool = False
    is_neck: bool = False

    def __str__(self) -> str:
        where = f", mostly where {self.element} is {'small' if self.small else 'large'}" if self.element else ""
        if self.is_neck:
            remedy = "a non-centred form of the effects that it scales should settle it"
        elif self.element:
            remedy = "a prior that rules out such values, or another parameterisation of it, should settle it"
        else:
            remedy = "tighter priors or another parameterisation should settle it"
        return (
            f"{self.count:,} of the reference's {self.draws:,} draws diverged{where}, so the chains may be missing "
            f"a narrow region; {remedy}."
        )


@dataclass(frozen=True)
class UndefinedDensity(Failure):
    """The density could not be computed beside the posterior's mass."""

    share: float

    def __str__(self) -> str:
        return (
            f"The log density or its gradient was NaN or +inf, or raised a numerical error, for {self.share:.1%} of "
            "the reference's draws, so the mass there is unknown; repair it, or return -inf outside the support."
        )


@dataclass(frozen=True)
class HeavyWeights(Failure):
    """The importance weights, alone or times the loss, have too heavy a tail."""

    khat: float
    draws: int
    with_loss: bool = False

    def __str__(self) -> str:
        what = "decide this loss" if self.with_loss else "hold most of the reference's weight"
        khat = f"k-hat {self.khat:.2f} from {self.draws:,} draws, above {KHAT_LIMIT}"
        return f"A few importance draws {what} ({khat}); MCMC would settle it."


@dataclass(frozen=True)
class ApproximateDraws(Failure):
    """The draws come from an approximate fit."""

    method: str | None

    def __str__(self) -> str:
        which = f" ({self.method})" if self.method else ""
        return f"The reference is itself an approximate fit{which}; pass MCMC draws or the model instead."


@dataclass(frozen=True)
class UnfinishedSearch(Failure):
    """New modes were still turning up when the search had to stop."""

    modes: int

    def __str__(self) -> str:
        return (
            f"The search found {self.modes} modes and was still finding more, so some mass may be missing; "
            "remove the model's symmetries, for example with vb.ordered, or pass reference draws."
        )


@dataclass(frozen=True)
class UnweighedMode(Failure):
    """The chains too seldom crossed to one of the modes."""

    modes: int
    crossings: int

    def __str__(self) -> str:
        return (
            f"The density has {self.modes} modes, and the chains entered or left one of them only "
            f"{self.crossings} times, so its weight is unknown; remove the model's symmetries, for "
            "example with vb.ordered, or pass reference draws."
        )


@dataclass(frozen=True)
class NoExactPosterior(Failure):
    """There is no closed form, and quadrature fails for ``reason``."""

    reason: str

    def __str__(self) -> str:
        return f"No exact reference: the model has no closed form, and for quadrature {self.reason}."


@dataclass(frozen=True)
class NotGaussian(Failure):
    """Importance ratios under the best Gaussian vary too much."""

    def __str__(self) -> str:
        return "No importance sampling: a first few weights show that the posterior is not close enough to a Gaussian."


@dataclass(frozen=True)
class TooManyParameters(Failure):
    """A dense proposal would cost more than MCMC."""

    dim: int

    def __str__(self) -> str:
        return f"No importance sampling: {self.dim:,} parameters are too many."


@dataclass(frozen=True)
class UnevenWeights(Failure):
    """The proposal does not have the posterior's shape."""

    efficiency: float

    def __str__(self) -> str:
        return (
            f"The importance weights are too uneven to trust (a draw is worth {self.efficiency:.2f}), so the "
            "posterior may have mass that the draws do not reach; MCMC would settle it."
        )


@dataclass(frozen=True)
class NoReference(Failure):
    """There is neither a model nor draws to judge against."""

    def __str__(self) -> str:
        return f"There is no reference to judge it against. {NEXT_STEP}"


@dataclass(frozen=True)
class UnevenOwnWeights(Failure):
    """There is no reference, and the fit's own draws cannot be reweighted into one."""

    khat: float
    draws: int
    effective_size: float

    def __str__(self) -> str:
        return (
            "There is no reference, and the fit's own log densities are too uneven to stand in for one "
            f"(k-hat {self.khat:.2f} from {self.draws:,} draws, worth {self.effective_size:.0f}), which hints at a "
            f"poor fit. {NEXT_STEP}"
        )
