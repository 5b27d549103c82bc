"""The time to judge many units, against a direct sum and as their number grows.

The stock job orders 150 products against negative binomial demand in a week of promotion. Its reference is
4,000 draws of a long NUTS run, which the first call makes and keeps; the fit is half of those draws.

    python -m benchmarks.unit_speed
"""

import time
from collections import Counter

import numpy as np
from scipy import special

import vbdecide as vb
from benchmarks import cost_models

SHORT, OVER = 4.0, 1.0


def timed(function, *arguments, **options):
    start = time.process_time()
    return function(*arguments, **options), time.process_time() - start


def mean_demand(draws):
    return np.exp(draws["a"] + draws["mb"][:, None] + draws["sb"][:, None] * draws["z"])


def demand(draws, rng):
    phi = draws["phi"][:, None]
    return rng.negative_binomial(phi, phi / (phi + mean_demand(draws)))


def order_risks(mean, phi):
    """For each draw and each order up to three times the largest mean, the expected loss."""
    k = np.arange(int(3 * mean.max()) + 5)
    mean, phi = mean[:, None], phi[:, None]
    ways = special.gammaln(k + phi) - special.gammaln(phi) - special.gammaln(k + 1)
    below = np.exp(ways - phi * np.log1p(mean / phi) + k * np.log(mean / (mean + phi))).cumsum(axis=1)
    return SHORT * (mean - k) + (SHORT + OVER) * (below.cumsum(axis=1) - below)


def direct_sum(fit, reference):
    """Total regret and EVPI, without intervals, by summing over the mass of every count."""
    regret = evpi = 0.0
    for ours, theirs in zip(mean_demand(fit).T, mean_demand(reference).T, strict=True):
        order, risks = order_risks(ours, fit["phi"]).mean(axis=0).argmin(), order_risks(theirs, reference["phi"])
        risk = risks.mean(axis=0)
        regret, evpi = regret + risk[order] - risk.min(), evpi + risk.min() - risks.min(axis=1).mean()
    return regret, evpi


def stock(long_run):
    chains = {name: values.reshape(4, -1, *values.shape[1:])[:, :1000] for name, values in long_run.items()}
    whole, half = (
        vb.Draws({name: np.concatenate(values[:count]) for name, values in chains.items()}, chains=count)
        for count in (4, 2)
    )
    (regret, evpi), peer = timed(direct_sum, half, whole)
    report, ours = timed(
        vb.evaluate, half, vb.Decision(vb.losses.Newsvendor(SHORT, OVER), predictive=demand), whole, rng=0
    )
    print(f"150 products: {ours:.1f} s against {peer:.1f} s for the direct sum, a ratio of {ours / peer:.2f}")
    print(f"  EVPI {report.evpi} against {evpi:.3g}; regret {report.regret} against {regret:.3g}")
    print(f"  {report.verdict}: {dict(Counter(unit.verdict for unit in report.units))}")


def growth(loss):
    rng, times = np.random.default_rng(0), []
    for units in 200, 2000:
        means = rng.normal(0, 1.5, units)
        fit, reference = ({"x": rng.normal(means, 1, (4000, units))} for _ in range(2))
        times.append(timed(vb.evaluate, fit, vb.Decision(loss), reference, rng=0)[1])
    print(f"{loss!r}: {times[0]:.1f} s for 200 units, {times[1]:.1f} s for 2,000, a ratio of {times[1] / times[0]:.1f}")


def warm_up():
    """Load the libraries that a first report needs, so that no time below holds an import."""
    draws = np.random.default_rng(0).normal(size=(2, 1000, 2))
    vb.evaluate({"x": draws[0]}, vb.Decision("squared"), {"x": draws[1]}, rng=0)


def main():
    warm_up()
    stock(cost_models.long_run("stock", cost_models.load("stock")))
    growth(vb.losses.Threshold())
    growth(vb.losses.Quantile(0.95))


if __name__ == "__main__":
    main()
