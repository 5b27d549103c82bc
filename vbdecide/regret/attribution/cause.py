"""Name what is wrong with the fit, and the variables that carry the error.

The symptom is read from the quantity itself, so it does not depend on how the quantity is spelt.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import numpy as np

from vbdecide.core.sample import Sample
from vbdecide.core.types import Array
from vbdecide.core.weighted import representative_rows
from vbdecide.decisions.quantities.view import Columns, View, column_names, column_values, columns_at
from vbdecide.regret.attribution.hybrids import Hybrids, share_out
from vbdecide.regret.attribution.shares import takes_any_number
from vbdecide.regret.decision_draws import DecisionDraws
from vbdecide.regret.findings import Finding

Kind = Literal["missed_mode", "unconverged", "dependence", "location", "scale", "shape"]
_ROWS, _MOST_NUMBERS, _FEWEST_ROWS = 4096, 200_000, 512
_MOST_SCREENED, _MOST_NAMED = 20, 3
_BINS, _REPEATS = 40, 32


@dataclass(frozen=True)
class Cause:
    """Why an approximation picks the wrong action.

    Attributes
    ----------
    kind
        A ``missed_mode``, an ``unconverged`` fit or ignored ``dependence``; failing those, the ``symptom``.
    symptom
        How the quantity is wrong: in ``location``, ``scale``, ``shape`` or, for a vector, ``dependence``.
    size
        The missed mode's probability. Otherwise, for location the error in reference sds, for scale the ratio of
        the sds, and for shape the error in the width of the central 99%, as a ratio too.
    element
        The element that ``size`` describes, where the quantity is a vector.
    variables
        The elements whose error carries the regret, the main one first; or their variables, if it is spread
        over many.
    cancels
        Errors of several kinds offset each other, so repairing one alone could make things worse.
    """

    kind: Kind
    symptom: Kind
    size: float
    element: str | None
    variables: tuple[str, ...]
    cancels: bool


def symptom_of(
    approx: DecisionDraws, reference: DecisionDraws, at: int, finding: Finding, rng: np.random.Generator
) -> tuple[Kind, bool]:
    """Which error in the quantity of unit ``at`` causes most regret, and whether others cancel some of it.

    A tail moves the mean and the sd too. So location and scale get only the share that they have both by moments
    and by winsorised moments, and the rest is shape.
    """
    problem, total = reference.problems[at], abs(finding.regret.value)
    if total == 0:
        return "shape", False
    least = problem.risk_of(finding.best)
    count = int(np.clip(_MOST_NUMBERS // problem.quantity[0].size, _FEWEST_ROWS, _ROWS))
    if problem.actions.continuous and (elements := np.size(finding.best)) > 2:
        # A search takes a slope for each element of the action, on every row.
        count = min(count, max(_FEWEST_ROWS // 2, 2 * _ROWS // elements))
    values = [_spanning(side.quantity_sample(at), count) for side in (reference, approx)]

    def regret_of(hybrid: Array, weights: Array) -> float:
        quantity = np.ascontiguousarray(hybrid).reshape(-1, *problem.quantity.shape[1:])
        return abs(problem.risk_of(problem.on(quantity, weights).solve(finding.best)) - least)

    weights, free = [np.full(count, 1 / count)] * 2, takes_any_number(reference)
    plain, robust = (
        share_out(Hybrids(values, weights, rng, free=free, robust=robust), regret_of, total) for robust in (False, True)
    )
    parts: tuple[Kind, ...] = ("location", "scale", "dependence")
    shares = {part: float(np.clip(min(plain.shares[part], robust.shares[part]) / total, 0, 1)) for part in parts}
    shares["shape"] = 1 - sum(shares.values())
    cancels = all(min(found.shares.values()) < -total / 4 for found in (plain, robust))
    return max(shares, key=shares.__getitem__), cancels


def _spanning(sample: Sample, count: int) -> Array:
    """Equally weighted rows that stand for the sample; for one number, its evenly spaced quantiles."""
    order = sample.order if sample.values.ndim == 1 else np.arange(len(sample.values))
    return sample.values[representative_rows(order, sample.weights, count)].reshape(count, -1)


def size_of(symptom: Kind, fit: Sample, true: Sample) -> float:
    """The ``size`` of a :class:`Cause`, from one-dimensional samples; NaN if the reference has no spread."""
    if symptom == "shape":
        ours, theirs = (float(np.ptp(side.quantile(np.array([0.005, 0.995])))) for side in (fit, true))
        return ours / (theirs or np.nan)
    return float((fit.mean - true.mean if symptom == "location" else fit.sd) / (true.sd or np.nan))


class Carriers:
    """The elements that a unit's decision depends on most, by regression under the reference.

    Attributes
    ----------
    names
        The elements, of which there are at most 20.
    fit, true
        Their values on both sides.
    """

    def __init__(
        self, approx: DecisionDraws, reference: DecisionDraws, columns: Columns, at: int, finding: Finding
    ) -> None:
        width = sum(map(len, columns.values()))
        count = int(np.clip(10 * _MOST_NUMBERS // width, _FEWEST_ROWS, _ROWS))
        rows, response = _response(reference, at, finding, count)
        view = View(reference.draws, rows=rows)
        values = np.hstack([view.take(name, positions) for name, positions in columns.items()])
        standard = (values - values.mean(axis=0)) / (values.std(axis=0) + 1e-300)
        response = response - response.mean()
        kept = np.sort(np.argsort(-np.abs(response @ standard), kind="stable")[:_MOST_SCREENED])
        slopes = np.linalg.lstsq(standard[:, kept], response, rcond=1e-6)[0]
        self.effects = np.abs(slopes)
        # Where elements were screened out, those kept stand only for the share of the variance that they explain.
        self.covered = np.var(standard[:, kept] @ slopes) / (np.var(response) + 1e-300) if len(kept) < width else 1.0
        chosen = columns_at(columns, kept)
        self.names = column_names(reference.draws, chosen)
        self.owners = [name for name, positions in chosen.items() for _ in positions]
        thinned = [side.draws.thinned(4 * _ROWS, chosen) for side in (approx, reference)]
        self.fit, self.true = (Sample.of(column_values(draws, chosen), draws) for draws in thinned)

    def column(self, at: int) -> tuple[Sample, Sample]:
        """One element on both sides."""
        return self.fit.with_values(self.fit.values[:, at]), self.true.with_values(self.true.values[:, at])

    def most_wrong(self, symptom: Kind) -> list[int]:
        """The few elements whose error of this kind, times their effect, is at least a third of the largest."""
        harms = self._harms(symptom)
        return [int(at) for at in np.argsort(-harms, kind="stable")[:_MOST_NAMED] if harms[at] >= harms.max() / 3]

    def named(self, elements: list[int], symptom: Kind) -> list[str]:
        """The names of these elements; or of their whole variables, if they hold under half of the error."""
        harms = self._harms(symptom)
        if self.covered * harms[elements].sum() >= harms.sum() / 2:
            return [self.names[at] for at in elements]
        return list(dict.fromkeys(self.owners[at] for at in np.argsort(-harms) if harms[at] >= harms.max() / 3))

    def _harms(self, symptom: Kind) -> Array:
        errors = np.abs(self.fit.mean - self.true.mean) if symptom == "location" else self._distances
        return np.asarray(self.effects * errors / (self.true.sd + 1e-300))

    @cached_property
    def _distances(self) -> Array:
        """Each element's Wasserstein-2 distance."""
        levels = (np.arange(200) + 0.5) / 200
        gaps = [np.subtract(*(side.quantile(levels) for side in self.column(at))) for at in range(len(self.names))]
        return np.asarray(np.sqrt(np.mean(np.square(gaps), axis=1)))

    def most_dependent(self) -> list[int]:
        """The two elements whose correlation is most wrong, counting their effects."""
        fit, true = ((side.values - side.mean) / (side.sd + 1e-300) for side in (self.fit, self.true))
        errors = np.abs((fit.T * self.fit.weights) @ fit - (true.T * self.true.weights) @ true)
        np.fill_diagonal(errors, 0)
        # A correlation narrows a mean-field fit even where the other element has no effect of its own.
        weight = self.effects + self.effects.max() / 4
        pair = np.unravel_index(np.argmax(errors * np.outer(weight, weight)), errors.shape)
        return list(dict.fromkeys(sorted(map(int, pair), key=lambda at: -round(weight[at] / weight.max(), 1))))


