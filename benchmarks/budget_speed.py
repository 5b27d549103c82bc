"""The time of a whole `vb.evaluate` on vectors of amounts, in CPU seconds of one run.

A budget is set beside one SLSQP solve of its mean loss, at SciPy's defaults. The fit is either right or
has the wrong means; a wrong fit costs more, as its regret is then shared out among the kinds of error.

    python benchmarks/budget_speed.py [budgets] [portfolios]
"""

import sys
import time

import numpy as np
from scipy.optimize import minimize

import vbdecide as vb

DRAWS = 4000


def timed(function, *arguments, **options):
    start = time.process_time()
    result = function(*arguments, **options)
    return time.process_time() - start, result


def lost_sales(response, spend):
    ceiling, rate = response[:, : len(spend)], response[:, len(spend) :]
    return -(ceiling * np.tanh(rate * spend)).sum(axis=1)


def responses(channels, seed, bias=0.0):
    truth, rng = np.random.default_rng(0), np.random.default_rng(seed)
    centre = truth.normal(0, 0.4, 2 * channels) + bias * truth.normal(size=2 * channels)
    return {"response": np.exp(centre + rng.normal(0, 0.25, (DRAWS, 2 * channels)))}


def budgets():
    print("channels  fit    verdict        evaluate  SLSQP  ratio")
    for channels in (5, 50):
        reference, even = responses(channels, 1), np.ones(channels)
        peer, _ = timed(
            minimize,
            lambda spend, draws=reference["response"]: lost_sales(draws, spend).mean(),
            even,
            method="SLSQP",
            bounds=[(0.2, 3)] * channels,
            constraints={"type": "eq", "fun": lambda spend: spend.sum() - len(spend)},
        )
        decision = vb.Decision(lost_sales, "response", actions=vb.actions.Budget(channels, 0.2 * even, 3))
        for name, bias in ("right", 0.0), ("wrong", 0.2):
            seconds, report = timed(vb.evaluate, responses(channels, 2, bias), decision, reference, rng=0)
            print(f"{channels:8}  {name}  {report.verdict:13}  {seconds:8.2f}  {peer:5.2f}  {seconds / peer:5.1f}")


def returns(assets, seed, sd):
    return {"gain": np.random.default_rng(seed).normal(0.05, sd, (DRAWS, assets))}


def portfolios():
    print("portfolio      20 assets  200 assets  ratio")
    kinds = {"plain": {}, "capped": {"actions": vb.actions.Budget(1, highs=0.15)}, "CVaR": {"risk": vb.risks.CVaR(0.9)}}
    for name, options in kinds.items():
        decision = vb.Decision(vb.losses.Portfolio(2), "gain", **options)
        few, many = (timed(vb.evaluate, returns(n, 1, 0.1), decision, returns(n, 2, 0.2), rng=0)[0] for n in (20, 200))
        print(f"{name:13}  {few:9.2f}  {many:10.2f}  {many / few:5.1f}", flush=True)


def main():
    # The first call pays for imports.
    vb.evaluate(returns(3, 1, 0.1), vb.Decision(vb.losses.Portfolio(2), "gain"), returns(3, 2, 0.2), rng=0)
    for part in budgets, portfolios:
        if part.__name__ in sys.argv[1:] or not sys.argv[1:]:
            part()


if __name__ == "__main__":
    main()
