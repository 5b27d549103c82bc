"""Which errors vanish as data accumulates, and which stay?

Data: chronic-disease scores from the RAND Health Insurance Experiment, as shipped with statsmodels, with a simulated
outcome so that the truth is known. The costs are assumptions: give a 95% upper limit on a patient's risk, in percent.
"""

import numpy as np
from scipy.special import expit
from statsmodels.datasets import randhie

import vbdecide as vb

METHODS = {"mean-field": "meanfield", "Laplace": "laplace", "full-rank": "fullrank"}
TRUTH = {"Intercept": 0.3, "disea": 0.06}
DECISION = vb.Decision(vb.losses.Quantile(0.95), of="100 * expit(Intercept + 4 * disea)", name="Upper limit")


def main(quick=False):
    print(__doc__)
    data = randhie.load_pandas().data.sample(frac=1, random_state=0)
    chance = expit(TRUTH["Intercept"] + TRUTH["disea"] * data["disea"])
    data["ill"] = np.random.default_rng(0).binomial(1, chance)

    comparisons, budgets = {}, {}
    for size in [20, 2000] if quick else [20, 60, 200, 600, 2000, 6000, 20_000]:
        model = vb.models.glm("ill ~ disea", data[:size], family="bernoulli")
        fits = {name: vb.fit(model, method, rng=0) for name, method in METHODS.items()}
        reference = vb.reference(model, effective_size=20_000, rng=0)
        comparisons[size] = vb.compare(fits, DECISION, reference, rng=0)
        print(f"{size:,} rows. {comparisons[size]}\n")
        if size in (20, 200, 2000, 20_000):
            budget = vb.error_budget(fits["mean-field"], DECISION, reference, truth=TRUTH, draws=100, rng=0)
            budgets[f"{size:,} rows"] = budget
            print(f"Mean-field's error budget, if 100 draws are taken from it\n{budget}\n")

    findings = []
    for name in METHODS:
        first, *_, last = (comparison[name, DECISION.name] for comparison in comparisons.values())
        findings.append(
            f"{name}: regret is {first.share_of_evpi:.1%} of EVPI at {min(comparisons)} rows ({first.verdict}), "
            f"and {last.share_of_evpi:.1%} at {max(comparisons):,} ({last.verdict})."
        )
    few, *_, many = budgets.values()
    for source in ("family", "statistical"):
        before, after = few.regret[source].value, many.regret[source].value
        findings.append(f"Mean-field's {source} regret goes from {before:.2g} to {after:.2g} percentage points.")
    findings.append(f"Its family's KL goes from {few.kl['family']} to {many.kl['family']} nats.")
    print("Finding", *findings, sep="\n- ")
    return {
        "regret": vb.plots.regret_across(comparisons, label="Rows of data"),
        "budget": vb.plots.error_budget(budgets, unit="percentage points"),
    }


if __name__ == "__main__":
    main()
