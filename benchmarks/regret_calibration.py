"""Coverage of the regret interval, and the rates of wrong and undetermined verdicts.

Each setting is a decision, a true posterior and a way of drawing 4,000 reference draws from it. The
approximation is the truth moved by a range of shifts, which gives regrets on both sides of the tolerance.
True regret and EVPI come from a dense grid of the posterior and a separate brute-force search.

    python -m benchmarks.regret_calibration [repeats] [decision ...]
"""

import itertools
import sys
from dataclasses import dataclass, field
from functools import cache

import numpy as np
import pandas as pd
from joblib import Parallel, delayed
from scipy import optimize, signal, special, stats

import vbdecide as vb
from vbdecide.core.compute_budget import ComputeBudget
from vbdecide.core.draws import Source
from vbdecide.evaluation.sequential import settle

L = vb.losses
DRAWS = 4000
SHIFTS = (0.0, 0.05, -0.1, 0.15, -0.2, 0.25, -0.3, 0.35, -0.5, 0.7)
SAMPLERS = ("independent", "autocorrelation 0.5", "autocorrelation 0.9", "weighted")
POSTERIORS = {"normal": stats.norm(), "skewed": stats.gamma(3, -np.sqrt(3), 3**-0.5), "heavy": stats.t(4, 0, 2**-0.5)}
MEANS = np.array([0.3, 0.15, 0.0, -0.3])


def two_wells(x, a):
    return np.minimum((x - a) ** 2, 1.5) - 0.3 * np.exp(-((a - 1) ** 2) * 4)


@dataclass(frozen=True)
class Case:
    loss: object
    options: dict = field(default_factory=dict)
    width: int = 1
    level: float = 0.5
    finite: bool = False
    posteriors: tuple = tuple(POSTERIORS)


CASES = {
    "squared": Case(L.Squared()),
    "absolute": Case(L.Absolute()),
    "quantile 0.8": Case(L.Quantile(0.8)),
    "quantile 0.95": Case(L.Quantile(0.95)),
    "quantile 0.99": Case(L.Quantile(0.99), level=0.99),
    "newsvendor": Case(L.Newsvendor(1, 9)),
    # With a heavy tail these two have no finite mean, and so no true regret.
    "linex": Case(L.Linex(0.7), posteriors=("normal", "skewed")),
    "entropic": Case(L.Absolute(), {"risk": vb.risks.Entropic(0.5)}, posteriors=("normal",)),
    "huber": Case(L.Huber(0.8)),
    "cvar": Case(L.Quantile(0.7), {"risk": vb.risks.CVaR(0.9)}),
    "non-convex": Case(two_wells),
    "listed": Case(L.Quantile(0.9), {"actions": np.arange(-1, 3, 0.25).tolist()}, finite=True),
    "threshold": Case(L.Threshold(0.9, 1, 4), finite=True),
    "threshold 1:99": Case(L.Threshold(2.4, 1, 99), level=0.99, finite=True),
    "cost matrix": Case(L.CostMatrix([[0, 2, 9], [1, 0, 4], [3, 1, 0]], cutoffs=[0, 0.7]), finite=True),
    "interval score": Case(L.IntervalScore(0.9)),
    "choose best": Case(L.ChooseBest(), width=4, finite=True),
    "top k": Case(L.TopK(2), width=4, finite=True),
    "portfolio": Case(L.Portfolio(0.5), width=4),
}


def transform(normals, posterior, width):
    """Standard normals to the posterior, through a table because its quantile function is slow."""
    values = np.interp(normals, *_quantile_table(posterior))
    return values[:, 0] if width == 1 else values + MEANS


@cache
def _quantile_table(posterior):
    scores = np.linspace(-7, 7, 14001)
    return scores, POSTERIORS[posterior].ppf(special.ndtr(scores))


def grid(n, posterior, width):
    uniforms = (np.arange(n)[:, None] + 0.5) / n if width == 1 else stats.qmc.Sobol(width, rng=0).random(n)
    return transform(special.ndtri(uniforms), posterior, width)


