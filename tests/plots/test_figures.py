from dataclasses import replace

import matplotlib as mpl
import matplotlib.pyplot as plt
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from matplotlib.colors import to_rgb
from matplotlib.figure import Figure
from scipy import stats

import vbdecide as vb
from tests.plots.kinds import AWKWARD, KINDS, LONG, budget, check, comparison, gaussian_fits, report_of, treatments
from tests.plots.looks import drawn_texts, flaws
from vbdecide.plots.drawing.canvas import VERDICT_COLOURS
from vbdecide.plots.drawing.marks import fold, label_axis
from vbdecide.plots.drawing.posteriors import density, levels_of

# The sd of the sum of two unit normals with correlation 0.9, and mean-field's.
TRUE, FITTED = stats.norm(0, 3.8**0.5), stats.norm(0, 0.38**0.5)
MATH = "$x_1$"


def pinball(action, level):
    z = action / TRUE.std()
    return TRUE.std() * (stats.norm.pdf(z) + z * (stats.norm.cdf(z) - level))


def true_regret(level):
    return pinball(FITTED.ppf(level), level) - pinball(TRUE.ppf(level), level)


def contours(axes=None, **options):
    fits = gaussian_fits()
    reference = fits[AWKWARD].sample(4000, rng=0)
    return vb.plots.contours({MATH: fits["mean-field"]}, reference, "theta[0]", "theta[1]", axes, **options)


def points(panel):
    """The x and y of each series that has intervals."""
    return [np.array(bars.lines[0].get_data(), dtype=float) for bars in panel.containers]


FIGURES = {
    "overview": (3, lambda axes: vb.plots.overview(report_of("labelled"), axes, quantity=MATH, unit=MATH)),
    "metric_map": (2, lambda axes: vb.plots.metric_map(comparison(), axes)),
    "regret_against": (3, lambda axes: vb.plots.regret_against(comparison(), axes, decision="0.95", unit=MATH)),
    "regret_across": (1, lambda axes: vb.plots.regret_across(comparison(), axes, label=MATH)),
    "tails": (2, lambda axes: vb.plots.tails(comparison(), axes, decision="0.95", quantity=MATH)),
    "contours": (1, lambda axes: contours(axes, labels=(MATH, AWKWARD))),
    "units": (1, lambda axes: vb.plots.units(report_of("units"), axes, unit=MATH)),
    "error_budget": (2, lambda axes: vb.plots.error_budget({MATH: budget()}, axes)),
    "intervals": (2, lambda axes: vb.plots.intervals(check(), axes)),
    "acceptability": (2, lambda axes: vb.plots.acceptability(treatments(), axes, label=MATH)),
    "elbo_trace": (1, lambda axes: vb.plots.elbo_trace(gaussian_fits(), axes)),
}


def test_every_figure_function_is_listed():
    of_studies = {"regret_against_cost", "regret_by_method", "study_table"}
    assert set(vb.plots.__all__) - set(FIGURES) == {"save", "save_html", "to_latex", "to_markdown", *of_studies}


@pytest.mark.parametrize("name", FIGURES)
def test_a_figure_is_legible_and_leaves_global_state_alone(name):
    before = dict(mpl.rcParams), plt.get_fignums()
    figure = FIGURES[name][1](None)
    assert flaws(figure) == []
    assert figure.get_figwidth() in (3.5, 7.2)
    assert (dict(mpl.rcParams), plt.get_fignums()) == before


@pytest.mark.parametrize("name", FIGURES)
def test_a_figure_draws_in_the_callers_axes_and_names_stay_text(name):
    count, draw = FIGURES[name]
    figure = Figure(figsize=(9, 4))
    figure.suptitle("Mine")
    *panels, spare = figure.subplots(1, count + 1)
    assert draw(panels[0] if count == 1 else panels) is figure
    assert all(panel.has_data() for panel in panels) and not spare.has_data()
    assert (figure.get_suptitle(), figure.get_figheight(), figure.legends) == ("Mine", 4, [])
    assert any(MATH in text.get_text() or r"$\frac" in text.get_text() for text in drawn_texts(figure))
    with pytest.raises(vb.InputError, match=f"needs {count} matplotlib axes"):
        draw([*panels, spare])


def test_the_callers_own_mathematics_is_kept():
    panel = Figure().subplots()
    title = panel.set_title(MATH, loc="right")
    vb.plots.elbo_trace(gaussian_fits(), panel)
    assert title.get_parse_math()


@pytest.mark.parametrize("kind", KINDS)
def test_every_kind_of_report_is_legible_after_a_trip_through_json(kind):
    report = report_of(kind)
    figure = vb.Report.from_json(report.to_json()).plot()
    assert flaws(figure) == []
    assert figure.get_suptitle().startswith(report.verdict.upper())


def test_the_headline_gives_the_reason_for_doubt_and_the_broken_constraint():
    failed = report_of("failed reference")
    assert failed.reason[:40] in failed.plot().get_suptitle()
    assert "is broken with probability" in report_of("constrained").plot().get_suptitle()


