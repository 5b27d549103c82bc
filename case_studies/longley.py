"""How high might employment go? With collinear predictors, which forecasts does mean-field get wrong?

Data: United States employment from 1947 to 1962 (Longley 1967), as shipped with statsmodels. The posterior is exact.
The costs are assumptions: a forecast that is too low costs 19 times as much as one that is too high.
"""

import numpy as np
from statsmodels.datasets import longley

import vbdecide as vb

METHODS = {"mean-field": "meanfield", "linear response": "linear_response", "Laplace": "laplace"}
LIMIT = vb.losses.Quantile(0.95)
DECISIONS = {
    "Sum: GNP and population both rise": vb.Decision(LIMIT, of="GNP + POP"),
    "Contrast: GNP rises and population falls": vb.Decision(LIMIT, of="GNP - POP"),
}


def direction(degrees):
    """The limit on a mix of the two effects, from GNP alone at 0 degrees to population alone at 90."""
    angle = np.radians(degrees)
    return vb.Decision(LIMIT, of=f"{np.cos(angle):.4f} * GNP + {np.sin(angle):.4f} * POP")


def main(quick=False):
    print(__doc__)
    raw = longley.load_pandas().data
    # Each coefficient is then in millions of jobs for one sd of its predictor.
    data = ((raw - raw.mean()) / raw.std()).assign(jobs=raw["TOTEMP"] / 1000)
    model = vb.models.linear_regression("jobs ~ GNP + POP + UNEMP + ARMED", data)
    fits = {name: vb.fit(model, method, rng=0) for name, method in list(METHODS.items())[: 2 if quick else None]}
    reference = vb.reference(model, "exact", effective_size=2**15 if quick else 2**17, rng=0)
    comparison = vb.compare(fits, DECISIONS, reference, rng=0)
    print(comparison, end="\n\n")

    findings = []
    for label, name in zip(("sum", "contrast"), DECISIONS, strict=True):
        before, after = comparison["mean-field", name], comparison["linear response", name]
        findings += [
            f"For the {label}, mean-field's sd is {before.metrics['sd_ratio'].value:.2f} of the true one, and its "
            f"limit costs {before.share_of_evpi:.0%} of EVPI ({before.verdict}).",
            f"After linear response, the {label}'s limit costs {after.share_of_evpi:.1%} ({after.verdict}).",
        ]
    print("Finding", *findings, sep="\n- ")
    _, contrast = DECISIONS
    angles = range(0, 180, 45 if quick else 15)
    directions = vb.compare(fits, {angle: direction(angle) for angle in angles}, reference, rng=0)
    return {
        "contours": vb.plots.contours(
            {name: fits[name] for name in ("mean-field", "linear response")},
            reference,
            "GNP",
            "POP",
            decision=DECISIONS[contrast],
            labels=("Effect of GNP (million jobs per sd)", "Effect of population (million jobs per sd)"),
        ),
        "directions": vb.plots.regret_across(directions, label="Angle in degrees (45: sum, 135: contrast)"),
    }


if __name__ == "__main__":
    main()
