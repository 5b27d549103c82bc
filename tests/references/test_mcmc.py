from dataclasses import replace

import numpy as np
import pytest
from scipy import signal, special, stats

import vbdecide as vb
from tests.references import traps
from vbdecide.core.compute_budget import ComputeBudget
from vbdecide.core.sample import Sample
from vbdecide.distributions.densities import Gaussian
from vbdecide.numerics.guarded import GuardedDensity
from vbdecide.numerics.sparse_hessian import Basis
from vbdecide.references.diagnostics import Diagnostics
from vbdecide.references.failures import FewDraws
from vbdecide.references.mcmc import hmc, sampler
from vbdecide.references.mcmc.transport import Affine, Rescaling, TailStretch, Transported
from vbdecide.references.mcmc.warp import Warped


def mcmc(model, size=1000, seed=0):
    return vb.reference(model, "mcmc", effective_size=size, rng=seed)


def arbitrary_transport(model, rng):
    def affine(fixed=None):
        matrix = np.eye(model.dim) + 0.2 * rng.normal(size=(model.dim,) * 2)
        if fixed is not None:
            matrix[fixed] = matrix[:, fixed] = np.eye(model.dim)[fixed]
        return Affine(0.3 * rng.normal(size=model.dim), Basis(matrix, np.linalg.inv(matrix)))

    def rescaling(scale, power):
        others = np.arange(model.dim) != scale
        terms, trend = (0.1 * rng.normal(size=(rows, model.dim)) * others for rows in (4, 2))
        return Rescaling(
            scale, power, 1.0, affine(scale), rng.random(model.dim) * others, terms, trend, TailStretch(power / 4, 0.7)
        )

    target = GuardedDensity(model, ComputeBudget(), undefined=np.nan)
    return Transported(target, affine(), (rescaling(0, -1.0), rescaling(2, 2.0)))


def derivatives(function, u):
    return np.array([(function(u + step) - function(u - step))[0] / 2e-6 for step in 1e-6 * np.eye(u.shape[1])])


def test_a_transport_inverts_and_has_the_right_jacobian_and_gradient():
    rng = np.random.default_rng(0)
    transport, u = arbitrary_transport(traps.funnel(4).model, rng), rng.normal(size=(2, 4))
    x, log_jacobian, _ = transport.forward(u)
    assert transport.inverse(x) == pytest.approx(u)
    volumes = [np.linalg.slogdet(derivatives(lambda v: transport.forward(v)[0], row[None]))[1] for row in u]
    assert np.diff(log_jacobian) == pytest.approx(np.diff(volumes), abs=1e-5)
    parts = (Gaussian(np.ones(4), np.full(4, 0.7)), Gaussian(-np.ones(4), np.tril(np.full((4, 4), 0.6))))
    for target in transport, Warped(transport, parts, np.array([0.3, 0.7])):
        assert target.logp_and_grad(u[:1])[1][0] == pytest.approx(derivatives(target.logp, u[:1]), rel=1e-4)


@pytest.mark.parametrize("step", [0.3, 0.78])
def test_the_kernel_leaves_exact_draws_exact(step):
    """In the neck most first trajectories fail, so this rests on the balance of the delayed rejection."""
    rng, trap = np.random.default_rng(0), traps.funnel(3, 2.0)
    transport = Transported(trap.model, Affine.identity(3))
    start = points = transport.points(trap.draw(20_000, rng))
    for _ in range(8):
        move = hmc.transition(transport, points, np.full(20_000, step), 3, rng)
        points = move.points
    retried = (move.points.x != start.x).any(axis=1) & (start.x[:, 0] < -4)
    assert retried.sum() > 50
    v, rest = points.x[:, 0], points.x[:, 1]
    assert stats.kstest(v / 2, "norm").pvalue > 0.01
    assert stats.kstest(rest * np.exp(-v / 2), "norm").pvalue > 0.01
    assert np.mean(v < -3) == pytest.approx(special.ndtr(-1.5), abs=0.004)


