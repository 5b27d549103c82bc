"""Null rates, interval coverage and joint accuracy of the metrics.

Run ``python -m benchmarks.metric_calibration [PART ...] [--repeats N]``. The parts are ``null``,
``joint-null``, ``coverage``, ``densities``, ``joint`` and ``emd``; by default all but the last run.
"""

import argparse
import time
from collections import defaultdict

import numpy as np
from scipy import signal, special, stats

from vbdecide.core.draws import Draws
from vbdecide.core.sample import Sample
from vbdecide.metrics.densities import density_metrics
from vbdecide.metrics.joint import joint_metrics, joint_wasserstein
from vbdecide.metrics.quantity import quantity_metrics

DRAWS = 4000
SCHEMES = ("independent", "chains 0.5", "chains 0.9", "weighted", "copied")
_GRID = np.linspace(-8, 8, 32_001)
_GRID_WEIGHTS = stats.norm.pdf(_GRID) / stats.norm.pdf(_GRID).sum()


def _student(df):
    table = -np.sign(_GRID) * special.stdtrit(df, special.ndtr(-np.abs(_GRID)))
    return lambda z: np.interp(z, _GRID, table)


def _standardised(function):
    mean = _GRID_WEIGHTS @ function(_GRID)
    sd = np.sqrt(_GRID_WEIGHTS @ (function(_GRID) - mean) ** 2)
    return lambda z: (function(z) - mean) / sd


# Increasing maps of a standard normal. Where they can, they keep mean 0 and sd 1, so only the shape differs.
SHAPES = {
    "normal": lambda z: z,
    "skewed": _standardised(lambda z: np.exp(0.6 * z)),
    "heavy": _standardised(_student(4)),
    "bimodal": _standardised(lambda z: 0.4 * z + np.tanh(6 * z)),
    "counts": lambda z: np.searchsorted(special.ndtri(stats.poisson.cdf(np.arange(25), 3)), z).astype(float),
    "cauchy": _student(1),
}
# The approximation's map and the reference's.
PAIRS = {
    "equal": (SHAPES["normal"], SHAPES["normal"]),
    "shifted 0.1": (lambda z: z + 0.1, SHAPES["normal"]),
    "narrow": (lambda z: 0.44 * z, SHAPES["normal"]),
    "spike": (lambda z: 0.02 * z + 0.5, SHAPES["normal"]),
    "skewed": (SHAPES["normal"], SHAPES["skewed"]),
    "lognormal": (lambda z: 1 + z, np.exp),
    "t3": (SHAPES["normal"], _standardised(_student(3))),
    "bimodal": (SHAPES["normal"], SHAPES["bimodal"]),
    "counts": (lambda z: SHAPES["counts"](0.7 * z), SHAPES["counts"]),
}


def draw(scheme, transform, k, rng, n=DRAWS):
    """A sample of ``transform`` of k standard normals, as a sampler of the named kind would give it."""
    z, structure = rng.standard_normal((n, k)), {}
    if scheme.startswith("chains"):
        rho, chains = float(scheme.split()[1]), z.reshape(4, -1, k)
        chains[:, 1:] *= np.sqrt(1 - rho**2)
        z, structure = signal.lfilter([1], [1, -rho], chains, axis=1).reshape(n, k), {"chains": 4}
    elif scheme != "independent":
        width, offset = 1 + 0.4 / np.sqrt(k), 0.6 / np.sqrt(k)
        log_weights = np.sum(z**2 - (width * z + offset) ** 2, axis=1) / 2
        z, structure = width * z + offset, {"log_weights": log_weights}
        if scheme == "copied":
            pool = n // 4
            z, structure = z[rng.choice(pool, n, p=special.softmax(log_weights[:pool]))], {}
    return Sample.of(transform(z), Draws(z, **structure))


def scalar(scheme, function, rng, n=DRAWS):
    """The same for one quantity."""
    return draw(scheme, lambda z: function(z[:, 0]), 1, rng, n)


def true_metrics(approx, reference, level=0.95):
    """Each metric of two increasing maps of a standard normal, by quadrature."""
    ours, theirs, weights = approx(_GRID), reference(_GRID), _GRID_WEIGHTS
    means = weights @ ours, weights @ theirs
    edges = np.union1d(ours[::20], theirs[::20])
    cdfs = [np.append(0, np.cumsum(weights))[np.searchsorted(side, edges, "right")] for side in (ours, theirs)]
    ends = approx(special.ndtri(np.array([0.025, 0.975])))
    truth = {
        "wasserstein1": weights @ np.abs(ours - theirs),
        "wasserstein2": np.sqrt(weights @ (ours - theirs) ** 2),
        "total_variation": np.abs(np.diff(cdfs[0] - cdfs[1], prepend=0)).sum() / 2,
        "mean_error": means[0] - means[1],
        "sd_ratio": np.sqrt(weights @ (ours - means[0]) ** 2 / (weights @ (theirs - means[1]) ** 2)),
        "coverage": weights @ ((ends[0] <= theirs) & (theirs <= ends[1])),
    }
    for side, sign in (("upper", 1), ("lower", -1)):
        at, tail = sign * special.ndtri(level), sign * _GRID > special.ndtri(level)
        truth[f"var_gap_{side}"] = reference(at) - approx(at)
        truth[f"cvar_gap_{side}"] = np.average((theirs - ours)[tail], weights=weights[tail])
        truth[f"exceedance_gap_{side}"] = weights @ (
            1.0 * (sign * theirs > sign * approx(at)) - (sign * ours > sign * approx(at))
        )
    return truth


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
        "joint_total_variation": _GRID_WEIGHTS @ np.maximum(1 - np.exp(7 - ratio(_GRID)), 0),
    }
    samples = (
        (scalar("independent", lambda z: ratio(mean + sd * z), rng), scalar(scheme, ratio, rng)) for _ in range(repeats)
    )
    return _rates(_covered(density_metrics(*both, None), truth) for both in samples)


def transport_map(name, k, rotated, rng):
    """The gradient of a convex function, and its root mean squared displacement, which is the true W2."""
    rotation = stats.ortho_group.rvs(k, random_state=rng) if rotated else np.eye(k)
    shape, _, extent = name.partition(", ")
    if shape == "radial t":
        radii = np.sqrt(stats.chi2.isf(chances := special.expit(np.linspace(25, -25, 2001)), k))
        stretched = np.sqrt(k * stats.f.isf(chances, k, 5) * 3 / 5)
        truth = np.sqrt(np.average((stretched - radii) ** 2, weights=chances * (1 - chances)))
        return lambda z: z * (np.interp(r := np.linalg.norm(z, axis=1), radii, stretched) / r)[:, None], truth
    scales = np.geomspace(0.5, 2, k) if shape == "normal" or extent == "stretched" else np.ones(k)
    changed = 1 if extent == "one" else k

    def transform(z):
        turned = z @ rotation
        turned[:, :changed] = SHAPES[shape](turned[:, :changed])
        return turned * scales @ rotation.T

    moves = scales[:changed, None] * SHAPES[shape](_GRID) - _GRID
    return transform, np.sqrt(np.sum(moves**2 @ _GRID_WEIGHTS))


MAPS = (
    "normal",
    *(f"{shape}, {extent}" for shape in ("skewed", "heavy", "bimodal") for extent in ("all", "one", "stretched")),
    "radial t",
)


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