def reference_draws(sampler, posterior, width, rng):
    normals, log_weights = rng.normal(size=(4, DRAWS // 4, width)), None
    if sampler.startswith("autocorrelation"):
        rho = float(sampler.split()[1])
        normals[:, 1:] *= np.sqrt(1 - rho**2)
        normals = signal.lfilter([1], [1, -rho], normals, axis=1)
    normals = normals.reshape(DRAWS, width)
    if sampler == "weighted":
        moved = 1.2 * normals - 0.8 / np.sqrt(width)
        normals, log_weights = moved, (normals**2 - moved**2).sum(axis=1) / 2
    return vb.Draws({"x": transform(normals, posterior, width)}, chains=4, log_weights=log_weights)


class Truth:
    """Risk, least risk and EVPI on a dense grid, without the library's searches or risk measures."""

    def __init__(self, name, posterior):
        self.case, self.x = CASES[name], grid(2**17, posterior, CASES[name].width)
        options = self._options(name)
        self.least = min(map(self.risk, options))
        start = min(options, key=self.risk)
        if not self.case.finite:
            place = (lambda a: special.softmax(a)) if name == "portfolio" else np.squeeze
            start = np.zeros(4) if name == "portfolio" else start
            found = optimize.minimize(lambda a: self.risk(place(a)), start, method="Nelder-Mead")
            self.least = min(self.least, found.fun)
        if name == "portfolio":
            gain = np.clip(2, self.x.min(axis=1), self.x.max(axis=1))
            informed = gain**2 / 4 - gain
        elif self.case.finite or name == "non-convex":
            informed = np.min([self.case.loss(self.x, option) for option in options], axis=0)
        else:
            informed = np.zeros(len(self.x))
        self.evpi = self.least - self._measure(informed)

    def _options(self, name):
        if self.case.width > 1:
            sets = itertools.combinations(range(4), 2 if name == "top k" else 1)
            return list(np.eye(4)) if name == "portfolio" else [np.array(chosen) for chosen in sets]
        if self.case.finite:
            return self.case.options.get("actions", range(3 if name == "cost matrix" else 2))
        return [np.array([-1.5, 1.5])] if name == "interval score" else list(np.linspace(-6, 6, 241))

    def _measure(self, losses):
        risk = self.case.options.get("risk")
        if isinstance(risk, vb.risks.CVaR):
            return np.sort(losses)[round(risk.level * len(losses)) :].mean()
        return np.log(np.mean(np.exp(risk.aversion * losses))) / risk.aversion if risk else losses.mean()

    def risk(self, action):
        return self._measure(self.case.loss(self.x, action))


def run(name, posterior, samplers, repeats):
    """One row for each trial."""
    case, truth, rows, regrets = CASES[name], Truth(name, posterior), [], {}
    decision, base = vb.Decision(case.loss, "x", **case.options), grid(1024, posterior, case.width)
    for sampler, repeat in itertools.product(samplers, range(repeats)):
        rng = np.random.default_rng([repeat, *f"{name}{posterior}{sampler}".encode()])
        shift = SHIFTS[repeat % len(SHIFTS)]
        moved = base + shift * (1 if case.width == 1 else np.array([-1, 0.5, 1, 0]))
        fit = vb.Draws({"x": moved}, source=Source(independent=True))
        reference = vb.Reference.from_draws(reference_draws(sampler, posterior, case.width, rng))
        # This is all of `evaluate` that decides the verdict; the metrics would only cost time.
        settled = settle(fit, decision, reference, ComputeBudget(), rng)
        found = settled.findings.total
        if shift not in regrets:
            regrets[shift] = max(truth.risk(found.action) - truth.least, 0)
        rows.append(
            {
                "decision": name,
                "posterior": posterior,
                "sampler": sampler,
                "ratio": regrets[shift] / (0.05 * truth.evpi),
                "covered": found.regret.low - 1e-9 <= regrets[shift] <= found.regret.high + 1e-9,
                "verdict": settled.verdicts.overall,
                "usual": sampler == "independent" and case.level <= 0.95,
            }
        )
    return pd.DataFrame(rows)


def rates(trials):
    """The figures that the calibration is judged by."""
    clear = trials[trials.usual & ((trials.ratio < 0.2) | (trials.ratio > 3))]
    return {
        "coverage": trials.covered.mean(),
        "lowest coverage of a setting": trials.groupby(["decision", "posterior", "sampler"]).covered.mean().min(),
        "harmful called safe": (trials[trials.ratio > 1].verdict == "safe").mean(),
        "harmless called affected": (trials[trials.ratio <= 1].verdict == "affected").mean(),
        "clear cases undetermined": (clear.verdict == "undetermined").mean(),
    }


def main(repeats="200", *names):
    pairs = [(name, posterior) for name in names or CASES for posterior in CASES[name].posteriors]
    trials = pd.concat(Parallel(-1)(delayed(run)(*pair, SAMPLERS, int(repeats)) for pair in pairs))
    print(pd.DataFrame({name: rates(part) for name, part in trials.groupby("decision", sort=False)}).T.to_string())
    print(trials.groupby(["decision", "posterior", "sampler"]).covered.mean().nsmallest(8))
    print(f"{len(trials):,} trials, {(trials.ratio > 1).sum():,} harmful:", pd.Series(rates(trials)), sep="\n")


if __name__ == "__main__":
    main(*sys.argv[1:])