def test_the_overview_draws_the_closed_forms():
    beliefs, risks, causes = comparison()["mean-field", "0.95"].plot().axes
    for line, side in zip(beliefs.lines, (TRUE, FITTED), strict=True):
        assert line.get_ydata() == pytest.approx(side.pdf(line.get_xdata()), abs=0.02 * side.pdf(0))
    curve, best, _, chosen = risks.lines[:4]
    excess = pinball(curve.get_xdata(), 0.95) - pinball(TRUE.ppf(0.95), 0.95)
    assert curve.get_ydata() == pytest.approx(excess, abs=0.01)
    assert [*best.get_xdata(), *chosen.get_xdata()] == pytest.approx([TRUE.ppf(0.95), FITTED.ppf(0.95)], abs=0.03)
    assert points(risks)[0][1] == pytest.approx(true_regret(0.95), rel=0.03)
    assert [bar.get_width() / true_regret(0.95) for bar in causes.patches] == pytest.approx(
        [0, 0.75, 0.25, 0], abs=0.03
    )


def test_the_overview_gives_no_cause_that_was_not_found():
    assert not report_of("safe").plot().axes[2].patches
    assert "not assessed" in [text.get_text() for text in report_of("affected").plot().axes[2].texts]


def test_counts_are_drawn_as_probabilities():
    reference = report_of("discrete").plot().axes[0].lines[0]
    assert reference.get_ydata() == pytest.approx(stats.poisson(4).pmf(reference.get_xdata().round()), abs=0.02)


def test_the_density_keeps_the_height_of_separate_modes():
    mode = stats.norm.ppf(levels_of(np.empty(200)))
    assert density(np.r_[mode - 5, mode + 5])[1].max() == pytest.approx(stats.norm.pdf(0) / 2, rel=0.06)


def test_the_map_has_each_regret_in_its_row_and_colour():
    for panel, decision in zip(comparison().plot().axes, comparison().decisions, strict=True):
        shown = [float(text.get_text()) for text in panel.texts if text.get_weight() == "bold"]
        assert shown == pytest.approx([true_regret(float(decision)), 0], abs=0.01)
        fills = [tuple(fill) for fill in panel.collections[0].get_array()[:, 0]]
        assert fills == [to_rgb(VERDICT_COLOURS[verdict]) for verdict in ("affected", "safe")]


def test_the_map_names_the_tail_where_its_rows_differ_in_that():
    upper = report_of("affected")
    lower = replace(upper, decision=upper.decision | {"tail": ["lower", 0.95]})
    (panel,) = type(comparison())({("a", "limit"): upper, ("b", "limit"): lower}).plot().axes
    assert [text.get_text().split()[-1] for text in panel.texts if "(" in text.get_text()] == ["(upper)", "(lower)"]


def test_verdict_colours_differ_in_greyscale():
    greys = [np.dot(to_rgb(colour), [0.299, 0.587, 0.114]) for colour in VERDICT_COLOURS.values()]
    assert np.diff(greys).max() < -0.15


def test_regret_is_drawn_against_each_distance_under_its_bound():
    kl, wasserstein = vb.plots.regret_against(comparison(), decision="0.95", metrics=["elbo_gap", "wasserstein1"]).axes
    distance = (TRUE.std() - FITTED.std()) * (2 / np.pi) ** 0.5
    assert points(kl)[0].ravel() == pytest.approx([-np.log(0.19) / 2, true_regret(0.95)], rel=0.06)
    assert points(wasserstein)[0].ravel() == pytest.approx([distance, true_regret(0.95)], rel=0.03)
    # The difference of two quantile losses has a Lipschitz constant of 1.
    bound = next(line for line in wasserstein.lines if line.get_marker() == "_")
    assert bound.get_ydata() == pytest.approx([distance], rel=0.03)


def test_regret_across_levels_is_in_percent_or_loss_units():
    regrets = np.array([true_regret(level) for level in (0.8, 0.95)])
    evpi = np.array([pinball(TRUE.ppf(level), level) for level in (0.8, 0.95)])
    for relative, expected in (("evpi", 100 * regrets / evpi), (None, regrets)):
        (panel,) = vb.plots.regret_across(comparison(), relative=relative).axes
        assert points(panel)[0][1] == pytest.approx(expected, rel=0.04)
        assert [label.get_text() for label in panel.get_xticklabels()] == ["0.8", "0.95"]


def test_settings_that_look_like_numbers_keep_their_names():
    names = ["007", "20240101", "20240102", "1.0000001", "1.0000002"]
    (panel,) = vb.plots.regret_across(dict.fromkeys(names, comparison()), decision="0.8").axes
    assert [label.get_text() for label in panel.get_xticklabels()] == names


