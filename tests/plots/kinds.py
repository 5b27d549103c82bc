"""One small report of each kind that a figure must cope with."""

from functools import cache

import numpy as np

import vbdecide as vb
from vbdecide.decisions.losses import CostMatrix, Linex, Newsvendor, Portfolio, Quantile, Squared, Threshold, TopK

AWKWARD = r"_a $\frac{x$ <script>&%#|*"
LONG = "the_change_in_average_length_of_stay_after_the_new_discharge_policy_in_the_northern_hospitals"
N = 2000


def _normal(seed, mean=0.0, sd=1.0, shape=()):
    return np.random.default_rng(seed).normal(mean, sd, (N, *shape))


def _counts(seed, rate):
    return np.random.default_rng(seed).poisson(rate, N)


def _demand(draws, rng):
    return rng.normal(50 + 10 * draws["mu"], 5)


def _cases():
    narrow, wide, upper = _normal(0, sd=0.4), _normal(1), vb.Decision(Quantile(0.95))
    items = _normal(2, [0, 0.5, 1, 0.8], shape=(4,)), _normal(3, [1, 0.5, 0.2, 0.8], shape=(4,))
    costs = CostMatrix({AWKWARD: [0, 5], "treat": [1, 0], "refer to a specialist far away": [0.6, 0.6]}, cutoffs=[1])
    wordy = CostMatrix({f"{LONG} stays": [0, 5], f"{LONG} goes".upper(): [1, 0]}, cutoffs=[1])
    limit = vb.ChanceConstraint(lambda x, action: x - action, 0.05)
    return {
        "affected": (narrow, wide, upper),
        "safe": (narrow, wide, vb.Decision(Squared())),
        "zero regret": (narrow + 3, wide + 3, vb.Decision(Threshold())),
        "no reference": (narrow, "auto", upper),
        "failed reference": (narrow, vb.Draws(np.sort(wide), chains=4), upper),
        "discrete": (_counts(0, 2), _counts(1, 4), vb.Decision(Newsvendor(9, 1), actions=vb.actions.Integers(0, 30))),
        "constant": (np.full(N, 2.0), np.full(N, 2.0), upper),
        "constant fit": (np.full(N, 0.3), wide, upper),
        "mass at zero": (np.maximum(narrow, 0), np.maximum(wide, 0), upper),
        "heavy tail": (narrow, wide / _normal(4), vb.Decision(Quantile(0.9), tolerance=0.05)),
        "steep loss": (narrow, wide, vb.Decision(Linex(1.5))),
        "near 1e9": (1e9 + narrow / 100, 1e9 + wide / 100, upper),
        "tiny": (narrow * 1e-9, wide * 1e-9, upper),
        "labelled": ({AWKWARD: narrow}, {AWKWARD: wide + 0.8}, vb.Decision(costs, name=AWKWARD)),
        "top k": (*items, vb.Decision(TopK(2))),
        "vector": (*items, vb.Decision(Portfolio(1.0))),
        "constrained": (narrow, wide, vb.Decision(Squared(), constraints=limit)),
        "threshold": (narrow - 0.6, wide - 0.6, vb.Decision(Threshold(0, 1, 9))),
        "predictive": ({"mu": narrow}, {"mu": wide}, vb.Decision(Newsvendor(9, 1), predictive=_demand)),
        "cvar": (narrow, wide, vb.Decision(Newsvendor(4, 1), risk=vb.risks.CVaR(0.9))),
        "long names": ({LONG: narrow}, {LONG: wide + 2}, vb.Decision(wordy, of=LONG, name=LONG.replace("_", " ") * 2)),
        "units": (
            _normal(5, sd=np.linspace(0.3, 1, 20), shape=(20,)),
            _normal(6, shape=(20,)),
            vb.Decision(Quantile(0.9), units=[AWKWARD, *(f"ward {i}" for i in range(19))]),
        ),
    }


KINDS = list(_cases())


@cache
def report_of(kind):
    approx, reference, decision = _cases()[kind]
    return vb.evaluate(approx, decision, reference, rng=0)


@cache
def gaussian_fits():
    """Fits to two unit normals with correlation 0.9; mean-field's variances are 0.19."""
    model = vb.models.gaussian([0, 0], [[1, 0.9], [0.9, 1]])
    return {"mean-field": vb.fit(model, "meanfield", rng=0), AWKWARD: vb.fit(model, "fullrank", rng=0)}


@cache
def comparison():
    """Upper limits on the sum of those two, at the levels 0.8 and 0.95."""
    decisions = {level: vb.Decision(Quantile(level), of="theta[0] + theta[1]") for level in (0.8, 0.95)}
    return vb.compare(gaussian_fits(), decisions, rng=0)


@cache
def budget():
    decision = vb.Decision(Quantile(0.95), of="theta[0] + theta[1]")
    return vb.error_budget(gaussian_fits()["mean-field"], decision, truth={"theta": [1, 1]}, rng=0)


@cache
def check():
    fit = {"$x_1$": _normal(0, [0, 0.5, 40], [0.4, 1, 1], shape=(3,)), LONG: _normal(1)}
    return vb.check(fit, {"$x_1$": _normal(2, shape=(3,)), LONG: _normal(3)}, rng=0)


@cache
def treatments():
    """A treatment that costs 1 and gains N(0.5, 0.3^2), by willingness to pay, under a fit that is too sure."""

    def decision(price):
        return vb.Decision(lambda gain, treat: treat * (1 - price * gain), actions={"usual care": 0, "treat": 1})

    decisions = {price: decision(price) for price in (0.5, 1, 1.5, 2.5, 4, 6)}
    return vb.compare({"narrow": _normal(0, 0.5, 0.1)}, decisions, _normal(1, 0.5, 0.3), rng=0)
