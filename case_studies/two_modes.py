"""Which divergence should fit one Gaussian to two modes, and would importance weights warn of a missed one?

The posterior is made up, so that the truth is known: an equal mixture of N(-5, 1) and N(5, 1).
The losses are assumptions.
"""

import vbdecide as vb
from vbdecide.approximators import Alpha, ForwardKL, ReverseKL

METHODS = {
    "reverse KL": ReverseKL(),
    "forward KL": ForwardKL(),
    "alpha 0.2": Alpha(0.2),
    "alpha 0.8": Alpha(0.8),
    "two Gaussians": "mixture",
}
DECISIONS = {
    "Best estimate": vb.Decision(vb.losses.Squared(), of="theta"),
    "Lower limit (5%)": vb.Decision(vb.losses.Quantile(0.05), of="theta"),
    "Upper limit (95%)": vb.Decision(vb.losses.Quantile(0.95), of="theta"),
}


def main(quick=False):
    print(__doc__)
    model = vb.models.gaussian_mixture([0.5, 0.5], [[-5], [5]], [[[1]], [[1]]])
    fits = {name: vb.fit(model, method, rng=0) for name, method in list(METHODS.items())[: 2 if quick else None]}
    comparison = vb.compare(fits, DECISIONS, rng=0)
    print(comparison, end="\n\n")

    worst = max((comparison["reverse KL", name] for name in DECISIONS), key=lambda report: report.share_of_evpi)
    check = "passes" if worst.metrics["khat"].value < 0.7 else "fails"
    findings = [
        f"Reverse KL {check} the usual check of importance weights, k-hat under 0.7.",
        f"Its total variation is {worst.metrics['total_variation'].value:.2f}, and its worst decision costs "
        f"{worst.share_of_evpi:.1f} times EVPI ({worst.verdict}).",
    ]
    for name in fits:
        safe = [decision.lower() for decision in DECISIONS if comparison[name, decision].verdict == "safe"]
        findings.append(f"{name}: safe for {', '.join(safe) or 'no decision'}.")
    print("Finding", *findings, sep="\n- ")
    return {"missed": vb.plots.overview(worst), "map": comparison.plot()}


if __name__ == "__main__":
    main()
