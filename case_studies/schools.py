"""Which three schools' coaching should be funded, and how large might the first one's effect be?

Data: the effects of coaching in eight schools, in test points (Rubin 1981).
The costs are assumptions: funding earns a school's effect, and a limit is judged by the quantile loss.
"""

import vbdecide as vb

METHODS = {"mean-field": "meanfield", "full-rank": "fullrank"}
FORMS = {"centred": True, "non-centred": False}


def main(quick=False):
    print(__doc__)
    models = {form: vb.models.eight_schools(centered=centred) for form, centred in FORMS.items()}
    methods = list(METHODS.items())[: 1 if quick else None]
    fits = {f"{form} {name}": vb.fit(models[form], method, rng=0) for name, method in methods for form in FORMS}
    reference = vb.reference(models["non-centred"], effective_size=2**15 if quick else 2**17, rng=0)

    fund = vb.Decision(vb.losses.TopK(3), of="theta", name="Fund three schools")
    funding = vb.compare(fits, fund, reference, rng=0)
    levels = [0.5, 0.95] if quick else [0.05, 0.25, 0.5, 0.75, 0.9, 0.95, 0.99]
    limits = vb.compare(
        fits, {level: vb.Decision(vb.losses.Quantile(level), of="theta[0]") for level in levels}, reference, rng=0
    )
    print(funding, "A quantile of the first school's effect, by level", limits, sep="\n\n", end="\n\n")

    safe = sum(report.verdict == "safe" for report in funding.reports.values())
    findings = [f"{safe} of {len(fits)} fits are safe for choosing the three schools."]
    for name in fits:
        shares = [
            f"{level} ({report.share_of_evpi:.0%} of EVPI)"
            for level in limits.decisions
            if (report := limits[name, level]).verdict == "affected"
        ]
        findings.append(f"{name}: the quantile is affected at {' and '.join(shares) or 'no level'}.")
    print("Finding", *findings, sep="\n- ")
    return {
        "levels": vb.plots.regret_across(limits, label="Quantile level of the first school's effect"),
        "funnel": vb.plots.contours(
            {name: fit for name, fit in fits.items() if "mean-field" in name},
            reference,
            "theta[0]",
            "log(tau)",
            labels=("First school's effect (points)", "Spread of the effects (log points)"),
        ),
    }


if __name__ == "__main__":
    main()