def _response(reference: DecisionDraws, at: int, finding: Finding, count: int) -> tuple[Array, Array]:
    """Equally weighted rows of the reference, and for each the quantity, or else what the action loses."""
    problem, simulation, draws = reference.problems[at], reference.simulation, reference.draws
    if simulation is None or reference.repeats == 1:
        rows = representative_rows(np.arange(draws.n_draws), draws.weights, count)
        if simulation is None and problem.quantity.ndim == 1:
            return rows, problem.quantity[rows]
        lost = (problem.losses(finding.action) - problem.losses(finding.best))[rows]
    else:
        rows = representative_rows(np.arange(draws.n_draws), draws.weights, _FEWEST_ROWS)
        quantity = reference.decision.simulate(View(draws, rows=rows), _REPEATS, simulation.seed, shared=True)
        quantity = quantity[:, at] if reference.decision.has_units(quantity.shape[1:]) else quantity
        lost = problem.losses(finding.action, quantity) - problem.losses(finding.best, quantity)
    return rows, np.nan_to_num(lost.reshape(len(rows), -1).mean(axis=1), posinf=0, neginf=0)


def missed_mass(fit: Sample, true: Sample) -> float:
    """The reference's mass beyond a clear valley in its histogram, where the fit has under half as much; else 0."""
    low, high = true.quantile(np.array([0.001, 0.999]))
    # Whole numbers and rounded values leave empty bins that are no valleys.
    if len(np.unique(true.values[(low <= true.values) & (true.values <= high)])) < 5 * _BINS:
        return 0.0
    mass, edges = np.histogram(true.values, _BINS, (low, high), weights=true.weights)
    squares = np.histogram(true.values, edges, weights=true.weights**2)[0]
    variance = squares / squares.sum() / true.effective_size
    missed = 0.0
    for valley in range(1, _BINS - 1):
        left, right = np.argmax(mass[:valley]), valley + 1 + np.argmax(mass[valley + 1 :])
        peak = min(left, right, key=mass.__getitem__)
        # Four standard errors allow for the search over bins.
        deep = mass[peak] - mass[valley] > max(mass[peak] / 2, 4 * np.sqrt(variance[peak] + variance[valley]))
        if deep and mass[valley] == mass[left:right].min():
            ours, theirs = (side.weights @ (side.values > edges[valley : valley + 2].mean()) for side in (fit, true))
            for held, due in ((ours, theirs), (1 - ours, 1 - theirs)):
                if held < due / 2:
                    missed = max(missed, due)
    return float(missed)
