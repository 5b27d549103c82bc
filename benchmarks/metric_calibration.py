"""Null rates, interval coverage and joint accuracy of the metrics.

Run ``python -m benchmarks.metric_calibration [PART ...] [--repeats N]``. The parts are ``null``,
``joint-null``, ``coverage``, ``densities``, ``joint`` and ``emd``; by default all but the last run.
"""

import argparse
import time
from collections import defaultdict

import numpy as np

from benchmarks.metric_cases import (
    DRAWS,
    GRID,
    GRID_WEIGHTS,
    MAPS,
    PAIRS,
    SCHEMES,
    SHAPES,
    draw,
    scalar,
    transport_map,
    true_metrics,
)
from vbdecide.core.sample import Sample
from vbdecide.metrics.divergences import density_metrics
from vbdecide.metrics.joint.distances import joint_metrics, joint_wasserstein
from vbdecide.metrics.univariate.comparison import quantity_metrics


def _rates(trials):
    """The share of true outcomes for each name, over trials that are dicts of booleans."""
    outcomes = defaultdict(list)
    for trial in trials:
        for name, outcome in trial.items():
            outcomes[name].append(outcome)
    return {name: float(np.mean(seen)) for name, seen in outcomes.items()}


def null_rates(scheme, shape, k, repeats, rng):
    """How often each metric says affected when both sides are the same distribution."""

    def trial():
        if k == 1:
            metrics = quantity_metrics(*(scalar(scheme, SHAPES[shape], rng) for _ in "ab"), cutoff=1.0, rng=rng)
        else:
            metrics = joint_metrics(*(draw(scheme, SHAPES[shape], k, rng) for _ in "ab"), rng=rng)
        return {name: metric.status == "affected" for name, metric in metrics.items()}

    return _rates(trial() for _ in range(repeats))


def _covered(metrics, truth):
    return {name: metrics[name].low - 1e-9 <= value <= metrics[name].high + 1e-9 for name, value in truth.items()}


def coverage(scheme, pair, repeats, rng, level=0.95):
    """How often each interval holds the truth; the approximation's draws are independent."""
    approx, reference = PAIRS[pair]
    truth = true_metrics(approx, reference, level)
    samples = ((scalar("independent", approx, rng), scalar(scheme, reference, rng)) for _ in range(repeats))
    return _rates(_covered(quantity_metrics(*both, level=level, rng=rng), truth) for both in samples)


def density_coverage(scheme, mean, sd, repeats, rng):
    """The same for the density metrics of N(mean, sd^2) against N(0, 1), whose log evidence is 7."""

    def ratio(x):
        return 7 + ((x - mean) ** 2 / sd**2 - x**2) / 2 + np.log(sd)

    reverse = (sd**2 + mean**2 - 1) / 2 - np.log(sd)
    truth = {
        "kl_reverse": reverse,
        "kl_forward": ((1 + mean**2) / sd**2 - 1) / 2 + np.log(sd),
        "elbo": 7 - reverse,
        "joint_total_variation": GRID_WEIGHTS @ np.maximum(1 - np.exp(7 - ratio(GRID)), 0),
    }
    samples = (
        (scalar("independent", lambda z: ratio(mean + sd * z), rng), scalar(scheme, ratio, rng)) for _ in range(repeats)
    )
    return _rates(_covered(density_metrics(*both, None), truth) for both in samples)


def noise_floor(k, repeats, rng):
    """The root mean square of joint W2 between two samples of one standard normal."""
    pairs = ([Sample.of(rng.standard_normal((DRAWS, k))) for _ in "ab"] for _ in range(repeats))
    return float(np.sqrt(np.mean([joint_wasserstein(*pair, rng=rng).value ** 2 for pair in pairs])))


def joint_accuracy(name, k, rotated, repeats, rng):
    """The true W2 of a map, and for each trial the estimate and its two limits, divided by that truth."""
    transform, truth = transport_map(name, k, rotated, rng)
    pairs = (rng.standard_normal((2, DRAWS, k)) for _ in range(repeats))
    found = [joint_wasserstein(Sample.of(a), Sample.of(transform(b)), rng=rng) for a, b in pairs]
    return float(truth), np.array([(each.value, each.low, each.high) for each in found]) / truth


def _print_null(k, shapes, repeats, rng):
    table = {f"{shape}, {scheme}": null_rates(scheme, shape, k, repeats, rng) for shape in shapes for scheme in SCHEMES}
    print(f"Share called affected under the null in {k} dimension(s): {len(table)} settings of {repeats} trials")
    _print_by_metric(table, max)