def test_tails_draws_the_survival_function_and_the_gaps():
    curves, gaps = vb.plots.tails(comparison(), decision="0.95").axes
    for line, side in zip(curves.lines, (TRUE, FITTED), strict=False):
        assert line.get_ydata() == pytest.approx(side.sf(line.get_xdata()), rel=0.1)
    z, narrowing = stats.norm.ppf(0.95), TRUE.std() - FITTED.std()
    assert points(gaps)[0][0] == pytest.approx([0, narrowing * z, narrowing * stats.norm.pdf(z) / 0.05], abs=0.05)


def test_contours_hold_their_share_and_the_boundary_lies_at_the_cutoff():
    (panel,) = contours(decision=vb.Decision(vb.losses.Threshold(1.0), of="theta[0] + 2 * theta[1]")).axes
    _, reference, fit, boundary = panel.collections
    for drawn, cov in ((reference, [[1, 0.9], [0.9, 1]]), (fit, 0.19 * np.eye(2))):
        draws = np.random.default_rng(1).multivariate_normal([0, 0], cov, 4000)
        to_data = drawn.get_transform() - panel.transData
        inside = [path.contains_points(draws, to_data.frozen()).mean() for path in drawn.get_paths()]
        assert inside == pytest.approx([0.95, 0.5], abs=0.04)
    assert boundary.get_paths()[0].vertices @ [1, 2] == pytest.approx(1, abs=0.06)


def test_units_come_worst_first_with_their_own_regrets():
    report = report_of("units")
    (panel,) = vb.plots.units(report, most=4).axes
    worst = sorted(report.units, key=lambda unit: -unit.regret.value)[:4]
    assert points(panel)[0][0] == pytest.approx([unit.regret.value for unit in worst])
    assert [label.get_text() for label in panel.get_yticklabels()] == [fold(unit.label, 20, 1) for unit in worst]
    assert panel.get_title("left") == "The worst 4 of 20 units"


def test_the_budget_draws_each_source_and_marks_what_is_missing():
    regret, kl = vb.plots.error_budget(budget()).axes
    statistical = 0.05 * (TRUE.ppf(0.95) - 2)
    assert points(regret)[0][0] == pytest.approx([true_regret(0.95), 0, statistical], abs=0.01)
    assert points(kl)[0][0] == pytest.approx([-np.log(0.19) / 2, 0], abs=0.06)
    assert [text.get_text() for text in kl.texts] == ["not measured"]


def test_a_budget_of_zeros_or_unbounded_parts_can_be_drawn():
    parts = {"regret": {"family": vb.Estimate.exact(0)}, "kl": {"draws": vb.Estimate.exact(np.inf)}}
    figure = vb.plots.error_budget(type(budget())(**parts, tolerance=1))
    assert flaws(figure) == []
    assert "infinite" in [text.get_text() for text in figure.axes[1].texts]


def test_the_trace_is_the_fits_record():
    fit = gaussian_fits()["mean-field"]
    assert list(vb.plots.elbo_trace(fit).axes[0].lines[0].get_ydata()) == list(fit.convergence.trace)


@pytest.mark.parametrize(
    ("draw", "message"),
    [
        (lambda: vb.plots.overview(comparison()), "type Report"),
        (lambda: vb.plots.tails(comparison()), "choose it"),
        (lambda: vb.plots.tails(comparison(), decision="0.5"), "0.5"),
        (lambda: vb.plots.tails(report_of("no reference")), "no reference"),
        (lambda: vb.plots.units(report_of("safe")), "no judged units"),
        (lambda: vb.plots.regret_against(comparison(), decision="0.8", metrics=["kl"]), "kl"),
        (lambda: vb.plots.regret_across(comparison(), relative="sd"), "sd"),
        (lambda: vb.plots.contours(np.eye(50, 2), np.eye(50, 2), "theta", "theta[1]"), "vector"),
    ],
)
def test_bad_input_names_its_cause(draw, message):
    with pytest.raises(vb.InputError, match=message):
        draw()


def test_long_names_that_differ_at_the_end_stay_apart():
    assert fold(f"{LONG} A", 20, 1) != fold(f"{LONG} B", 20, 1)


@given(st.text("ab -_$\n\t", max_size=200), st.integers(8, 60), st.integers(1, 3))
def test_folded_text_fits_its_box(text, width, lines):
    folded = fold(text, width, lines).split("\n")
    assert len(folded) <= lines and max(map(len, folded)) <= width


@given(st.floats(-1e9, 1e9), st.floats(1e-3, 1e9))
def test_ticks_and_their_label_give_back_the_true_values(low, span):
    panel = Figure().subplots()
    panel.set_xlim(low, low + span)
    label_axis(panel.xaxis, "x")
    label = panel.get_xlabel().replace(",", "").split()
    origin = sum(sign * float(label[label.index(w) + 1]) for w, sign in (("minus", 1), ("plus", -1)) if w in label)
    unit = float(label[-1]) if "units" in label else 1
    read = [origin + unit * float(t.get_text().replace("\N{MINUS SIGN}", "-")) for t in panel.get_xticklabels()]
    assert read == pytest.approx(panel.get_xticks(), abs=span / 100, rel=0)
