"""For someone with no loss in mind yet: can each parameter's estimate, interval and sign be trusted?"""

import html
import math
from collections.abc import Iterable, Mapping
from dataclasses import asdict, dataclass, replace
from typing import TYPE_CHECKING, Any, Literal, Self

import numpy as np

from vbdecide.core.align import align
from vbdecide.core.compute_budget import ComputeBudget
from vbdecide.core.draws import Draws
from vbdecide.core.errors import InputError
from vbdecide.core.estimate import Estimate
from vbdecide.core.runtime import one_thread
from vbdecide.core.types import Array, Seed
from vbdecide.decisions.decision import Decision
from vbdecide.decisions.losses import IntervalScore, Loss, Squared, Threshold
from vbdecide.decisions.quantities.expression import Expression
from vbdecide.decisions.quantities.view import Columns, View, column_names, column_values, columns_at
from vbdecide.evaluation.inputs import Inputs, prepare
from vbdecide.evaluation.pairing import pair
from vbdecide.evaluation.report import wording
from vbdecide.evaluation.report.fields import ApproximationSummary, ReferenceSummary
from vbdecide.evaluation.report.reasons import reference_reason, unit_reason
from vbdecide.evaluation.report.storage import FORMAT_VERSION, Stored, as_estimate, plain, restored
from vbdecide.evaluation.report.summaries import Fit, chain_notes, fit_notes, summarise_fit, summarise_reference
from vbdecide.evaluation.report.wording import WORST_FIRST
from vbdecide.evaluation.sequential import Settled, settle
from vbdecide.evaluation.verdict import Verdict
from vbdecide.references.reference import Reference
from vbdecide.references.sampling import Goal

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.figure import Figure

Use = Literal["estimate", "interval", "sign"]
USES: dict[Use, Loss] = {"estimate": Squared(), "interval": IntervalScore(0.95), "sign": Threshold(0)}
_SCREEN = 15
# A verdict needs no more draws once one unit is affected. To settle the others, the reference starts at this effective
# size and grows once by this factor, which halves the Monte Carlo error.
_FIRST_SIZE, _GROWTH = 1000, 4


@dataclass(frozen=True)
class CheckedUse:
    """One use of one element. The other fields mean what they do in :class:`vbdecide.Report`.

    An action is the mean, the two ends of the 95% interval, or 1 for a positive sign and 0 for a negative one.
    """

    element: str
    use: Use
    verdict: Verdict
    share_of_evpi: float
    action: Any
    best_action: Any
    regret: Estimate
    tolerance: float
    reason: str | None


@dataclass(frozen=True, repr=False)
class Check(Stored):
    """Whether each element's estimate, 95% interval and sign can be trusted. Print it for one screen.

    Attributes
    ----------
    rows
        A row for each element and use, with the worst element first.
    reason
        Why rows are undetermined: a fault of the reference, or else the first such row's own reason.
    approximation, reference, notes
        As in :class:`vbdecide.Report`.
    """

    rows: tuple[CheckedUse, ...]
    reason: str | None
    approximation: ApproximationSummary
    reference: ReferenceSummary
    notes: tuple[str, ...]
    _key = "check"

    @property
    def verdict(self) -> Verdict:
        """The worst verdict of any row."""
        return min((row.verdict for row in self.rows), key=WORST_FIRST.index)

    @property
    def elements(self) -> dict[str, dict[Use, CheckedUse]]:
        """The rows by element and use, worst element first."""
        found: dict[str, dict[Use, CheckedUse]] = {}
        for row in self.rows:
            found.setdefault(row.element, {})[row.use] = row
        return found

    def sentences(self) -> list[str]:
        """The verdict, and a tally for each use."""
        count = len(self.rows) // len(USES)
        lines = [f"{self.verdict.upper()}  Checked {count:,} parameter{'s' if count > 1 else ''} for three uses."]
        for use, title in zip(USES, ("Estimates", "95% intervals", "Signs"), strict=True):
            lines.append(f"{title}: {wording.tally(row.verdict for row in self.rows if row.use == use)}.")
        return [*lines, self.reason] if self.reason else lines

    def table(self, most: int | None = None) -> list[tuple[str, ...]]:
        """The header, and a row for each of the ``most`` worst elements."""
        rows: list[tuple[str, ...]] = [("parameter", *USES, "fit: mean [95% interval]", "reference")]
        for name, uses in list(self.elements.items())[:most]:
            estimate, interval = uses["estimate"], uses["interval"]
            sides = [estimate.action, *interval.action], [estimate.best_action, *interval.best_action]
            rows.append((name, *(row.verdict for row in uses.values()), *_summaries(sides)))
        return rows

    def footnotes(self) -> list[str]:
        """What the verdicts mean, what they were judged against, and what was left out."""
        meaning = (
            "Safe means that relying on the fit costs under 5% of the value of perfect information: for an estimate, "
            "an error under 0.22 sd. A safe sign is as good as the reference's, and may still be uncertain. A "
            "function of several parameters can be wrong where each is safe; vb.evaluate judges your own decision."
        )
        return [meaning, *wording.reference_line(self.reference), *self.notes]

    def __str__(self) -> str:
        hidden = len(self.rows) // len(USES) - _SCREEN
        table = wording.aligned(self.table(_SCREEN))
        if hidden > 0:
            table.append(f"and {hidden:,} more, none of them worse; to_frame() or --html lists all")
        parts = wording.wrapped(self.sentences()), table, wording.wrapped(self.footnotes())
        return "\n\n".join(map("\n".join, parts))

    __repr__ = __str__

    def _repr_html_(self) -> str:
        return f"<pre>{html.escape(str(self))}</pre>"

    def to_frame(self) -> "pd.DataFrame":
        """A row for each ``element`` and ``use``, with ``verdict``, ``share_of_evpi``, the actions and the regret."""
        import pandas as pd

        return pd.DataFrame(
            vars(row) | {"regret": row.regret.value, "regret_low": row.regret.low, "regret_high": row.regret.high}
            for row in self.rows
        )

    def to_dict(self) -> dict[str, Any]:
        """Every field as plain dicts, lists, numbers and text."""
        return {"format_version": FORMAT_VERSION, "check": plain(asdict(self))}

    @classmethod
    def _rebuild(cls, data: Mapping[str, Any]) -> Self:
        found = data["check"]
        rows = tuple(_stored_row(row) for row in found["rows"])
        return cls(**(found | {"rows": rows, "notes": tuple(found["notes"])}))

    def plot(self, axes: Any = None) -> "Figure":
        """Draw the worst elements' intervals and verdicts, as :func:`vbdecide.plots.intervals` does."""
        from vbdecide.plots import intervals

        return intervals(self, axes)