def _null(repeats, rng):
    _print_null(1, SHAPES, repeats, rng)


def _joint_null(repeats, rng):
    for k, cheaper in ((2, 4), (10, 5), (100, 20)):
        _print_null(k, ("normal", "skewed", "heavy", "counts"), max(repeats // cheaper, 1), rng)


def _print_by_metric(table, pick):
    for name in next(iter(table.values())):
        rates = {setting: table[setting][name] for setting in table}
        worst = pick(rates, key=rates.get)
        print(f"  {name:22} overall {np.mean(list(rates.values())):6.1%}, worst {rates[worst]:6.1%} ({worst})")


def _coverage(repeats, rng):
    print("Coverage of the 95% intervals of one quantity")
    _print_by_metric({f"{pair}, {s}": coverage(s, pair, repeats, rng) for pair in PAIRS for s in SCHEMES}, min)


def _densities(repeats, rng):
    print("Coverage of the 95% intervals from density ratios")
    fits = ((0.1, 1.0), (0.0, 0.44), (1.0, 1.5), (4.0, 1.0))
    _print_by_metric({f"N{fit}, {s}": density_coverage(s, *fit, repeats, rng) for fit in fits for s in SCHEMES}, min)


def _joint(repeats, rng):
    print("Joint W2 over the truth: least, median and greatest; * where the truth is under three noise floors")
    counted = defaultdict(list)
    for k in (2, 5, 10, 20, 50):
        floor = noise_floor(k, max(repeats // 5, 5), rng)
        print(f"{k} dimensions, noise floor {floor:.3f}")
        for name in MAPS:
            for rotated in (False, True):
                truth, ratios = joint_accuracy(name, k, rotated, max(repeats // 10, 2), rng)
                spread = " ".join(f"{ratio:.2f}" for ratio in np.quantile(ratios[:, 0], [0, 0.5, 1]))
                print(
                    f"  {name:20} {'rotated' if rotated else '':8} truth {truth:5.2f}{' *'[truth < 3 * floor]} {spread}"
                )
                counted[name].extend(ratios if truth >= 3 * floor else [])
    for name, trials in counted.items():
        value, low, high = np.transpose(trials)
        print(
            f"{name:20} {len(value):4} trials, median {np.median(value):.2f},"
            f" within 15% {np.mean(abs(value - 1) < 0.15):6.1%},"
            f" truth inside the interval {np.mean((low <= 1) & (high >= 1)):6.1%}, below it {np.mean(low > 1):5.1%}"
        )
    transform, truth = transport_map("heavy, one", 1, False, rng)
    pairs = rng.standard_normal((10 * repeats, 2, DRAWS, 1))
    exact = np.array([np.sqrt(np.mean((np.sort(a, 0) - np.sort(transform(b), 0)) ** 2)) for a, b in pairs]) / truth
    print(f"Exact transport along the known axis of 'heavy, one': within 15% {np.mean(abs(exact - 1) < 0.15):.1%}")


def _emd(_, rng):
    import ot
    from scipy.spatial.distance import cdist

    print("CPU seconds of a converged ot.emd2, of joint_wasserstein, and their ratio")
    for k in (10, 20, 50):
        a, b = rng.standard_normal((2, DRAWS, k))
        b = transport_map("skewed, stretched", k, True, rng)[0](b)
        start = time.process_time()
        log = ot.emd2([], [], cdist(a, b, "sqeuclidean"), numItermax=10**9, log=True)[1]
        exact = time.process_time() - start
        if log["warning"]:
            raise RuntimeError(log["warning"])
        start = time.process_time()
        for _ in range(5):
            joint_wasserstein(Sample.of(a), Sample.of(b), rng=rng)
        ours = (time.process_time() - start) / 5
        print(f"{k:4} dimensions {exact:7.2f} {ours:7.3f} {exact / ours:6.0f}")


def main():
    parts = {
        "null": _null,
        "joint-null": _joint_null,
        "coverage": _coverage,
        "densities": _densities,
        "joint": _joint,
        "emd": _emd,
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=list(parts)[:-1])
    parser.add_argument("--repeats", type=int, default=100)
    arguments = parser.parse_args()
    for part in arguments.parts:
        parts[part](arguments.repeats, np.random.default_rng(0))


if __name__ == "__main__":
    main()
