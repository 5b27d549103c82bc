"""Biopsy or not? Does a large total variation mean that patients get the wrong advice?

Data: Wisconsin diagnostic breast cancer (Street, Wolberg and Mangasarian 1993), as shipped with scikit-learn.
The costs are assumptions, and this is no medical advice: a missed cancer costs as much as 19 needless biopsies.
"""

from sklearn.datasets import load_breast_cancer

import vbdecide as vb

FEATURES = ["radius", "perimeter", "area", "texture", "smoothness", "concavity"]
METHODS = {"mean-field": "meanfield", "Laplace": "laplace", "full-rank": "fullrank"}
UNIT = "needless biopsies"


def main(quick=False):
    print(__doc__)
    data = load_breast_cancer(as_frame=True).frame.rename(columns=lambda name: name.removeprefix("mean "))
    data = data[FEATURES].assign(malignant=1 - data["target"]).sample(frac=1, random_state=0)
    known, new = data[:200], data[200 : 240 if quick else None]
    model = vb.models.glm(f"malignant ~ {' + '.join(FEATURES)}", known, family="bernoulli")
    decision = vb.Decision(
        vb.losses.CostMatrix({"wait": [0, 19], "biopsy": [1, 0]}),
        of=model.expected(new),
        units=[f"patient {row}" for row in new.index],
        name=f"Biopsy or wait, for {len(new)} new patients",
    )
    fits = {name: vb.fit(model, method, rng=0) for name, method in METHODS.items()}
    comparison = vb.compare(fits, decision, rng=0)
    print(comparison, end="\n\n")

    reports = {name: comparison[name, decision.name] for name in fits}
    distance = {name: report.metrics["joint_total_variation"] for name, report in reports.items()}
    findings = [
        f"{name}: joint total variation {distance[name].value:.2f}; regret {report.regret} {UNIT}; "
        f"patients affected: {sum(unit.verdict == 'affected' for unit in report.units)} (in all: {report.verdict})."
        for name, report in reports.items()
    ]
    farthest = max(fits, key=lambda name: distance[name].value)
    dearest = max(fits, key=lambda name: reports[name].regret.value)
    if reports[dearest].regret.low > reports[farthest].regret.high:
        findings.append(f"Joint distance misleads: {farthest} is the farthest fit, but {dearest} costs more.")
    else:
        findings.append(f"No fit costs clearly more than {farthest}, which is farthest from the posterior.")
    print("Finding", *findings, sep="\n- ")
    return {
        "distance": vb.plots.regret_against(comparison, metrics=["joint_total_variation", "elbo_gap"], unit=UNIT),
        "patients": vb.plots.units(reports[dearest], unit=f"{UNIT}, under {dearest}", most=12),
    }


if __name__ == "__main__":
    main()
