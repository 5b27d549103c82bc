"""What does it cost to let one encoder answer for every image, and what does posterior collapse add?

Data: handwritten digits (Alpaydin and Kaynak 1998), as shipped with scikit-learn; a pixel holds up to 16 dots of ink.
The decision and its costs are assumptions: give a 90% upper limit on the ink in the clean image behind a new one.
"""

import numpy as np
from sklearn.datasets import load_digits

import vbdecide as vb
from vbdecide.approximators import train_autoencoder, train_encoder

DECISION = vb.Decision(vb.losses.Quantile(0.9), of="sum(decoded)", name="Upper limit on the ink")


def summary(comparisons, name):
    """One fit's regret over some images."""
    reports = [comparison[name, DECISION.name] for comparison in comparisons.values()]
    verdicts = [report.verdict for report in reports]
    return (
        f"median regret {np.median([report.share_of_evpi for report in reports]):.1%} of EVPI; "
        f"safe for {verdicts.count('safe')} and affected for {verdicts.count('affected')} of {len(reports)} images."
    )


def main(quick=False):
    print(__doc__)
    images, digits = load_digits(return_X_y=True)
    training, new, steps = images[:1500], images[1500:], 300 if quick else 3000
    encoder = train_autoencoder(training, latent_dim=3 if quick else 6, steps=steps, rng=0)
    # The decoder stays as it is, so both encoders aim at the same posteriors.
    collapsed = train_encoder(encoder.model, training, kl_weight=50, steps=steps, rng=0)
    encoders = {"encoder": encoder, "collapsed encoder": collapsed}
    findings = []
    for name, trained in encoders.items():
        print(f"{name}: {trained.collapse(new, threshold=0.1, rng=0)}")
        seen, unseen = (trained.gap(rows, rng=0).values.mean() for rows in (training[::5], new))
        findings.append(f"{name}: the amortisation gap is {seen:.1f} nats on training images and {unseen:.1f} on new.")

    comparisons, on_training, budgets = {}, {}, {}
    for digit in range(2 if quick else 10):
        image = new[digits[1500:] == digit][0]
        fits = {name: trained.approximation(image) for name, trained in encoders.items()}
        fits["fitted to the image"] = encoder.refined(image, rng=0)
        comparisons[digit] = vb.compare(fits, DECISION, rng=0)
        print(f"\nThe first new {digit}. {comparisons[digit]}")
        budgets = budgets or {name: vb.error_budget(fits[name], DECISION, rng=0) for name in encoders}
        known = encoder.approximation(training[digits[:1500] == digit][0])
        on_training[digit] = vb.compare({"encoder": known}, DECISION, rng=0)
    for name, budget in budgets.items():
        print(f"\nThe error budget of the {name} on the first new 0\n{budget}")

    findings.append(f"encoder, on training images: {summary(on_training, 'encoder')}")
    findings += [f"{name}, on new images: {summary(comparisons, name)}" for name in fits]
    print("\nFinding", *findings, sep="\n- ")
    return {
        "images": vb.plots.regret_across(comparisons, label="One new image of each digit", joined=False),
        "budget": vb.plots.error_budget(budgets, unit="dots of ink"),
        "training": vb.plots.elbo_trace(encoders),
    }


if __name__ == "__main__":
    main()
