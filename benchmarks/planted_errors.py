"""How often a planted error of location, scale, dependence or shape is named as the driver.

python -m benchmarks.planted_errors [repeats]
"""

import sys

import numpy as np

import vbdecide as vb

PARTS = ("location", "scale", "dependence", "shape")


def driver(part, seed):
    """The driver named for 4,000 draws a side that differ in ``part`` alone."""
    rng = np.random.default_rng([seed, PARTS.index(part)])
    centre, sd = rng.normal(0, 5, 2), rng.uniform(0.7, 1.4, 2)

    def draws(wrong):
        rho = 0.0 if part == "shape" else -0.3 if wrong and part == "dependence" else 0.7
        z = rng.multivariate_normal([0, 0], [[1, rho], [rho, 1]], 4000)
        if wrong and part == "shape":
            z = 1 - rng.exponential(size=z.shape)
        if wrong and part == "location":
            z += rng.choice([-1, 1]) * rng.uniform(0.4, 1.5)
        if wrong and part == "scale":
            z *= rng.choice([0.4, 0.6, 1.6])
        return {"x": centre + sd * z}

    decision = vb.Decision(vb.losses.Quantile(rng.choice([0.95, 0.975])), "x[0] + x[1]")
    return vb.evaluate(draws(True), decision, draws(False), rng=rng).driver


if __name__ == "__main__":
    repeats = int(sys.argv[1]) if len(sys.argv) > 1 else 200
    for planted in PARTS:
        print(f"{planted}: named in {sum(driver(planted, seed) == planted for seed in range(repeats))} of {repeats}")
