"""Which divergence should fit one Gaussian to two modes, and would importance weights warn of a missed one?

The posterior is made up, so that the truth is known: an equal mixture of N(-5, 1) and N(5, 1).
The losses are assumptions.
"""

from textwrap import fill

import vbdecide as vb
from vbdecide.approximators import Alpha, ForwardKL, ReverseKL

METHODS = {
    "reverse KL": ReverseKL(),
    "forward KL": ForwardKL(),
    "alpha 0.5": Alpha(0.5),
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
    khat = worst.metrics["khat"].value
    safe = {name: sum(comparison[name, decision].verdict == "safe" for decision in DECISIONS) for name in fits}
    finding = (
        f"Finding: reverse KL {'passes' if khat < 0.7 else 'fails'} the usual check of its importance weights "
        f"(k-hat {khat:.2f}, limit 0.7). Its total variation is {worst.metrics['total_variation'].value:.2f}, and its "
        f"worst decision costs {worst.share_of_evpi:.1f} times the value of perfect information. Safe decisions, "
        f"out of {len(DECISIONS)}: {', '.join(f'{name} {count}' for name, count in safe.items())}."
    )
    print(fill(finding, 110))
    return {"missed": vb.plots.overview(worst), "map": comparison.plot()}


if __name__ == "__main__":
    main()
