"""Several approximations on several decisions, against one reference."""

import html
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from vbdecide.core.compute_budget import ComputeBudget
from vbdecide.core.errors import InputError
from vbdecide.core.types import Seed
from vbdecide.decisions.decision import Decision
from vbdecide.evaluation.evaluate import evaluate_keeping
from vbdecide.evaluation.inputs import find_model
from vbdecide.evaluation.report import opening, wording
from vbdecide.evaluation.report.report import Report, row
from vbdecide.evaluation.report.storage import FORMAT_VERSION, Stored
from vbdecide.evaluation.verdict import any_broken
from vbdecide.interop.objects import as_approximation, as_model

if TYPE_CHECKING:
    import pandas as pd


@dataclass(frozen=True)
class Disagreement:
    """Beyond noise, the ELBO prefers one approximation and the decision another."""

    decision: str
    better_elbo: str
    lower_regret: str

    def __str__(self) -> str:
        return f"For {self.decision}, {self.better_elbo} has the better ELBO but {self.lower_regret} has less regret."


@dataclass(frozen=True, repr=False)
class Comparison(Stored):
    """A report for each pair; look one up as ``comparison[approximation, decision]``."""

    reports: dict[tuple[str, str], Report]
    _key = "comparison"

    def __getitem__(self, pair: tuple[str, str]) -> Report:
        return self.reports[pair]

    @property
    def approximations(self) -> list[str]:
        """Their names, in the order given."""
        return list(dict.fromkeys(name for name, _ in self.reports))

    @property
    def decisions(self) -> list[str]:
        """Their names, in the order given."""
        return list(dict.fromkeys(name for _, name in self.reports))

    @property
    def disagreements(self) -> list[Disagreement]:
        """The pairs that ELBO and regret rank in opposite orders, with neither pair of intervals overlapping."""
        known = {pair: report for pair, report in self.reports.items() if "elbo" in report.metrics}
        return [
            Disagreement(decision, one, other)
            for (one, decision), first in known.items()
            for (other, same), second in known.items()
            if same == decision
            and not first.reference["failures"]
            and not any_broken(second.constraints)
            and first.metrics["elbo"].low > second.metrics["elbo"].high
            and first.regret.low > second.regret.high
        ]

    def to_frame(self) -> "pd.DataFrame":
        """One row for each pair, with every metric and the ranks by regret and by ELBO."""
        import pandas as pd

        frame = pd.DataFrame([{"approximation": a, "decision": d, **row(r)} for (a, d), r in self.reports.items()])
        regrets = frame["regret"].mask([any_broken(report.constraints) for report in self.reports.values()], np.inf)
        frame["regret_rank"] = regrets.groupby(frame["decision"]).rank(method="min")
        if "elbo" in frame:
            frame["elbo_rank"] = frame.groupby("decision")["elbo"].rank(method="min", ascending=False)
        return frame

    def to_dict(self) -> dict[str, Any]:
        """Every report, with the names of its pair."""
        reports = [{"approximation": a, "decision": d, "report": r.to_dict()} for (a, d), r in self.reports.items()]
        return {"format_version": FORMAT_VERSION, "comparison": reports}

    @classmethod
    def _rebuild(cls, data: Mapping[str, Any]) -> Self:
        return cls({(e["approximation"], e["decision"]): Report.from_dict(e["report"]) for e in data["comparison"]})

    def plot(self, axes: Any = None) -> Any:
        """The map of approximations by metrics for each decision, as a matplotlib figure."""
        from vbdecide.plots import metric_map

        return metric_map(self, axes)

    def table(self, decision: str) -> list[tuple[str, ...]]:
        """The header and rows for one decision, least regret first."""
        header = ("approximation", "verdict", "picks", "regret [95% interval]", "of EVPI", "cause", "ELBO gap")
        reports = [(name, self[name, decision]) for name in self.approximations]
        reports.sort(key=lambda pair: (any_broken(pair[1].constraints), pair[1].regret.value))
        rows = [header, *((name, *_cells(report)) for name, report in reports)]
        has_elbo = any("elbo_gap" in report.metrics for _, report in reports)
        return rows if has_elbo else [row[:-1] for row in rows]

    def remarks(self, decision: str) -> list[str]:
        """For each approximation, what its metrics say of one decision, and why its verdict is undetermined."""
        reports = {name: self[name, decision] for name in self.approximations}
        said = {name: " ".join(filter(None, [opening.metrics(r), r.reason])) for name, r in reports.items()}
        return [f"{name}: {remark}" for name, remark in said.items() if remark]

    def __str__(self) -> str:
        lines = []
        for decision in self.decisions:
            lines += [decision, *wording.aligned(self.table(decision)), *wording.wrapped(self.remarks(decision)), ""]
        return "\n".join([*lines, *wording.wrapped(list(map(str, self.disagreements)))]).rstrip()

    __repr__ = __str__

    def _repr_html_(self) -> str:
        return f"<pre>{html.escape(str(self))}</pre>"


