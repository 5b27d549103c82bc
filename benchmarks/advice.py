"""Does refitting as advised halve the regret, and is a refit advised where some family would be safe?

Every model is fitted by mean-field, full-rank and Laplace, and by a mean-field fit that stopped early. The mean-field
fits are also judged from their draws alone. Each affected report's advice is then followed. A seed changes the data
as well as the fits.

python -m benchmarks.advice [seed] [--all]
"""

import sys
import warnings
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from scipy import special

import vbdecide as vb
from vbdecide.distributions.densities import Gaussian

L = vb.losses
FAMILIES = ("meanfield", "fullrank", "student_t", "mixture", "linear_response", "laplace")
JUDGED = ("meanfield", "fullrank", "laplace", "stopped early")


def _plain(log_density, **params):
    return vb.Model(log_density, params, vectorized=True)


def _table(rng, rows, groups=1):
    """Two correlated, uncentred covariates, with a normal, a binary and a count response."""
    x = rng.multivariate_normal([1, 2], [[1, 0.8], [0.8, 1]], rows)
    group = np.arange(rows) % groups
    linear = x @ [0.6, -0.4] + (groups > 1) * rng.normal(0, 0.8, groups)[group]
    columns = {
        "y": rng.normal(linear),
        "hit": rng.random(rows) < special.expit(linear),
        "n": rng.poisson(np.exp(linear)),
    }
    return pd.DataFrame({"a": x[:, 0], "b": x[:, 1], "g": group.astype(str)} | {k: v * 1.0 for k, v in columns.items()})


def models(rng):
    """Each model by name, with the quantities to decide about."""
    root, bend, shape = rng.normal(size=(12, 12)), rng.uniform(0.2, 0.4), rng.uniform(1.5, 3)
    means, glm, hierarchy = rng.normal(0, 2, 30), vb.models.glm, vb.models.normal_hierarchy
    return {
        "normal": (vb.models.gaussian(np.zeros(12), root @ root.T + np.eye(12)), "theta[0]", "sum(theta)"),
        "two modes": (vb.models.gaussian_mixture([0.6, 0.4], [[-4, 0], [4, 2]], [np.eye(2)] * 2), "theta[0]"),
        "gamma": (_plain(lambda p: (shape - 1) * np.log(p["x"]) - p["x"], x=vb.positive()), "x", "log(x)"),
        "student": (_plain(lambda p: -3.5 * np.log1p((p["x"] ** 2).sum(axis=1) / 4), x=vb.real(3)), "x[0]"),
        "mild banana": (
            _plain(
                lambda p: -(p["a"] ** 2) / 2 - 2 * (p["x"] - p["a"] - bend * p["a"] ** 2) ** 2, a=vb.real(), x=vb.real()
            ),
            "x",
            "a",
        ),
        "banana": (
            _plain(lambda p: -(p["a"] ** 2) / 2 - 2 * (p["x"] - p["a"] ** 2) ** 2, a=vb.real(), x=vb.real()),
            "x",
        ),
        "12 rows": (vb.models.linear_regression("y ~ a", _table(rng, 12)), "a", "Intercept + 2 * sigma"),
        "logistic": (glm("hit ~ a + b", _table(rng, 40), "bernoulli"), "a", "Intercept + a + 2 * b"),
        "poisson": (glm("n ~ a + b", _table(rng, 30), "poisson"), "b", "exp(Intercept)"),
        "eight schools": (vb.models.eight_schools(), "tau", "theta[0]"),
        "centred schools": (vb.models.eight_schools(centered=True), "tau", "mu"),
        "30 groups": (hierarchy(rng.normal(means), 1.0, centered=False), "tau", "mu", "theta[0]"),
        "30 centred groups": (hierarchy(rng.normal(means, 2), 2.0, centered=True), "tau", "mu"),
        "varying intercepts": (glm("y ~ a + b + (1 | g)", _table(rng, 120, 10)), "Intercept", "a", "sd_g"),
        "varying counts": (glm("n ~ a + b + (1 | g)", _table(rng, 150, 15), "poisson"), "b", "sd_g"),
    }


def stopped_early(fit, rng):
    """A mean-field fit as another tool leaves it after too few steps: off centre, and too wide."""
    mean, sd = fit.density.mean, fit.density.sd
    density = Gaussian(mean + 2 * sd * rng.normal(size=len(mean)), 1.5 * sd)
    return replace(fit, density=density, convergence=None, settings=None, tool="numpyro")


@dataclass
class Case:
    """An affected report; and on a large reference, its regret and what each family makes of the same decision."""

    name: str
    report: vb.Report
    regret: float
    refits: dict[str, vb.Report]

    @property
    def halved(self):
        return self.refits[self.report.advice.refit].regret.value <= self.regret / 2

    @property
    def repairable(self):
        return any(refit.verdict == "safe" for refit in self.refits.values())


def cases(seed):
    """Every affected pair of a fit and a decision."""
    rng = np.random.default_rng(seed)
    for name, (model, *quantities) in models(rng).items():
        fits = {
            family: vb.fit(model, family, rng=rng) for family in FAMILIES if family != "laplace" or "cent" not in name
        }
        fits["stopped early"] = stopped_early(fits["meanfield"], rng)
        reference = vb.reference(model, rng=rng)
        fixed = replace(reference, sampler=None, untried=())
        for quantity in quantities:
            loss = [L.Quantile(0.95), L.Quantile(0.025), L.IntervalScore(0.95), L.Quantile(0.99)][rng.integers(4)]
            decision = vb.Decision(loss, quantity)
            reports = {method: vb.evaluate(fit, decision, fixed, rng=rng) for method, fit in fits.items()}
            # Advice comes from the small reference of a default call, and is judged on the large one.
            hurt = [method for method in JUDGED if method in reports and reports[method].verdict == "affected"]
            judged = {method: (vb.evaluate(fits[method], decision, rng=rng), method) for method in hurt}
            for method in ("meanfield", "stopped early"):
                draws = fits[method].sample(4000, rng=rng)
                judged[f"{method} without the model"] = vb.evaluate(draws, decision, reference.draws, rng=rng), method
            refits = {family: reports[family] for family in FAMILIES if family in reports}
            for label, (report, method) in judged.items():
                if report.verdict == "affected":
                    yield Case(f"{name}, {label}, {decision}", report, reports[method].regret.value, refits)


def main(seed=0, show_all=False):
    warnings.simplefilter("ignore", vb.ConvergenceWarning)
    found = list(cases(seed))
    for case in found:
        advice = case.report.advice
        if show_all or (not case.halved if advice.refit else case.repairable):
            shares = " ".join(f"{method[:4]} {refit.share_of_evpi or 0:.0%}" for method, refit in case.refits.items())
            print(f"{case.name}: {case.report.cause.kind}, advised {advice.refit}. Shares of EVPI: {shares}")
    advised, repairable = [case for case in found if case.report.advice.refit], [c for c in found if c.repairable]
    print(f"{len(found)} affected cases.")
    print(f"A refit was advised in {len(advised)}, and at least halved the regret in {sum(c.halved for c in advised)}.")
    named = sum(case.report.advice.refit is not None for case in repairable)
    print(f"Some family was safe in {len(repairable)}, and a refit was advised in {named} of those.")
    told = [case for case in found if case.report.cause.kind == "unconverged"]
    print(f"Of {len(told)} fits called unconverged, {sum('stopped early' in c.name for c in told)} had stopped early.")


if __name__ == "__main__":
    main(*(int(word) for word in sys.argv[1:] if word.isdigit()), show_all="--all" in sys.argv)
