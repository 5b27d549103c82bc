"""How much water should be stored against a dry year? Do fits that agree on the mean agree on the tail?

Data: the yearly flow of the Nile at Aswan (Cobb 1978), as shipped with statsmodels, in 100 million cubic metres.
Only the last 12 years are used, as for a new gauge. The demand of 900 and the costs are assumptions.
"""

from statsmodels.datasets import nile

import vbdecide as vb
from vbdecide.approximators import ForwardKL, Variational

METHODS = {
    "mean-field": "meanfield",
    "Laplace": "laplace",
    "mixture": "mixture",
    "forward-KL mixture": Variational("mixture", ForwardKL()),
}
# Demand minus the flow of the driest year in ten.
SHORTFALL = "900 - (Intercept - 1.2816 * sigma)"
DECISIONS = {
    "Best estimate of the shortfall": vb.Decision(vb.losses.Squared(), of=SHORTFALL),
    "Reserve at the 99% VaR": vb.Decision(vb.losses.Quantile(0.99), of=SHORTFALL),
    "Reserve with the least 95% CVaR of cost": vb.Decision(
        vb.losses.Newsvendor(underage=9, overage=1), of=SHORTFALL, risk=vb.risks.CVaR(0.95)
    ),
}


def main(quick=False):
    print(__doc__)
    model = vb.models.linear_regression("volume ~ 1", nile.load_pandas().data.tail(12))
    fits = {name: vb.fit(model, method, rng=0) for name, method in list(METHODS.items())[: 2 if quick else None]}
    comparison = vb.compare(fits, DECISIONS, rng=0)
    print(comparison, end="\n\n")

    _, var, _ = DECISIONS
    metrics = comparison["mean-field", var].metrics
    findings = [
        f"The reference's shortfall minus mean-field's: {-metrics['mean_error'].value:.1f} for the mean, "
        f"{metrics['var_gap_upper'].value:.0f} for the 99% VaR, {metrics['cvar_gap_upper'].value:.0f} for the 99% CVaR."
    ]
    for decision in DECISIONS:
        safe = [name for name in fits if comparison[name, decision].verdict == "safe"]
        findings.append(f"{decision}: safe with {', '.join(safe) or 'no fit'}.")
    print("Finding", *findings, sep="\n- ")
    return {
        "tails": vb.plots.tails(comparison, decision=var, quantity="Dry-year shortfall (100 million m³)"),
        "map": comparison.plot(),
    }


if __name__ == "__main__":
    main()
