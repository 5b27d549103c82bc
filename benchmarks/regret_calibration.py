"""Coverage of the regret interval, and the rates of wrong and undetermined verdicts.

Each setting is a decision, a true posterior and a way of drawing 4,000 reference draws from it. The
approximation is the truth moved by a range of shifts, which gives regrets on both sides of the tolerance.
True regret and EVPI come from closed forms, or from a dense grid of the posterior and a separate brute-force
search. A second table has references of 8 chains of 75 draws, which are worth about 200.

    python -m benchmarks.regret_calibration [repeats] [decision ...]
"""

import itertools
import sys
from dataclasses import dataclass, field
from functools import cache, partial

import numpy as np
import pandas as pd
from joblib import Parallel, delayed
from scipy import optimize, signal, special, stats

import vbdecide as vb
from vbdecide.core.compute_budget import ComputeBudget
from vbdecide.core.draws import Source
from vbdecide.evaluation.sequential import settle
from vbdecide.evaluation.verdict import decide

L = vb.losses
DRAWS = 4000
SHIFTS = (0.0, 0.05, -0.1, 0.15, -0.2, 0.25, -0.3, 0.35, -0.5, 0.7)
SAMPLERS = ("independent", "autocorrelation 0.5", "autocorrelation 0.9", "weighted")
POSTERIORS = {"normal": stats.norm(), "skewed": stats.gamma(3, -np.sqrt(3), 3**-0.5), "heavy": stats.t(4, 0, 2**-0.5)}
MANY = np.random.default_rng(0).normal(0, 1.5, 200)
SHORT = "short chains"
FOUR = {"means": np.array([0.3, 0.15, 0.0, -0.3]), "direction": np.array([-1, 0.5, 1, 0])}


def two_wells(x, a):
    return np.minimum((x - a) ** 2, 1.5) - 0.3 * np.exp(-((a - 1) ** 2) * 4)


@dataclass(frozen=True)
class Case:
    loss: object
    options: dict = field(default_factory=dict)
    level: float = 0.5
    finite: bool = False
    posteriors: tuple = tuple(POSTERIORS)
    samplers: tuple = SAMPLERS
    draws: int = DRAWS
    #: The mean of each element, and how far a shift moves it in the approximation.
    means: object = 0.0
    direction: object = 1.0
    truth: object = None
    #: A dear case gets one trial in this many.
    thinning: int = 1


def transform(normals, posterior, means):
    """Standard normals to the posterior, through a table because its quantile function is slow."""
    values = np.interp(normals, *_quantile_table(posterior))
    return values + means if np.ndim(means) else values[:, 0]


@cache
def _quantile_table(posterior):
    scores = np.linspace(-7, 7, 14001)
    return scores, POSTERIORS[posterior].ppf(special.ndtr(scores))


def grid(n, posterior, means):
    uniforms = stats.qmc.Sobol(len(means), rng=0).random(n) if np.ndim(means) else (np.arange(n)[:, None] + 0.5) / n
    return transform(special.ndtri(uniforms), posterior, means)


