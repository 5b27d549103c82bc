"""How often a planted error is named as the cause, and whether the decisive metric ever misses it.

Five kinds of error are crossed with every built-in loss, on 4,000 draws a side.

python -m benchmarks.planted_errors [repeats]
"""

import sys
from collections import Counter

import numpy as np

import vbdecide as vb

L = vb.losses
# Each error, with the kind of cause that is right for it.
ERRORS = {
    "shift": "location",
    "narrow spread": "scale",
    "far tail": "shape",
    "missed mode": "missed_mode",
    "lost dependence": "dependence",
}
N, DIM = 4000, 4


def planted(error, rng):
    """Draws of a fit and of a reference that differ by ``error`` alone."""
    centre, sd, rho = rng.normal(0, 0.2, DIM), rng.uniform(0.6, 1.4, DIM), rng.uniform(0.7, 0.9)
    blocks = np.kron(np.eye(2), [[1, rho], [rho, 1]])
    fit, true = rng.multivariate_normal(np.zeros(DIM), blocks, (2, N))
    direction = rng.choice([-1, 1]) * np.array([1, 1, -0.5, 0])
    if error == "shift":
        fit += rng.uniform(0.5, 1.5) * direction
    elif error == "narrow spread":
        fit *= rng.uniform(0.3, 0.6)
    elif error == "far tail":
        # Beyond one sd the reference stretches away on one side, with no gap.
        beyond = np.maximum(true[:, :2] * direction[:2] - 1, 0)
        true[:, :2] += direction[:2] * rng.uniform(2, 4) * beyond**1.5
    elif error == "missed mode":
        true += np.outer(rng.random(N) < rng.uniform(0.1, 0.6), rng.uniform(6, 10) * direction)
    else:
        fit = rng.normal(size=(N, DIM))
    return {"x": centre + sd * fit}, {"x": centre + sd * true}


def decisions(true, rng):
    """A decision for each built-in loss, with settings drawn at random."""
    total, level = true["x"][:, :2].sum(axis=1), rng.choice([0.01, 0.05, 0.1, 0.9, 0.95, 0.99])
    # A threshold is only at stake where its probability is near the one at which the action changes.
    chance = rng.choice([0.05, 0.2, 0.8, 0.95])
    cutoff, odds = np.quantile(total, chance), chance / (1 - chance) * (2 if chance > 0.5 else 0.5)
    scalar = {
        "Squared": L.Squared(),
        "Absolute": L.Absolute(),
        "Quantile": L.Quantile(level),
        "Newsvendor": L.Newsvendor(*rng.permutation([1, rng.uniform(4, 20)])),
        "Linex": L.Linex(rng.choice([-0.5, 0.5]) / total.std()),
        "Huber": L.Huber(rng.uniform(0.5, 3)),
        "IntervalScore": L.IntervalScore(rng.choice([0.8, 0.9, 0.95])),
        "Threshold": L.Threshold(cutoff, 1, odds),
        "CostMatrix": L.CostMatrix([[0, odds], [1, 0], [0.8, 0.8 * odds]], cutoffs=[cutoff]),
    }
    vector = {"TopK": L.TopK(2), "ChooseBest": L.ChooseBest(), "Portfolio": L.Portfolio(rng.uniform(0.3, 1))}
    return (
        {name: vb.Decision(loss, "x[0] + x[1]") for name, loss in scalar.items()}
        | {name: vb.Decision(loss, "x") for name, loss in vector.items()}
        | {"CVaR": vb.Decision(L.Newsvendor(4, 1), "x[0] + x[1]", risk=vb.risks.CVaR(0.9))}
    )


def affected_reports(error, seed):
    """The reports whose verdict is affected, by loss."""
    rng = np.random.default_rng([seed, list(ERRORS).index(error)])
    fit, true = planted(error, rng)
    reports = {name: vb.evaluate(fit, decision, true, rng=rng) for name, decision in decisions(true, rng).items()}
    return {name: report for name, report in reports.items() if report.verdict == "affected"}


def main(repeats=10):
    print("error            affected  cause right  decisive metric: affected / undetermined / negligible")
    for error, kind in ERRORS.items():
        reports = [pair for seed in range(repeats) for pair in affected_reports(error, seed).items()]
        wrong = Counter(f"{loss}: {report.cause.kind}" for loss, report in reports if report.cause.kind != kind)
        statuses = Counter(report.metrics[report.decisive_metric].status for _, report in reports)
        tally = " / ".join(str(statuses[status]) for status in ("affected", "undetermined", "negligible"))
        print(f"{error:16} {len(reports):8} {len(reports) - wrong.total():12}  {tally}  {dict(wrong) or ''}")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
