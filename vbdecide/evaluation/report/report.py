"""The result of judging one approximation on one decision."""

import html
from collections.abc import Callable, Mapping
from dataclasses import asdict, dataclass
from typing import TYPE_CHECKING, Any, Self

from vbdecide.core.errors import InputError
from vbdecide.core.estimate import Estimate
from vbdecide.evaluation.report import wording
from vbdecide.evaluation.report.fields import Advice, ReportFields
from vbdecide.evaluation.report.opening import sentences
from vbdecide.evaluation.report.storage import FORMAT_VERSION, Stored, as_estimate, plain, restored
from vbdecide.evaluation.verdict import Unit, Violation
from vbdecide.regret.attribution.cause import Cause
from vbdecide.regret.bounds import Bound
from vbdecide.regret.tolerance import Level

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.figure import Figure

_ESTIMATES = ("regret", "evpi", "approximation_evpi", "tolerance_interval", "promised_risk", "delivered_risk")


@dataclass(frozen=True, kw_only=True, repr=False)
class Report(ReportFields, Stored):
    """What an approximation costs a decision, why, and what would repair it.

    Print it for plain sentences and a table. Every :class:`vbdecide.Estimate` has a 95% interval for its
    Monte Carlo error.

    Attributes
    ----------
    verdict : {"safe", "affected", "undetermined"}
        Whether the whole interval of the regret is within the tolerance, beyond it, or neither.
    reason : str or None
        Why the verdict is undetermined, and what would settle it.
    action, best_action
        What the approximation picks, and what the reference picks. With units, a list of each.
    best_action_error : float, list of float or None
        Half the 95% interval of ``best_action``, where it is a number or amounts. With units, the worst one's.
    regret : Estimate
        The extra risk, under the reference, of taking ``action`` in place of ``best_action``.
    evpi, approximation_evpi : Estimate
        The expected value of perfect information, which is what knowing the parameters would save: under the
        reference, and as the approximation has it.
    tolerance : float
        The regret that does not matter, in the loss's units.
    tolerance_interval : Estimate
        The same, with its error.
    share_of_evpi, share_of_risk : float or None
        Regret over EVPI, and over the delivered risk, where those are positive.
    promised_risk, delivered_risk : Estimate
        The action's risk under the approximation, and under the reference.
    level : Level or None
        For a limit or an interval, the probability that it ``promised`` and the one that it ``reached``.
    probability_best : dict or None
        For finite actions, each one's probability of being best, under the ``approximation`` and the ``reference``.
    constraints : tuple of Violation
        How often the action breaks each chance constraint, as promised and in truth.
    metrics : dict of Estimate
        Distances and gaps between the two posteriors, each with a ``status``.
    decisive_metric : str or None
        The key of the metric that this decision depends on.
    affected_metrics : list of str
        The keys of the metrics whose status is affected.
    bounds : dict of Bound
        Each valid upper bound on the regret.
    governing_metric : str or None
        The metric of the tightest bound.
    attribution : dict of float
        The regret split into ``location``, ``scale``, ``dependence`` and ``shape``.
    repairs : dict of float
        The regret left if only that part were right.
    driver : str or None
        The part to blame, unless the regret is within noise or that repair alone would not lower it.
    cause : Cause or None
        Where the verdict is affected, the ``kind`` of error and the ``variables`` that carry it.
    advice : Advice or None
        Where the verdict is affected, the method to ``refit`` with, or None to act on the reference.
    units : tuple of Unit or None
        Each unit's result, where many decisions are made at once.
    close_calls : int
        The units that are undetermined but cannot be far beyond their tolerance.
    decision, approximation, reference : dict
        What was judged, and against what: names, sizes and diagnostics.
    notes : tuple of str
        The remarks under the table.
    curves : dict
        The numbers behind the figures.
    format_version : int
        The version of the JSON that the report saves.
    """

    _key = "verdict"

    def __str__(self) -> str:
        parts = (
            wording.wrapped(sentences(self)),
            wording.aligned(wording.table(self)),
            wording.wrapped(wording.footnotes(self)),
        )
        return "\n\n".join(map("\n".join, parts))

    __repr__ = __str__

    def _repr_html_(self) -> str:
        opening = "<br>".join(map(html.escape, sentences(self)))
        notes = "".join(f"<br><small>{html.escape(note)}</small>" for note in wording.footnotes(self))
        header, *rows = (map(html.escape, row) for row in wording.table(self))
        cells = "".join(f"<tr><td>{'</td><td>'.join(row)}</td></tr>" for row in rows)
        table = f"<table><tr><th>{'</th><th>'.join(header)}</th></tr>{cells}</table>"
        return f'<div class="vbdecide tex2jax_ignore mathjax_ignore"><p>{opening}</p>{table}{notes}</div>'

    def to_dict(self) -> dict[str, Any]:
        """Every field as plain dicts, lists, numbers and text."""
        return dict(plain(asdict(self)))

    @classmethod
    def _rebuild(cls, data: Mapping[str, Any]) -> Self:
        # Format 2 only added fields, and those that a file lacks keep their defaults.
        rebuilt = {name: build(data[name]) for name, build in _BUILDERS.items() if data.get(name) is not None}
        return cls(**restored(data, **rebuilt, format_version=FORMAT_VERSION))

    def to_frame(self, *, units: bool = False) -> "pd.DataFrame":
        """The report's numbers as a table.

        Parameters
        ----------
        units
            Give one row for each unit, in place of one for each estimate.

        Returns
        -------
        pandas.DataFrame
        """
        import pandas as pd

        if units:
            if self.units is None:
                raise InputError("This decision has no units; call to_frame() without units=True.")
            return pd.DataFrame([{"unit": unit.label, **summary(unit)} for unit in self.units]).set_index("unit")
        estimates = {name: getattr(self, name) for name in _ESTIMATES} | self.metrics
        return pd.DataFrame.from_dict({name: e.to_dict() for name, e in estimates.items()}, orient="index")

    def plot(self, axes: Any = None) -> "Figure":
        """Draw both posteriors of the quantity, both risk curves and the attribution.

        Parameters
        ----------
        axes
            Matplotlib axes to draw on, as for :func:`vbdecide.plots.overview`; by default a new figure's.

        Returns
        -------
        matplotlib.figure.Figure
        """
        from vbdecide.plots import overview

        return overview(self, axes)


