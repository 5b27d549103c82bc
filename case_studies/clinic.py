"""How many visits should a clinic plan for? Does the noise in demand wash out a fit's errors?

Data: the RAND Health Insurance Experiment (in the extract of Cameron and Trivedi 2005), as shipped with statsmodels.
The costs are assumptions: a visit that cannot be served costs as much as 9 unused appointments.
"""

from textwrap import fill

import numpy as np
from statsmodels.datasets import randhie

import vbdecide as vb

FORMULA = "mdvis ~ lncoins + idp + physlm + disea"
METHODS = {"mean-field": "meanfield", "Laplace": "laplace", "full-rank": "fullrank"}
LOSS = vb.losses.Newsvendor(underage=9, overage=1)


def capacity(model, members, copies):
    """The yearly capacity for a clinic that serves so many people like each of ``members``."""
    expected = model.expected(members)

    def visits(draws, rng):
        # A sum of many negative binomial counts, by the lognormal with its mean and variance.
        rates = expected(draws)
        mean = copies * rates.sum(axis=1)
        spread = np.log1p((mean + copies * np.sum(rates**2, axis=1) / draws["phi"]) / mean**2)
        return rng.lognormal(np.log(mean) - spread / 2, np.sqrt(spread))

    return vb.Decision(LOSS, predictive=visits)


def main(quick=False):
    print(__doc__)
    data = randhie.load_pandas().data.sample(frac=1, random_state=0)
    model = vb.models.glm(FORMULA, data[: 500 if quick else 2000], family="negative_binomial")
    members = data[-10:]
    sizes = [100, 100_000] if quick else [100, 1000, 10_000, 100_000]
    decisions = {f"{size:,}": capacity(model, members, size // len(members)) for size in sizes}
    fits = {name: vb.fit(model, method, rng=0) for name, method in list(METHODS.items())[:: 2 if quick else 1]}
    reference = vb.reference(model, effective_size=None if quick else 30_000, rng=0)
    comparison = vb.compare(fits, decisions, reference, rng=0)
    print("Capacity, by the number of people served", comparison, sep="\n\n", end="\n\n")

    def describe(size):
        report = comparison["mean-field", size]
        return (
            f"For {size} people it plans {report.action:,.1f} visits against {report.best_action:,.1f}, which adds "
            f"{report.share_of_risk:.2%} to the expected cost, or {report.share_of_evpi:.1%} of what knowing the "
            f"parameters would save ({report.verdict})."
        )

    small, *_, large = decisions
    safe = sum(report.verdict == "safe" for report in comparison.reports.values())
    finding = f"Finding: {safe} of {len(comparison.reports)} plans are safe. Take mean-field."
    print(fill(f"{finding} {describe(small)} {describe(large)}", 110))
    return {"size": vb.plots.regret_across(comparison, label="People served by the clinic", relative="risk")}


if __name__ == "__main__":
    main()