def reference_draws(case, sampler, posterior, rng):
    width, (chains, length) = np.size(case.means), (8, 75) if sampler == SHORT else (4, case.draws // 4)
    normals, log_weights = rng.normal(size=(chains, length, width)), None
    if rho := {"autocorrelation 0.5": 0.5, "autocorrelation 0.9": 0.9, SHORT: 0.5}.get(sampler):
        normals[:, 1:] *= np.sqrt(1 - rho**2)
        normals = signal.lfilter([1], [1, -rho], normals, axis=1)
    normals = normals.reshape(-1, width)
    if sampler == "weighted":
        moved = 1.2 * normals - 0.8 / np.sqrt(width)
        normals, log_weights = moved, (normals**2 - moved**2).sum(axis=1) / 2
    return vb.Draws({"x": transform(normals, posterior, case.means)}, chains=chains, log_weights=log_weights)


def pinball(z, level):
    """The expected quantile loss under a standard normal."""
    return stats.norm.pdf(z) + z * (special.ndtr(z) - level)


def level_ratio(reached, level):
    """The squared error in a level, where 1 is the error that costs 5% of EVPI under a normal."""
    best = special.ndtri(level)
    far = best + np.copysign(5, reached - level)
    edge = optimize.brentq(lambda z: pinball(z, level) - 1.05 * pinball(best, level), best, far)
    return ((reached - level) / (special.ndtr(edge) - level)) ** 2


# Each truth gives an action's regret, then its regret over the tolerance for each unit and for their total.


def normal_outcome(action):
    spread = np.hypot(1, 0.3)
    least = pinball(special.ndtri(0.9), 0.9)
    regret = spread * (pinball(action / spread, 0.9) - least)
    return regret, [regret / (0.05 * (spread - 1) * least)]


def count_outcome(action):
    counts = np.arange(120)
    masses = stats.poisson.pmf(counts, np.exp(2.5 + 0.25 * grid(2048, "normal", 0.0))[:, None])
    risks = masses @ L.Newsvendor(4, 1)(counts[:, None], counts)
    regret = risks.mean(axis=0)[int(action)] - risks.mean(axis=0).min()
    return regret, [regret / (0.05 * (risks.mean(axis=0).min() - risks.min(axis=1).mean()))]


def chance_constraint(action):
    best = special.ndtri(0.95)
    evpi = stats.norm.pdf(best) + 0.95 * best
    return action - best, [max((action - best) / (0.05 * evpi), (special.ndtr(-action) - 0.05) / 0.01)]


def lower_limit(sd, action):
    def risk(a):
        z = np.log(a) / sd
        return a * (special.ndtr(z) - 0.05) + np.exp(sd**2 / 2) * (0.05 - special.ndtr(z - sd))

    best, x = np.exp(sd * special.ndtri(0.05)), np.exp(sd * grid(2**15, "normal", 0.0))
    regret, spread = risk(action) - risk(best), np.std(L.Quantile(0.05)(x, action) - L.Quantile(0.05)(x, best))
    caps = (regret / (0.15 * spread + 1e-300)) ** 2, level_ratio(special.ndtr(np.log(action) / sd), 0.05)
    return regret, [max(regret / (0.05 * risk(best)), *caps)]


def many_thresholds(actions):
    above = special.ndtr(MANY)
    evpis = np.minimum(above, 1 - above)
    regrets = np.where(actions, 1 - above, above) - evpis
    return regrets.sum(), [*regrets / (0.05 * np.maximum(evpis, evpis.mean())), regrets.sum() / (0.05 * evpis.sum())]


def many_limits(actions):
    evpi = pinball(special.ndtri(0.9), 0.9)
    regrets = pinball(actions - MANY[:40], 0.9) - evpi
    return regrets.sum(), [*regrets / (0.05 * evpi), regrets.mean() / (0.05 * evpi)]


class GridTruth:
    """Risk, least risk and EVPI on a dense grid, without the library's searches or risk measures."""

    def __init__(self, name, posterior):
        self.case, self.x = CASES[name], grid(2**17, posterior, CASES[name].means)
        options = self._options(name)
        self.least = min(map(self.risk, options))
        start = min(options, key=self.risk)
        if not self.case.finite:
            place = (lambda a: special.softmax(a)) if name == "portfolio" else np.squeeze
            start = np.zeros(4) if name == "portfolio" else start
            found = optimize.minimize(lambda a: self.risk(place(a)), start, method="Nelder-Mead")
            start = place(found.x) if found.fun < self.least else min(options, key=self.risk)
        self.best, self.least = start, self.risk(start)
        if name == "portfolio":
            gain = np.clip(2, self.x.min(axis=1), self.x.max(axis=1))
            informed = gain**2 / 4 - gain
        elif self.case.finite or name == "non-convex":
            informed = np.min([self.case.loss(self.x, option) for option in options], axis=0)
        else:
            informed = np.zeros(len(self.x))
        self.evpi = self.least - self._measure(informed)

    def _options(self, name):
        if np.ndim(self.case.means):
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

    def __call__(self, action):
        loss, regret = self.case.loss, max(self.risk(action) - self.least, 0)
        ratios = [regret / (0.05 * self.evpi)]
        if "risk" not in self.case.options and regret:
            changes = len(np.setdiff1d(action, self.best)) if self.case.finite else np.size(action)
            spread = np.std(loss(self.x, action) - loss(self.x, self.best)) * np.sqrt(changes)
            ratios.append((regret / (0.15 * spread)) ** (1 if self.case.finite else 2))
        if isinstance(loss, L.Quantile) and not self.case.options:
            ratios.append(level_ratio(np.mean(self.x <= action), loss.level))
        if isinstance(loss, L.IntervalScore):
            ratios.append(level_ratio(np.mean((self.x < action[0]) | (self.x > action[1])) / 2, (1 - loss.level) / 2))
        return regret, [max(ratios)]


NORMAL = {"posteriors": ("normal",)}
UNITS = NORMAL | {"samplers": SAMPLERS[:2], "thinning": 2}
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
    "choose best": Case(L.ChooseBest(), **FOUR, finite=True),
    "top k": Case(L.TopK(2), **FOUR, finite=True),
    "portfolio": Case(L.Portfolio(0.5), **FOUR),
    "predictive normal": Case(
        L.Quantile(0.9),
        {"of": "y", "predictive": lambda d, rng: rng.normal(0.3 * d["x"], 1)},
        truth=normal_outcome,
        **NORMAL,
    ),
    "predictive counts": Case(
        L.Newsvendor(4, 1),
        {"of": "y", "predictive": lambda d, rng: rng.poisson(np.exp(2.5 + 0.25 * d["x"]))},
        truth=count_outcome,
        **NORMAL,
    ),
    "predictive simulated": Case(
        L.Quantile(0.9),
        {"of": "y", "predictive": lambda d, rng: 0.3 * d["x"] + rng.normal(size=len(d["x"]))},
        truth=normal_outcome,
        thinning=8,
        **NORMAL,
    ),
    # Telling 5% from 6% takes about 12,000 independent draws, whatever the method.
    "chance constraint": Case(
        lambda x, a: a,
        {"constraints": vb.ChanceConstraint(lambda x, a: x - a, 0.05)},
        draws=20_000,
        truth=chance_constraint,
        thinning=2,
        **NORMAL,
    ),
    "lower limit, sd 1": Case(L.Quantile(0.05), {"of": "exp(x)"}, truth=partial(lower_limit, 1), **NORMAL),
    "lower limit, sd 2.2": Case(L.Quantile(0.05), {"of": "exp(2.2 * x)"}, truth=partial(lower_limit, 2.2), **NORMAL),
    "200 thresholds": Case(L.Threshold(), means=MANY, direction=0.4, truth=many_thresholds, **UNITS),
    "40 limits": Case(L.Quantile(0.9), means=MANY[:40], direction=np.linspace(0, 1, 40), truth=many_limits, **UNITS),
}


