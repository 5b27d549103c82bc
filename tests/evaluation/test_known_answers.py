import re

import numpy as np
import pytest
from scipy import integrate, stats

import vbdecide as vb
from tests.samples import evenly, pinball_risk

L = vb.losses


@pytest.fixture(scope="module")
def fit():
    return vb.fit(vb.models.gaussian([0, 0], [[1, 0.9], [0.9, 1]]), "meanfield", rng=0)


@pytest.mark.parametrize(
    ("of", "fitted", "true", "driver"),
    [
        ("theta[0]", 0.19, 1, "scale"),
        ("theta[0] + theta[1]", 0.38, 3.8, "scale"),
        ("theta[0] - theta[1]", 0.38, 0.2, None),
    ],
)
def test_bivariate_gaussian(fit, of, fitted, true, driver):
    report = vb.evaluate(fit, vb.Decision(L.Quantile(0.95), of), rng=0)
    q, p, z = np.sqrt(fitted), np.sqrt(true), stats.norm.ppf(0.95)
    evpi = pinball_risk(z * p, 0.95, p)
    regret = pinball_risk(z * q, 0.95, p) - evpi
    assert (report.action, report.best_action, report.evpi.value) == pytest.approx((z * q, z * p, evpi), rel=0.005)
    assert report.regret.value == pytest.approx(regret, rel=0.02)
    assert report.regret.low < regret < report.regret.high
    assert report.promised_risk.value == pytest.approx(pinball_risk(z * q, 0.95, q), rel=0.005)
    variation = integrate.quad(lambda x: abs(stats.norm.pdf(x, 0, q) - stats.norm.pdf(x, 0, p)), 0, 20)[0]
    expected = {
        "wasserstein1": abs(p - q) * np.sqrt(2 / np.pi),
        "wasserstein2": abs(p - q),
        "total_variation": variation,
        "tail_gap": (p - q) * stats.norm.pdf(z) / 0.05,
        "coverage": 2 * stats.norm.cdf(1.96 * q / p) - 1,
    }
    assert {name: report.metrics[name].value for name in expected} == pytest.approx(expected, rel=0.02)
    joint = {"kl_reverse": -0.5 * np.log(0.19), "joint_total_variation": 0.51488, "joint_wasserstein2": 0.95008}
    assert {name: report.metrics[name].value for name in joint} == pytest.approx(joint, rel=0.06)
    assert (report.verdict, report.driver) == ("affected", driver)
    assert sum(report.attribution.values()) == pytest.approx(report.regret.value)


def test_attribution_of_the_sum_and_of_the_cancelling_contrast(fit):
    total = vb.evaluate(fit, vb.Decision(L.Quantile(0.95), "theta[0] + theta[1]"), rng=0)
    assert total.cause.kind == "dependence"
    assert total.attribution["scale"] == pytest.approx(0.75 * total.regret.value, rel=0.03)
    contrast = vb.evaluate(fit, vb.Decision(L.Quantile(0.95), "theta[0] - theta[1]"), rng=0)
    assert contrast.attribution["dependence"] > 2 * contrast.regret.value < -contrast.attribution["scale"]
    assert contrast.repairs["scale"] == pytest.approx(11 * contrast.regret.value, rel=0.1)
    assert contrast.cause.cancels


@pytest.mark.parametrize("loss", [L.Squared(), L.Absolute()], ids=repr)
def test_estimates_are_safe_although_the_distributions_differ(fit, loss):
    report = vb.evaluate(fit, vb.Decision(loss, "theta[0] + theta[1]"), rng=0)
    assert (report.verdict, report.driver, report.metrics["wasserstein1"].status) == ("safe", None, "affected")
    assert report.regret.value < 1e-4


@pytest.mark.parametrize(
    ("level", "action", "best", "regret", "evpi"),
    [(0.9, 1.28155, 0.94555, 0.008108, 0.168056), (0.995, 2.57583, 3.37225, 0.001836, 0.025728)],
)
def test_student_t_error_is_all_shape(level, action, best, regret, evpi):
    truth = evenly(stats.t(3, scale=3**-0.5), 200_000)
    report = vb.evaluate(evenly(stats.norm()), vb.Decision(L.Quantile(level)), truth, rng=0)
    found = (report.action, report.best_action, report.regret.value, report.evpi.value)
    assert found == pytest.approx((action, best, regret, evpi), rel=0.01)
    assert report.driver == "shape"


def test_every_published_row_for_the_stan_fits(shared):
    pattern = r"^\| (\w+)/(\S+) \| `(.+)` \| (\S+) \| (\S+) \| (\S+) \| (\S+) \| (\S+)% \|"
    rows = re.findall(pattern, (shared / "fits/README.md").read_text(), re.MULTILINE)
    assert len(rows) == 20
    for folder, file, of, *numbers in rows:
        level, action, best, regret, share = map(float, numbers)
        reference = vb.read(sorted((shared / "fits" / folder).glob("sample_[1-4].csv")))
        report = vb.evaluate(shared / "fits" / folder / file, vb.Decision(L.Quantile(level), of), reference, rng=0)
        # The table interpolates between draws; the action here is the draw that minimises the loss.
        assert (report.action, report.best_action) == pytest.approx((action, best), rel=0.005)
        assert report.regret.value == pytest.approx(regret, rel=0.03, abs=5e-4 * report.evpi.value)
        assert 100 * report.share_of_evpi == pytest.approx(share, rel=0.03, abs=0.1)
        assert report.verdict != ("safe" if share > 5 else "affected")
