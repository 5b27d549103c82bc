"""The worked example behind ``vbdecide demo``: one fit to real data, and two decisions."""

import textwrap
from collections.abc import Iterator

import vbdecide as vb

_INTRODUCTION = """We have 442 diabetes patients (Efron, Hastie, Johnstone and Tibshirani 2004, as shipped with
scikit-learn), and regress their disease progression after a year on six measurements. The fit is mean-field
variational inference: quick, but only an approximation to the true posterior. Does its error matter?
That depends on what you do with it."""
_TERMS = """For each decision vbdecide finds the action that the approximation picks, and the action that the true
posterior (the reference) would pick. Regret is the extra loss you should expect from taking the first and not
the second. Its yardstick is the value of perfect information: what you would save if you knew the model's
parameters exactly. Regret under 5% of that is called safe."""
_QUESTIONS = (
    "Decision 1. Give one best estimate of the effect of 30 mg/dL more LDL cholesterol. Errors either way cost alike.",
    "Decision 2. Give a cautious upper limit for the same effect. Too low a limit costs 19 times as much as too high.",
)


def _paragraph(text: str) -> str:
    return textwrap.fill(" ".join(text.split()), 110)


def run(figure: str) -> Iterator[str]:
    """Run the example, giving its text paragraph by paragraph, and save a figure of the second decision."""
    from sklearn.datasets import load_diabetes

    yield _paragraph(_INTRODUCTION)
    yield _paragraph(_TERMS)
    names = {"s1": "cholesterol", "s2": "ldl", "s3": "hdl", "s5": "log_triglycerides", "target": "progression"}
    data = load_diabetes(as_frame=True, scaled=False).frame.rename(columns=names)
    formula = "progression ~ bmi + bp + cholesterol + ldl + hdl + log_triglycerides"
    fit = vb.fit(vb.models.glm(formula, data, family="gaussian"), "meanfield", rng=0)
    reports = []
    for question, loss in zip(_QUESTIONS, (vb.losses.Squared(), vb.losses.Quantile(0.95)), strict=True):
        reports.append(vb.evaluate(fit, vb.Decision(loss, of="30 * ldl"), rng=0))
        yield f"{'=' * 110}\n{_paragraph(question)}"
        yield str(reports[-1])
    vb.plots.save(reports[-1].plot(), figure)
    yield "=" * 110
    yield _paragraph(
        f"The same fit is {reports[0].verdict} for the estimate and {reports[1].verdict} for the limit. Its spread is "
        f"{reports[1].metrics['sd_ratio'].value:.0%} of the true one: an estimate does not depend on the spread, "
        "but a limit does."
    )
    yield f"The figure of the second decision is in {figure}"