def summary(result: Report | Unit) -> dict[str, Any]:
    """The columns that every table of verdicts has."""
    return {
        "verdict": result.verdict,
        "action": result.action,
        "best_action": result.best_action,
        "regret": result.regret.value,
        "regret_low": result.regret.low,
        "regret_high": result.regret.high,
        "tolerance": result.tolerance,
        "evpi": result.evpi.value,
    }


def row(report: Report) -> dict[str, Any]:
    """A report as one flat row, for tables of many."""
    explained = ("share_of_evpi", "decisive_metric", "affected_metrics", "driver", "governing_metric", "reason")
    advised = {"cause": report.cause and report.cause.kind, "refit": report.advice and report.advice.refit}
    metrics = {name: estimate.value for name, estimate in report.metrics.items()}
    return summary(report) | {name: getattr(report, name) for name in explained} | advised | metrics


def _estimates(named: Mapping[str, Any]) -> dict[str, Estimate]:
    return {name: as_estimate(fields) for name, fields in named.items()}


def _violations(found: list[Any]) -> tuple[Violation, ...]:
    return tuple(Violation(**(v | {"probability": as_estimate(v["probability"])})) for v in found)


def _unit(fields: Mapping[str, Any]) -> Unit:
    estimates: dict[str, Any] = {name: as_estimate(fields[name]) for name in ("regret", "evpi")}
    return Unit(**restored(fields, **estimates, constraints=_violations(fields["constraints"])))


_BUILDERS: dict[str, Callable[[Any], Any]] = {
    **dict.fromkeys(_ESTIMATES, as_estimate),
    "level": lambda found: Level(**(found | {"reached": as_estimate(found["reached"])})),
    "probability_best": lambda sides: {side: _estimates(found) for side, found in sides.items()},
    "constraints": _violations,
    "metrics": _estimates,
    "bounds": lambda named: {name: Bound(**restored(found)) for name, found in named.items()},
    "cause": lambda found: Cause(**restored(found, variables=tuple(found["variables"]))),
    "advice": lambda found: Advice(**found),
    "units": lambda units: tuple(map(_unit, units)),
    "notes": tuple,
}