def _stored_row(fields: Mapping[str, Any]) -> CheckedUse:
    share = math.nan if fields["share_of_evpi"] is None else fields["share_of_evpi"]
    return CheckedUse(**restored(fields, regret=as_estimate(fields["regret"]), share_of_evpi=share))


def _summaries(sides: tuple[list[float], ...]) -> list[str]:
    """Each side's mean and interval, to a few hundredths of the narrower interval."""
    width = min((high - low for _, low, high in sides if high > low), default=1.0)
    style = f"z.{max(0, 1 - math.floor(math.log10(width / 2)))}f" if 1e-5 < width < 1e9 else ".4g"
    return ["{} [{}, {}]".format(*(format(number, style) for number in side)) for side in sides]


@one_thread()
def check(
    fit: Any,
    reference: Any = "auto",
    *,
    model: Any = None,
    variables: str | Iterable[str] | None = None,
    max_seconds: float | None = None,
    rng: Seed = None,
) -> Check:
    """Find, for every parameter, whether the fit's estimate, 95% interval and sign can be trusted.

    These are three decisions, each with a unit for every element, on one reference: squared loss, the interval
    score of Gneiting and Raftery (2007), and a threshold at zero.

    Parameters
    ----------
    fit
        The result of :func:`vbdecide.fit`, draws, a file of draws, or another library's fit.
    reference, model, max_seconds, rng
        As for :func:`vbdecide.evaluate`.
    variables
        The variables or elements (``"theta[3]"``) to check; by default all that both sides have.

    Returns
    -------
    Check
        Print it, plot it, or call ``to_frame()``.

    Examples
    --------
    >>> import vbdecide as vb
    >>> fit = vb.fit(vb.models.gaussian([1, 2], [[1, 0.9], [0.9, 1]]), "meanfield", rng=0)
    >>> vb.check(fit, rng=0).to_frame()["verdict"].tolist()[:3]
    ['safe', 'affected', 'safe']
    """
    budget, (fit_rng, reference_rng) = ComputeBudget.after(max_seconds), np.random.default_rng(rng).spawn(2)
    # Until the two sides are paired the elements are not known, and any one sets the number of draws.
    any_interval = Decision(USES["interval"], lambda draws: draws.take(next(iter(draws)), np.array(0)))
    inputs = prepare(fit, any_interval, reference, model, budget, fit_rng, reference_rng)
    if inputs.reference is None:
        raise InputError(f"The fit cannot be checked. {inputs.obstacle}")
    paired, aligned = pair(inputs.draws, inputs.reference.draws, any_interval)
    columns, notes = _elements(paired, aligned, [variables] if isinstance(variables, str) else variables)
    names = column_names(paired, columns)

    def elements(view: View) -> Array:
        return np.hstack([view.take(name, positions) for name, positions in columns.items()])

    decisions = {use: Decision(loss, elements, units=names) for use, loss in USES.items()}
    return _gathered(inputs.fit, names, _settle_all(inputs, inputs.reference, decisions, budget, reference_rng), notes)


