"""The result of judging one approximation on one decision."""

import html
import math
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from typing import TYPE_CHECKING, Any, Self

from vbdecide.core.errors import InputError
from vbdecide.core.estimate import Estimate
from vbdecide.evaluation.report import wording
from vbdecide.evaluation.report.fields import ReportFields
from vbdecide.evaluation.report.storage import Stored, plain
from vbdecide.evaluation.verdict import Unit, Violation
from vbdecide.regret.bounds import Bound

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.figure import Figure

_ESTIMATES = ("regret", "evpi", "tolerance_interval", "promised_risk", "delivered_risk")
_NOT_FINITE = {"low": -math.inf, "high": math.inf, "value": math.nan, "tolerance": math.nan}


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
    regret : Estimate
        The extra risk, under the reference, of taking ``action`` in place of ``best_action``.
    evpi : Estimate
        The expected value of perfect information: what knowing the parameters would save.
    tolerance : float
        The regret that does not matter, in the loss's units.
    tolerance_interval : Estimate
        The same, with its error.
    share_of_evpi, share_of_risk : float or None
        Regret over EVPI, and over the delivered risk, where those are positive.
    promised_risk, delivered_risk : Estimate
        The action's risk under the approximation, and under the reference.
    constraints : tuple of Violation
        How often the action breaks each chance constraint, as promised and in truth.
    metrics : dict of Estimate
        Distances and gaps between the two posteriors, each with a ``status``.
    bounds : dict of Bound
        Each valid upper bound on the regret.
    governing_metric : str or None
        The metric of the tightest bound.
    attribution : dict of float
        The regret split into ``location``, ``scale``, ``dependence`` and ``shape``.
    repairs : dict of float
        The regret left if only that part were right.
    driver : str or None
        The largest part, unless the regret is within noise or that repair alone would not lower it.
    units : tuple of Unit or None
        Each unit's result, where many decisions are made at once.
    decision, approximation, reference : dict
        What was judged, and against what: names, sizes and diagnostics.
    notes : tuple of str
        The remarks under the table.
    curves : dict
        The numbers behind the figures.
    format_version : int
        The version of the JSON that the report saves.
    """

    def __str__(self) -> str:
        return wording.text(self)

    __repr__ = __str__

    def _repr_html_(self) -> str:
        sentences = "<br>".join(map(html.escape, wording.sentences(self)))
        notes = "".join(f"<br><small>{html.escape(note)}</small>" for note in wording.footnotes(self))
        header, *rows = (map(html.escape, row) for row in wording.table(self))
        cells = "".join(f"<tr><td>{'</td><td>'.join(row)}</td></tr>" for row in rows)
        table = f"<table><tr><th>{'</th><th>'.join(header)}</th></tr>{cells}</table>"
        return f'<div class="vbdecide tex2jax_ignore mathjax_ignore"><p>{sentences}</p>{table}{notes}</div>'

    def to_dict(self) -> dict[str, Any]:
        """Every field as plain dicts, lists, numbers and text."""
        return dict(plain(asdict(self)))

    @classmethod
    def _rebuild(cls, data: Mapping[str, Any]) -> Self:
        if "comparison" in data:
            raise InputError("This is a saved comparison; read it with vb.Comparison.")
        rebuilt: dict[str, Any] = {name: Estimate(**_restored(data[name])) for name in _ESTIMATES} | {
            "metrics": {name: Estimate(**_restored(found)) for name, found in data["metrics"].items()},
            "bounds": {name: Bound(**_restored(found)) for name, found in data["bounds"].items()},
            "constraints": _violations(data["constraints"]),
            "units": None if data["units"] is None else tuple(map(_unit, data["units"])),
            "notes": tuple(data["notes"]),
        }
        return cls(**(_restored(data) | rebuilt))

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
    explained = ("share_of_evpi", "driver", "governing_metric", "reason")
    metrics = {name: estimate.value for name, estimate in report.metrics.items()}
    return summary(report) | {name: getattr(report, name) for name in explained} | metrics


def _restored(fields: Mapping[str, Any]) -> dict[str, Any]:
    return {name: _NOT_FINITE.get(name) if value is None else value for name, value in fields.items()}


def _violations(found: list[Any]) -> tuple[Violation, ...]:
    return tuple(Violation(**(v | {"probability": Estimate(**_restored(v["probability"]))})) for v in found)


def _unit(fields: Mapping[str, Any]) -> Unit:
    estimates: dict[str, Any] = {name: Estimate(**_restored(fields[name])) for name in ("regret", "evpi")}
    estimates["constraints"] = _violations(fields["constraints"])
    return Unit(**(_restored(fields) | estimates))