def _cells(report: Report) -> tuple[str, ...]:
    """A report's row of :meth:`Comparison.table`, after its name."""
    picks = report.decision["action_text"] if report.units is None else f"for {len(report.units)} units"
    regret = "unknown" if np.isnan(report.regret.value) else str(report.regret)
    share = "" if report.share_of_evpi is None else wording.percent(report.share_of_evpi)
    cause = report.cause.kind.replace("_", " ") if report.cause else report.driver or ""
    gap = f"{report.metrics['elbo_gap'].value:.3g}" if "elbo_gap" in report.metrics else ""
    return report.verdict, picks, regret, share, cause if report.verdict == "affected" else "", gap


def compare(
    approximations: Mapping[str, Any],
    decisions: Decision | Iterable[Decision] | Mapping[str, Decision],
    reference: Any = "auto",
    *,
    model: Any = None,
    max_seconds: float | None = None,
    rng: Seed = None,
) -> Comparison:
    """Evaluate each named approximation on each decision. One reference is drawn, and grows as needed.

    Parameters
    ----------
    approximations
        Fits by name, each in any form that :func:`vbdecide.evaluate` takes.
    decisions
        One decision, several, or several by name.
    reference, model, rng
        As for :func:`vbdecide.evaluate`.
    max_seconds
        The time for the whole comparison.

    Returns
    -------
    Comparison
        A report for each pair.

    Examples
    --------
    >>> import vbdecide as vb
    >>> model = vb.models.gaussian([0, 0], [[1, 0.9], [0.9, 1]])
    >>> fits = {method: vb.fit(model, method, rng=0) for method in ("meanfield", "fullrank")}
    >>> limit = vb.Decision(vb.losses.Quantile(0.95), of="theta[0]")
    >>> vb.compare(fits, limit, rng=0).to_frame()["verdict"].tolist()
    ['affected', 'safe']
    """
    if not isinstance(approximations, Mapping) or not approximations:
        raise InputError("approximations must map names to fits, such as {'mean-field': fit}.")
    model = None if model is None else as_model(model)
    fits = {str(name): as_approximation(approx, model) for name, approx in approximations.items()}
    model = next(filter(None, (find_model(fit, model, reference) for fit in fits.values())), None)
    budget, generator, reports = ComputeBudget.after(max_seconds), np.random.default_rng(rng), {}
    seed = int(generator.integers(2**31))
    for label, decision in named_decisions(decisions).items():
        for name, fit in fits.items():
            reports[name, label], kept = evaluate_keeping(fit, decision, reference, model, budget, generator, seed)
            reference = kept or reference
    return Comparison(reports)


def named_decisions(decisions: Decision | Iterable[Decision] | Mapping[str, Decision]) -> dict[str, Decision]:
    """Decisions by distinct names."""
    if isinstance(decisions, Mapping):
        named = {str(name): decision for name, decision in decisions.items()}
    else:
        named = {}
        for decision in decisions if isinstance(decisions, Iterable) else [decisions]:
            named[f"{decision} ({len(named) + 1})" if str(decision) in named else str(decision)] = decision
    if not named:
        raise InputError("There are no decisions; pass at least one vb.Decision.")
    return named