def _settle_all(
    inputs: Inputs,
    reference: Reference,
    decisions: dict[Use, Decision],
    budget: ComputeBudget,
    rng: np.random.Generator,
) -> dict[Use, Settled]:
    """Grow the reference while that could settle a row, and judge every use on what it has become."""
    looks: dict[Use, Settled] = {}

    def outdated() -> list[Use]:
        return [use for use in decisions if use not in looks or looks[use].reference.draws is not reference.draws]

    size: float = _FIRST_SIZE
    for _ in range(2):
        if reference.diagnostics.effective_size < size and not inputs.obstacle:
            reference = reference.improved(Goal(size), budget, rng) or reference
        for use in outdated():
            looks[use] = settle(inputs.draws, decisions[use], reference, budget, rng, inputs.obstacle)
            reference = looks[use].reference
        if not budget.left or not any("undetermined" in look.verdicts.units for look in looks.values()):
            break
        size = _GROWTH * max(size, reference.diagnostics.effective_size)
    # Later draws may have found a mode or a fault that an earlier use never saw.
    for use in outdated():
        looks[use] = settle(inputs.draws, decisions[use], reference, ComputeBudget.after(0), rng, inputs.obstacle)
        looks[use] = replace(looks[use], out_of_time=reference.can_extend and not budget.left)
    return looks


def _gathered(fit: Fit, names: list[str], looks: dict[Use, Settled], notes: list[str]) -> Check:
    by_element = zip(*(_rows(use, names, look) for use, look in looks.items()), strict=True)
    rows = tuple(row for uses in sorted(by_element, key=_harm) for row in uses)
    reason = next(filter(None, map(reference_reason, looks.values())), None)
    if reason is None and (first := next((row for row in rows if row.reason), None)):
        reason = f"First of the undetermined is the {first.use} of {first.element}. {first.reason}"
    # A check of the reference can fail for one use alone.
    settled = max(looks.values(), key=lambda look: len(look.reference.diagnostics.faults))
    notes += fit_notes(fit, settled.approx) + chain_notes(settled)
    return Check(rows, reason, summarise_fit(fit, settled.approx), summarise_reference(settled), tuple(notes))


def _elements(approx: Draws, reference: Draws, wanted: Iterable[str] | None) -> tuple[Columns, list[str]]:
    """The elements to check, and notes on those that are left out."""
    notes = []
    if wanted is None:
        wanted = align(reference, approx)[1]
        if lone := [name for name in {**approx, **reference} if name not in wanted]:
            notes.append(f"Not checked, as the two sides do not share them: {wording.listed(lone)}.")
        if not wanted:
            raise InputError(f"The fit and the reference share no variable ({wording.listed(lone)}); rename them.")
    view = View(approx)
    for name in wanted:
        # The view notes what is read.
        view.get(name) if name in approx else Expression(name)(view)
    if not view.used:
        raise InputError("variables names nothing to check; leave it out to check every variable.")
    align(reference, approx, view.used)
    ours, theirs = (column_values(side, view.used) for side in (approx, reference))
    fixed = (np.ptp(ours, axis=0) == 0) & (np.ptp(theirs, axis=0) == 0) & np.isclose(ours[0], theirs[0], 1e-6, 0)
    if fixed.all():
        raise InputError("Every element is the same constant on both sides, so there is nothing to check.")
    if fixed.any():
        constants = column_names(approx, columns_at(view.used, np.flatnonzero(fixed)))
        notes.append(f"Not checked, as they are the same constant on both sides: {wording.listed(constants)}.")
    return columns_at(view.used, np.flatnonzero(~fixed)), notes


def _rows(use: Use, names: list[str], settled: Settled) -> list[CheckedUse]:
    rows = []
    for at, (name, found) in enumerate(zip(names, settled.findings.units, strict=True)):
        regret, evpi = found.regret.value, found.evpi.value
        # A sign that is certain has no value of information, and the right one costs no share of it.
        share = regret / evpi if evpi > 0 else (math.nan if regret else 0.0)
        actions = plain(found.action), plain(found.best)
        verdict, reason = settled.verdicts.units[at], unit_reason(settled, at)
        rows.append(CheckedUse(name, use, verdict, share, *actions, found.regret, found.tolerance.value, reason))
    return rows


def _harm(uses: tuple[CheckedUse, ...]) -> tuple[float, ...]:
    """Sorts elements by their worst verdict, then by the regret of the uses that have it."""
    worst = min((row.verdict for row in uses), key=WORST_FIRST.index)
    shares = [row.regret.value / (row.tolerance + 1e-300) for row in uses if row.verdict == worst]
    return WORST_FIRST.index(worst), -max(shares)