def normal_means(groups, centred, seed=0):
    """Gives the model, and the exact distribution function of the effects' log sd."""
    rng = np.random.default_rng(seed)
    errors = rng.uniform(0.7, 2, groups)
    y = rng.normal(1, np.hypot(0.8, errors))

    def effects(p):
        return p["e"] if centred else p["mu"][:, None] + p["tau"][:, None] * p["e"]

    def density(p):
        mu, tau, e = p["mu"][:, None], p["tau"][:, None], p["e"]
        prior = -0.5 * ((e - mu) / tau) ** 2 - np.log(tau) if centred else -0.5 * e**2
        return np.sum(prior - 0.5 * ((y - effects(p)) / errors) ** 2, axis=1) - p["mu"] ** 2 / 50 - p["tau"] ** 2 / 2

    def grad(p):
        mu, tau, e = p["mu"][:, None], p["tau"][:, None], p["e"]
        pull, shrink = (y - effects(p)) / errors**2, (e - mu) / tau**2
        parts = (shrink, shrink**2 * tau - 1 / tau, pull - shrink) if centred else (pull, pull * e, pull * tau - e)
        return {"mu": parts[0].sum(axis=1) - p["mu"] / 25, "tau": parts[1].sum(axis=1) - p["tau"], "e": parts[2]}

    grid = np.linspace(-10, 2, 1500)
    weights = 1 / (errors**2 + np.exp(2 * grid)[:, None])
    precision = weights.sum(axis=1) + 1 / 25
    log = np.log(weights).sum(axis=1) - np.log(precision) - weights @ y**2 + (weights @ y) ** 2 / precision
    cdf = np.cumsum(special.softmax(log / 2 - np.exp(2 * grid) / 2 + grid))
    params = {"mu": vb.real(), "tau": vb.positive(), "e": vb.real(groups)}
    return vb.Model(density, params, grad=grad, vectorized=True), lambda tau: np.interp(np.log(tau), grid + 0.004, cdf)


@pytest.mark.parametrize("centred", [True, False])
@pytest.mark.parametrize("groups", [12, 100, 600])
def test_a_hierarchy_is_sampled_exactly_and_cheaply_in_either_form(groups, centred):
    model, cdf = normal_means(groups, centred)
    reference = mcmc(model)
    assert reference.diagnostics.failures == ()
    levels, size = np.array([0.02, 0.1, 0.5, 0.9, 0.98]), reference.diagnostics.effective_size
    below = 1.0 * (cdf(reference.draws["tau"])[:, None] < levels)
    # A chain visits a long tail in a few long spells, so each level has its own Monte Carlo error.
    errors = Sample.of(below, reference.draws).standard_error(below)
    assert np.abs((below.mean(axis=0) - levels) / errors).max() < 3.5
    assert np.all(errors < 3 * np.sqrt(levels * (1 - levels) / size))
    assert reference.density_calls < 40 * size


def test_a_long_time_series_needs_no_dense_matrix():
    n, rng = 2000, np.random.default_rng(0)
    y = signal.lfilter([0.1], [1, -1], rng.normal(size=n)) + rng.normal(size=n)

    def grad(p):
        steps = np.diff(p["x"], prepend=0, axis=1) / 0.01
        return {"x": y - p["x"] + np.diff(steps, append=0, axis=1)}

    def density(p):
        return -0.5 * np.sum((y - p["x"]) ** 2 + np.diff(p["x"], prepend=0, axis=1) ** 2 / 0.01, axis=1)

    reference = mcmc(vb.Model(density, {"x": vb.real(n)}, grad=grad, vectorized=True), 400)
    assert reference.diagnostics.failures == ()
    # Far from its ends, the smoother's variance is 1 / sqrt(1 + 4 / 0.01).
    assert reference.draws["x"][:, 100:-100].var(axis=0).mean() == pytest.approx(401**-0.5, rel=0.03)


@pytest.mark.parametrize("weight", [0.5, 0.95])
def test_chains_weigh_modes_that_are_not_gaussian(weight):
    def density(p):
        x = p["x"]
        gumbels = [np.sum(-(x - c) / s - np.exp(-(x - c) / s) - np.log(s), axis=1) for c, s in ((0, 1), (40, 2))]
        return np.logaddexp(gumbels[0] + np.log(weight), gumbels[1] + np.log1p(-weight))

    reference = mcmc(vb.Model(density, {"x": vb.real(4)}, vectorized=True))
    assert reference.diagnostics.failures == ()
    assert np.mean(reference.draws["x"][:, 0] < 20) == pytest.approx(
        weight, abs=3.5 * np.sqrt(weight * (1 - weight) / 1000)
    )


