"""How many visits should a clinic plan for? Does the noise in demand wash out a fit's errors?

Data: the RAND Health Insurance Experiment (in the extract of Cameron and Trivedi 2005), as shipped with statsmodels.
The clinic serves healthy people with free care: far from the average person, so correlations in the posterior matter.
The costs are assumptions: a visit that cannot be served costs as much as 9 unused appointments.
"""

import numpy as np
from statsmodels.datasets import randhie

import vbdecide as vb

FORMULA = "mdvis ~ lncoins + idp + physlm + disea"
METHODS = {"mean-field": "meanfield", "full-rank": "fullrank"}


def capacity(people):
    """The yearly capacity for so many people, all of whose predictors are zero."""

    def visits(draws, rng):
        # A sum of negative binomial counts with one mean is again negative binomial.
        rate, phi = np.exp(draws["Intercept"]), draws["phi"]
        return rng.negative_binomial(people * phi, phi / (phi + rate))

    return vb.Decision(vb.losses.Newsvendor(underage=9, overage=1), predictive=visits)


def main(quick=False):
    print(__doc__)
    data = randhie.load_pandas().data.sample(500 if quick else 2000, random_state=0)
    model = vb.models.glm(FORMULA, data, family="negative_binomial")
    decisions = {f"{people:,}": capacity(people) for people in ([3, 3000] if quick else [3, 30, 300, 3000, 30_000])}
    fits = {name: vb.fit(model, method, rng=0) for name, method in list(METHODS.items())[: 1 if quick else None]}
    comparison = vb.compare(fits, decisions, rng=0)
    print("Capacity, by the number of people served", comparison, sep="\n\n", end="\n\n")

    findings = []
    for name in fits:
        harmed = [people for people in decisions if comparison[name, people].verdict == "affected"]
        findings.append(f"Sizes of clinic that {name} affects: {'; '.join(harmed) or 'none'}.")
    small, *_, large = decisions
    for people in (small, large):
        report = comparison["mean-field", people]
        findings.append(
            f"For {people} people mean-field plans {report.action:,.0f} visits and the reference "
            f"{report.best_action:,.0f}, which adds {report.share_of_risk:.1%} to the cost ({report.verdict})."
        )
    print("Finding", *findings, sep="\n- ")
    return {"size": vb.plots.regret_across(comparison, label="People served by the clinic", relative="risk")}


if __name__ == "__main__":
    main()
