"""Distances between two joint distributions, from their draws."""

from dataclasses import dataclass, replace

import numpy as np

from vbdecide.core.errors import InputError
from vbdecide.core.estimate import Estimate
from vbdecide.core.sample import FEWEST_DRAWS, Sample
from vbdecide.core.tails import sort_samples
from vbdecide.core.types import Array, Seed
from vbdecide.metrics import intervals
from vbdecide.metrics.joint.classifier import classifier_total_variation
from vbdecide.metrics.joint.sample_splitting import Halves
from vbdecide.metrics.joint.transport import Search, Transport
from vbdecide.metrics.univariate.distances import Distances

_MOST_NUMBERS = 2_500_000
_FEWEST_ROWS = 2_000


@dataclass(frozen=True)
class _Effort:
    """Each half of each side gets as many rows as ``numbers`` allows, up to ``most_rows``."""

    numbers: int
    most_rows: int
    search: Search


# An approximation is most often normal, so a report searches the reference alone.
_REPORT = _Effort(15_000, 4_096, Search(sides=(1,), steps=8))
_FULL = _Effort(500_000, 50_000, Search(sides=(0, 1), steps=30))


def joint_wasserstein(a: Sample, b: Sample, p: int = 2, *, rng: Seed = None) -> Estimate:
    """The Wasserstein distance of order 1 or 2 between samples of shape (n, k), in their own units.

    With one column it is the exact distance between the samples. With more it is a lower bound that,
    for W2, is attained by normals, by independent components on any axes and by radial maps.
    """
    if p not in (1, 2):
        raise InputError(f"p must be 1 or 2, but got {p!r}.")
    a, b, rng = *_matrices(a, b), np.random.default_rng(rng)
    if a.values.shape[1] == 1:
        line = _on_a_line(a, b, rng)
        return line.wasserstein(int(p)).scaled(line.samples[0].unit)
    halves = _halves(a, b, _FULL, rng)
    # Single precision does the sorting, and needs numbers of ordinary size.
    unit = max(float(halves.values.max()), -float(halves.values.min())) or 1.0
    np.divide(halves.values, unit, out=halves.values)
    return _wassersteins(_groups(halves, _FULL))[int(p) - 1].scaled(unit)


def joint_total_variation(a: Sample, b: Sample, *, rng: Seed = None) -> Estimate:
    """The total variation between samples of shape (n, k): a density estimate for one column, else a lower bound."""
    a, b, rng = *_matrices(a, b), np.random.default_rng(rng)
    if a.values.shape[1] == 1:
        return _on_a_line(a, b, rng).total_variation()
    halves = _halves(a, b, _FULL, rng)
    _standardise(halves, b)
    return _total_variation(_groups(halves, _FULL), rng)


def joint_metrics(approx: Sample, reference: Sample, *, rng: Seed = None) -> dict[str, Estimate]:
    """``joint_wasserstein1``, ``joint_wasserstein2`` and ``joint_total_variation``, each judged.

    Each column is measured in its reference sd, so units do not matter. The Wasserstein threshold is
    0.22 sqrt(k): what shifting each of the k columns that vary by 0.22 sd would give.
    """
    approx, reference, rng = *_matrices(approx, reference), np.random.default_rng(rng)
    if approx.values.shape[1] == 1:
        line, varying = _on_a_line(approx, reference, rng), 1
        ours, theirs = line.samples
        unit = theirs.scale or ours.scale or float(_between_constants(ours.values[0], theirs.origin / theirs.unit))
        distances = [line.wasserstein(p).scaled(1 / unit) for p in (1, 2)]
        variation = line.total_variation()
    else:
        halves = _halves(approx, reference, _REPORT, rng)
        varying = _standardise(halves, reference)
        groups = _groups(halves, _REPORT)
        distances, variation = _wassersteins(groups), _total_variation(groups, rng)
    threshold = intervals.SHIFT * np.sqrt(max(varying, 1))
    w1, w2 = (
        replace(distance, note="; ".join(filter(None, ["in reference sds", distance.note]))).judged(threshold)
        for distance in distances
    )
    return {
        "joint_wasserstein1": w1,
        "joint_wasserstein2": w2,
        "joint_total_variation": variation.judged(intervals.TOTAL_VARIATION_THRESHOLD),
    }


def _matrices(a: Sample, b: Sample) -> tuple[Sample, Sample]:
    a, b = (side.with_values(side.values.reshape(len(side.values), -1)) for side in (a, b))
    if a.values.shape[1] != b.values.shape[1] or not a.values.size:
        raise InputError(
            f"The two sets of draws have {a.values.shape[1]} and {b.values.shape[1]} columns; pass the same variables."
        )
    return a, b


def _on_a_line(a: Sample, b: Sample, rng: np.random.Generator) -> Distances:
    first, second = sort_samples(a.with_values(a.values[:, 0]), b.with_values(b.values[:, 0]))
    return Distances(first, second, rng)


def _halves(a: Sample, b: Sample, effort: _Effort, rng: np.random.Generator) -> Halves:
    k = a.values.shape[1]
    halves = Halves.of(
        a, b, max(min(int(np.clip(effort.numbers // k, _FEWEST_ROWS, effort.most_rows)), _MOST_NUMBERS // k), 100), rng
    )
    if not np.isfinite(halves.values).all():
        raise InputError("Some draws are NaN or infinite; pass finite draws.")
    return halves


def _standardise(halves: Halves, reference: Sample) -> int:
    """Divide each column, in place, by its sd on the second side; gives the number of columns that vary."""
    values = halves.values
    ours, theirs = (np.where(np.ptp(side, axis=(0, 1)) > 0, side.std(axis=(0, 1)), 0) for side in values)
    constants = _between_constants(values[0, 0, 0] - values[1, 0, 0], reference.values[0])
    units = np.where(theirs > 0, theirs, np.where(ours > 0, ours, constants))
    values /= units
    np.clip(values, -1e12, 1e12, out=values)
    return int(np.isfinite(units).sum())


def _between_constants(gap: Array, size: Array | float) -> Array:
    """The unit for constant columns: those that differ by more than a file's rounding are one unit apart."""
    return np.where(np.abs(gap) > 1e-6 * np.abs(size), np.abs(gap), np.inf)


def _groups(halves: Halves, effort: _Effort) -> list[Transport]:
    groups = halves.groups()
    return [Transport(group, effort.search if len(groups) == 1 else None) for group in groups]


def _wassersteins(groups: list[Transport]) -> list[Estimate]:
    """W1 and W2. Over groups of columns, the squares of either add up to at most the whole."""
    halves = groups[0].halves
    note = "misses differences that no direction or radius shows"
    if len(groups) > 1:
        note = f"compares {len(groups)} groups of columns, and misses dependence between them"
    results = []
    for costs in ([group.squared_w1() for group in groups], [group.squared_w2() for group in groups]):
        value = sum(cost.value for cost in costs)
        # Groups share their draws, so at worst their errors add. The factor allows for picking the best view.
        margin = 1.15 * halves.critical_value * sum(cost.error for cost in costs)
        margin = margin if halves.size >= FEWEST_DRAWS else np.inf
        results.append(np.sqrt(np.maximum([value, value - margin, max(value, 0) + margin], 0)))
    bounds = np.minimum(*results), results[1]
    return [Estimate(value, low, high, "lower_bound", note=note) for value, low, high in bounds]


def _total_variation(groups: list[Transport], rng: np.random.Generator) -> Estimate:
    result = classifier_total_variation(groups, rng)
    return result if groups[0].halves.size >= FEWEST_DRAWS else replace(result, low=0.0, high=1.0)