def truncated(outside):
    def density(p):
        return np.where(p["x"][:, 0] > 1, outside, -0.5 * np.sum(p["x"] ** 2, axis=1))

    return density


@pytest.mark.parametrize("dim", [1, 4, 40])
@pytest.mark.parametrize(
    ("outside", "verdict"), [(-np.inf, "safe"), (np.nan, "undetermined"), (np.inf, "undetermined")]
)
def test_only_minus_infinity_states_a_support(dim, outside, verdict):
    z = np.random.default_rng(0).normal(size=(20_000, dim))
    model = vb.Model(truncated(outside), {"x": vb.real(dim)}, grad=lambda p: {"x": -p["x"]}, vectorized=True)
    decision = vb.Decision(vb.losses.Quantile(0.9), of="x[0]")
    report = vb.evaluate({"x": z[z[:, 0] < 1]}, decision, model=model, rng=0)
    assert report.verdict == verdict
    assert verdict == "safe" or "NaN" in report.reason


def test_chains_resume_and_leave_the_old_reference_as_it_was():
    first = mcmc(normal_means(30, centred=False)[0], 300)
    more = first.extend(1200, rng=1)
    length = first.draws.chain_lengths[0]
    assert np.array_equal(more.draws["tau"][:length], first.draws["tau"][:length])
    assert np.array_equal(more.draws["tau"], first.extend(1200, rng=1).draws["tau"])
    assert more.diagnostics.effective_size > 1000
    assert more.density_calls - first.density_calls < 8 * (more.draws.n_draws - first.draws.n_draws)


def test_the_reported_calls_are_the_users_own():
    calls = []
    model = vb.Model(
        lambda p: calls.append(1) or np.sum(p["x"] - np.exp(p["x"])),
        {"x": vb.real(6)},
        grad=lambda p: {"x": 1 - np.exp(p["x"])},
    )
    fit = vb.fit(model, rng=0)
    calls.clear()
    report = vb.evaluate(fit, vb.Decision(vb.losses.Quantile(0.05), of="x[0]"), rng=0)
    assert 0.8 * len(calls) < report.reference["density_calls"] <= len(calls)


@pytest.mark.parametrize("shift", [5, 60])
def test_a_fit_far_from_the_posterior_does_not_hold_the_chains_back(shift):
    model, cdf = normal_means(40, centred=False)
    rng = np.random.default_rng(0)
    fit = {"mu": rng.normal(shift, 0.01, 2000), "tau": rng.uniform(5, 5.1, 2000), "e": rng.normal(2, 0.01, (2000, 40))}
    report = vb.evaluate(fit, vb.Decision(vb.losses.Quantile(0.5), of="tau"), model=model, rng=0)
    assert report.verdict == "affected"
    assert cdf(report.best_action) == pytest.approx(0.5, abs=0.12)


@pytest.mark.parametrize("dim", [5, 40])
@pytest.mark.parametrize("weight", [1e-12, 0.5])
def test_chains_that_start_in_a_minor_mode_do_not_stay_there(dim, weight):
    def terms(p):
        return np.array(
            [np.sum(-2.5 * np.log1p((p["x"] - c) ** 2 / 4), axis=1) + w for c, w in ((0, np.log(weight)), (30, 0))]
        )

    def grad(p):
        pulls = np.array([-5 * (p["x"] - c) / (4 + (p["x"] - c) ** 2) for c in (0, 30)])
        return {"x": np.einsum("kn,knd->nd", special.softmax(terms(p), axis=0), pulls)}

    model = vb.Model(lambda p: np.logaddexp(*terms(p)), {"x": vb.real(dim)}, grad=grad, vectorized=True)
    fit = {"x": np.random.default_rng(0).standard_t(4, (4000, dim))}
    report = vb.evaluate(fit, vb.Decision(vb.losses.Quantile(0.5), of="x[0]"), model=model, rng=0)
    assert (report.verdict, report.reference["method"]) == ("affected", "mcmc")
    assert report.best_action > 25