def run(name, posterior, samplers, repeats):
    """One row for each trial."""
    case, rows, truths = CASES[name], [], {}
    truth = case.truth or GridTruth(name, posterior)
    decision, base = vb.Decision(case.loss, **{"of": "x"} | case.options), grid(1024, posterior, case.means)
    for sampler, repeat in itertools.product(samplers, range(max(1, repeats // case.thinning))):
        rng = np.random.default_rng([repeat, *f"{name}{posterior}{sampler}".encode()])
        fit = vb.Draws({"x": base + SHIFTS[repeat % len(SHIFTS)] * case.direction}, source=Source(independent=True))
        reference = vb.Reference.from_draws(reference_draws(case, sampler, posterior, rng))
        # This is all of `evaluate` that decides the verdict; the metrics would only cost time.
        settled = settle(fit, decision, reference, ComputeBudget(), rng)
        found = settled.findings.total
        if (key := np.asarray(found.action).tobytes()) not in truths:
            truths[key] = truth(found.action)
        regret, ratios = truths[key]
        rows.append(
            {
                "decision": name,
                "posterior": posterior,
                "sampler": sampler,
                "ratio": max(ratios),
                # Among many units, one within three times its tolerance may be a close call.
                "harmful": ratios[-1] > 1 or max(ratios) > 3,
                "covered": found.regret.low - 1e-9 <= regret <= found.regret.high + 1e-9,
                # Given draws this short fail their checks, but a reference that is drawn here may stop at this size.
                "verdict": (decide(settled.findings) if sampler == SHORT else settled.verdicts).overall,
                "usual": sampler in ("independent", SHORT) and case.level <= 0.95,
            }
        )
    return pd.DataFrame(rows)


def rates(trials):
    """The figures that the calibration is judged by."""
    clear = trials[trials.usual & ((trials.ratio < 0.2) | (trials.ratio > 3))]
    return {
        "trials": len(trials),
        "harmful": trials.harmful.sum(),
        "coverage": trials.covered.mean(),
        "lowest coverage of a setting": trials.groupby(["decision", "posterior", "sampler"]).covered.mean().min(),
        "harmful called safe": (trials[trials.harmful].verdict == "safe").mean(),
        "harmless called affected": (trials[trials.ratio <= 1].verdict == "affected").mean(),
        "clear cases undetermined": (clear.verdict == "undetermined").mean(),
    }


def show(trials):
    table = {name: rates(part) for name, part in trials.groupby("decision", sort=False)} | {"all": rates(trials)}
    print(pd.DataFrame(table).T.to_string(float_format="{:.4g}".format))


def main(repeats="20", *names):
    jobs = [
        delayed(run)(name, posterior, (*CASES[name].samplers, SHORT), int(repeats))
        for name in names or CASES
        for posterior in CASES[name].posteriors
    ]
    trials = pd.concat(Parallel(-1)(jobs))
    show(trials[trials.sampler != SHORT])
    show(trials[trials.sampler == SHORT])


if __name__ == "__main__":
    main(*sys.argv[1:])
