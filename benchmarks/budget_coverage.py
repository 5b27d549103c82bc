"""How often the 95% interval for regret misses on boxes, budgets and portfolios whose true risk is known.

Each repeat takes the best action under wrong means, with a regret from none to some tolerances, and
1,000 fresh draws. A miss above is the kind that can make a wrong `safe`; 2.5% are allowed on each side.

    python benchmarks/budget_coverage.py [repeats]
"""

import sys
from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np
from scipy import optimize, stats

import vbdecide as vb
from vbdecide.core.sample import Sample
from vbdecide.regret.interval import regret

DRAWS = 1000
CVAR_FACTOR = stats.norm.pdf(stats.norm.ppf(0.9)) / 0.1


@dataclass
class Case:
    """Draws are ``mean + sd * noise``, and ``risk(mean, sd, action)`` is their exact risk."""

    loss: Callable
    actions: vb.actions.Box
    mean: np.ndarray
    sd: np.ndarray
    risk: Callable
    skewed: bool = False
    options: dict = field(default_factory=dict)

    def draws(self, rng):
        shape = DRAWS, len(self.mean)
        return self.mean + self.sd * (rng.exponential(size=shape) - 1 if self.skewed else rng.normal(size=shape))

    def best(self, mean):
        low, high, total = self.actions.low, self.actions.high, self.actions.region.total
        found = optimize.minimize(
            lambda action: self.risk(mean, self.sd, action),
            self.actions.nearest((low + high) / 2),
            method="SLSQP",
            bounds=np.transpose([low, high]),
            constraints=[] if total is None else optimize.LinearConstraint(np.ones(len(low)), total, total),
            tol=1e-13,
        )
        return self.actions.nearest(found.x)


RETURNS, SPREADS = np.linspace(0.04, 0.1, 12), np.linspace(0.1, 0.3, 12)
CASES = {
    "box of 6, some at a bound": Case(
        lambda x, a: ((x - a) ** 2).sum(axis=1),
        vb.actions.Box(np.zeros(6), 2),
        np.linspace(-0.5, 2, 6),
        np.linspace(0.5, 2, 6),
        lambda mean, sd, a: np.sum((mean - a) ** 2),
    ),
    "budget of 8, skewed": Case(
        lambda x, a: -x @ np.sqrt(a),
        vb.actions.Budget(1, np.full(8, 0.01), 0.25),
        np.linspace(1, 3, 8),
        np.full(8, 0.8),
        lambda mean, sd, a: -mean @ np.sqrt(a),
        skewed=True,
    ),
    "budget of 12, linear, near ties": Case(
        lambda x, a: -x @ a,
        vb.actions.Budget(1, np.zeros(12), 0.3),
        RETURNS,
        SPREADS,
        lambda mean, sd, a: -mean @ a,
        True,
    ),
    "portfolio of 12": Case(
        vb.losses.Portfolio(3),
        vb.actions.Simplex(12),
        RETURNS,
        SPREADS,
        lambda mean, sd, a: -mean @ a + 1.5 * ((mean @ a) ** 2 + sd**2 @ a**2),
    ),
    "portfolio of 12, CVaR": Case(
        vb.losses.Portfolio(),
        vb.actions.Simplex(12),
        RETURNS,
        SPREADS,
        lambda mean, sd, a: -mean @ a + CVAR_FACTOR * np.sqrt(sd**2 @ a**2),
        options={"risk": vb.risks.CVaR(0.9)},
    ),
}


def main():
    repeats, rng = int(sys.argv[1]) if sys.argv[1:] else 200, np.random.default_rng(0)
    print(f"Of {repeats} repeats               true regret above  below")
    for name, case in CASES.items():
        decision = vb.Decision(case.loss, "x", actions=case.actions, **case.options)
        least, above, below = case.risk(case.mean, case.sd, case.best(case.mean)), 0, 0
        for _ in range(repeats):
            action = case.best(case.mean + rng.uniform(0, 0.4) * case.sd * rng.normal(size=len(case.mean)))
            draws = vb.Draws({"x": case.draws(rng)})
            found = regret(decision.problem(draws), Sample.of(draws["x"], draws), action, 0.05).estimate
            true = case.risk(case.mean, case.sd, action) - least
            above, below = above + (true > found.high + 1e-9), below + (true < found.low - 1e-9)
        print(f"{name:42}  {above:5}  {below:5}", flush=True)


if __name__ == "__main__":
    main()
