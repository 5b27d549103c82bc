"""The regret of loss-calibrated fitting and of plain mean-field under an asymmetric loss.

    python -m benchmarks.loss_calibration

The loss is quantile loss at 0.95. The posterior is a unit Gaussian pair with correlation 0.9 and the fits are
Gaussian, so regret has a closed form. Each figure is the mean over five seeds.
"""

import numpy as np
from scipy import stats

import vbdecide as vb
from vbdecide.approximators import LossCalibrated

LEVEL = 0.95
COV = np.array([[1, 0.9], [0.9, 1]])
QUANTITIES = {"theta[0]": [1, 0], "theta[0] + theta[1]": [1, 1], "theta[0] - theta[1]": [1, -1]}


def regret(fit: vb.Approximation, weights: np.ndarray) -> float:
    """The true risk of the fit's quantile of ``weights @ theta``, less the least risk."""
    best, sd = stats.norm.ppf(LEVEL), np.sqrt(weights @ COV @ weights)
    z = (weights @ fit.density.mean + best * np.sqrt(weights @ fit.density.cov @ weights)) / sd
    return float(sd * (stats.norm.pdf(z) + z * (stats.norm.cdf(z) - LEVEL) - stats.norm.pdf(best)))


def main() -> None:
    """Print both regrets for each quantity."""
    model = vb.models.gaussian([0, 0], COV)
    print("| Quantity | Mean-field | Loss-calibrated |\n|---|---|---|")
    for of, weights in QUANTITIES.items():
        methods = "meanfield", LossCalibrated(vb.Decision(vb.losses.Quantile(LEVEL), of=of))
        means = (np.mean([regret(vb.fit(model, m, rng=s), np.array(weights)) for s in range(5)]) for m in methods)
        print(f"| `{of}` | " + " | ".join(f"{value:.4f}" for value in means) + " |")


if __name__ == "__main__":
    main()