def test_an_exception_beside_the_mass_reaches_the_user():
    def density(p):
        if p["x"][0] > 1.5:
            raise ValueError("my solver failed")
        return -0.5 * p["x"] @ p["x"]

    with pytest.raises(ValueError, match="my solver failed"):
        vb.evaluate(
            {"x": np.random.default_rng(0).normal(0, 0.2, (1000, 20))},
            vb.Decision(vb.losses.Squared(), of="x[0]"),
            "mcmc",
            model=vb.Model(density, {"x": vb.real(20)}, grad=lambda p: {"x": -p["x"]}),
            rng=0,
        )


def test_a_tall_narrow_mode_is_not_taken_for_a_neck():
    model = traps.mixture([0.5, 0.5], [np.zeros(40), np.full(40, 10)], [1, 0.4]).model
    fit = vb.fit(model, "laplace")
    report = vb.evaluate(fit, vb.Decision(vb.losses.Quantile(0.9), of="x[0]"), "mcmc", rng=0)
    assert report.verdict == "affected"
    assert report.best_action == pytest.approx(10 + 0.4 * special.ndtri(0.8), abs=0.15)


def beside_a_hierarchy(groups, centred, logp_of_x):
    """An independent ``x``, whose log density and slope are ``logp_of_x``, in a model with a funnel."""
    inner = normal_means(groups, centred)[0]
    return vb.Model(
        lambda p: inner.log_density(p) + logp_of_x(p["x"])[0],
        {**inner.params, "x": vb.real()},
        grad=lambda p: inner.grad(p) | {"x": logp_of_x(p["x"])[1]},
        vectorized=True,
    )


def normal_mixture(weights, means, sds):
    def both(x):
        terms = np.log(weights) + stats.norm.logpdf(x[:, None], means, sds)
        slopes = special.softmax(terms, axis=1) * (means - x[:, None]) / np.square(sds)
        return special.logsumexp(terms, axis=1), slopes.sum(axis=1)

    return both


@pytest.mark.parametrize(("groups", "centred"), [(8, True), (60, True), (60, False)])
def test_a_second_mode_is_found_beside_a_funnel(groups, centred):
    model = beside_a_hierarchy(groups, centred, normal_mixture([0.3, 0.7], [0, 12], [1, 1]))
    reference = mcmc(model, 400)
    assert reference.diagnostics.failures == ()
    assert np.mean(reference.draws["x"] > 6) == pytest.approx(0.7, abs=0.08)


def test_a_slab_along_one_axis_is_reached():
    reference = mcmc(beside_a_hierarchy(15, False, normal_mixture([0.8, 0.2], [0, 0], [1, 30])), 400)
    assert reference.diagnostics.failures == ()
    assert np.mean(np.abs(reference.draws["x"]) > 5) == pytest.approx(0.4 * special.ndtr(-1 / 6), abs=0.06)


@pytest.mark.parametrize("effects", [8, 30])
def test_a_scale_with_two_modes_is_weighed(effects):
    prior = normal_mixture([0.5, 0.5], [0, 4], [0.4, 0.4])

    def density(p):
        return prior(p["v"])[0] - np.sum(p["e"] ** 2, axis=1) * np.exp(-2 * p["v"]) / 2 - effects * p["v"]

    def grad(p):
        pull = p["e"] * np.exp(-2 * p["v"])[:, None]
        return {"v": prior(p["v"])[1] + np.vecdot(pull, p["e"]) - effects, "e": -pull}

    reference = mcmc(vb.Model(density, {"v": vb.real(), "e": vb.real(effects)}, grad=grad, vectorized=True), 400)
    assert reference.diagnostics.failures == ()
    assert np.mean(reference.draws["v"] > 2) == pytest.approx(0.5, abs=0.07)


def test_chains_that_stay_slow_give_up(monkeypatch):
    checked = sampler.checked_run

    def slow(*arguments, **options):
        run = checked(*arguments, **options)
        return replace(run, diagnostics=Diagnostics((FewDraws(run.draws.n_draws, 20, 160),), 20))

    monkeypatch.setattr(sampler, "checked_run", slow)
    reference = mcmc(normal_means(5, centred=False)[0], 160)
    assert reference.diagnostics.failures
    assert reference.sampler.spent < 8000
