"""The result of judging one approximation on one decision."""

import html
import math
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from typing import TYPE_CHECKING, Any, Self

from vbdecide.core.errors import InputError
from vbdecide.core.estimate import Estimate
from vbdecide.evaluation.report import wording
from vbdecide.evaluation.report.storage import FORMAT_VERSION, Stored, plain
from vbdecide.evaluation.verdict import Unit, Verdict, Violation
from vbdecide.regret.bounds import Bound

if TYPE_CHECKING:
    import pandas as pd

UNKNOWN = Estimate(math.nan, -math.inf, math.inf)
_ESTIMATES = ("regret", "evpi", "tolerance_interval", "promised_risk", "delivered_risk")
_NOT_FINITE = {"low": -math.inf, "high": math.inf, "value": math.nan, "tolerance": math.nan}


@dataclass(frozen=True, kw_only=True, repr=False)
class Report(Stored):
    """What an approximation costs a decision, why, and what would repair it.

    Print it for plain sentences and a table. ``docs/reading-a-report.md`` explains every field.
    """

    verdict: Verdict
    reason: str | None
    action: Any
    best_action: Any = None
    regret: Estimate = UNKNOWN
    evpi: Estimate = UNKNOWN
    tolerance: float = math.nan
    tolerance_interval: Estimate = UNKNOWN
    share_of_evpi: float | None = None
    share_of_risk: float | None = None
    promised_risk: Estimate = UNKNOWN
    delivered_risk: Estimate = UNKNOWN
    constraints: tuple[Violation, ...] = ()
    metrics: dict[str, Estimate] = field(default_factory=dict)
    bounds: dict[str, Bound] = field(default_factory=dict)
    governing_metric: str | None = None
    attribution: dict[str, float] = field(default_factory=dict)
    repairs: dict[str, float] = field(default_factory=dict)
    driver: str | None = None
    units: tuple[Unit, ...] | None = None
    decision: dict[str, Any]
    approximation: dict[str, Any]
    reference: dict[str, Any]
    notes: tuple[str, ...] = ()
    curves: dict[str, Any] = field(default_factory=dict)
    format_version: int = FORMAT_VERSION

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
        """One row for each estimate; or, with ``units``, one for each unit."""
        import pandas as pd

        if units:
            if self.units is None:
                raise InputError("This decision has no units; call to_frame() without units=True.")
            return pd.DataFrame([{"unit": unit.label, **summary(unit)} for unit in self.units]).set_index("unit")
        estimates = {name: getattr(self, name) for name in _ESTIMATES} | self.metrics
        return pd.DataFrame.from_dict({name: e.to_dict() for name, e in estimates.items()}, orient="index")

    def plot(self, axes: Any = None) -> Any:
        """Both posteriors of the quantity, both risk curves and the attribution, as a matplotlib figure."""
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
