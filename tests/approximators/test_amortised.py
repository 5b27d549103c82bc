import numpy as np
import pytest

import vbdecide as vb
from vbdecide.approximators.amortised.training import _Autoencoder, train_autoencoder, train_encoder
from vbdecide.models.latent.networks import Network


@pytest.fixture(scope="module")
def digits():
    from sklearn.datasets import load_digits

    return load_digits().data


@pytest.fixture(scope="module")
def autoencoder(digits):
    return train_autoencoder(digits, 2, steps=1500, rng=0)


def kl(q, p):
    return (np.sum(p.whiten(p.mean + np.diag(q.sd)) ** 2) + np.sum(p.whiten(q.mean[None]) ** 2) - q.dim) / 2 + (
        p.log_det - q.log_det
    )


def test_ppca_has_scikit_learns_likelihood(digits):
    from sklearn.decomposition import PCA

    model = vb.models.ppca(digits, 5)
    ours = [model.posterior(row).exact_posterior().log_evidence for row in digits[:5]]
    np.testing.assert_allclose(ours, PCA(5).fit(digits).score_samples(digits[:5]), atol=0.02)


def test_training_gradients_match_differences():
    rng = np.random.default_rng(0)
    parts = _Autoencoder(Network.untrained(4, 3, 4, rng), Network.untrained(2, 3, 4, rng), np.zeros(1), True, True)
    for array in parts.arrays:
        array += rng.normal(0, 0.3, array.shape)
    batch = rng.normal(size=(5, 4)), rng.normal(size=(5, 2)), 1.0
    value, grads = parts.gradients(*batch)
    for array, grad in zip(parts.arrays, grads, strict=True):
        step = rng.normal(0, 1e-7, array.shape)
        array += step
        assert parts.gradients(*batch)[0] - value == pytest.approx(np.vdot(grad, step), rel=1e-3)
        array -= step


def test_gap_is_exact_for_a_linear_decoder_and_leaves_out_the_familys_error():
    rng = np.random.default_rng(0)
    loadings = rng.normal(size=(6, 1)) + 0.5 * rng.normal(size=(6, 3))
    data = rng.normal(size=(300, 3)) @ loadings.T + 0.5 * rng.normal(size=(300, 6))
    encoder = train_encoder(vb.models.linear_latent(loadings, 0.5), data, steps=60, rng=0)
    gap = encoder.gap(data[:6], rng=0)
    assert gap.converged.all()
    assert gap.standard_errors.max() < 1e-10
    for row, value in zip(data, gap.values, strict=False):
        q = encoder.approximation(row)
        exact = q.model.exact_posterior().density
        family = kl(encoder.refined(row, rng=0).density, exact)
        assert family == pytest.approx(np.log(np.diag(np.linalg.inv(exact.cov))).sum() / 2 + exact.log_det)
        assert value == pytest.approx(kl(q.density, exact) - family)


def test_training_closes_the_gap_on_unseen_digits(digits):
    model = vb.models.ppca(digits, 5)
    brief, full = (train_encoder(model, digits[:1500], steps=steps, rng=0) for steps in (20, 1500))
    assert full.gap(digits[1500:], rng=0).values.mean() < 0.02 < 1 < brief.gap(digits[1500:], rng=0).values.mean()
    assert not full.collapse(digits, rng=0).collapsed.any()
    evidence = np.mean([model.posterior(row).exact_posterior().log_evidence for row in digits[:1500]])
    assert full.trace[-1] == pytest.approx(evidence, abs=1)


def test_collapse_names_its_cause(digits):
    noisy = train_encoder(vb.models.ppca(digits, 6, noise_sd=9), digits, hidden=0, steps=800, rng=0)
    ignored = noisy.collapse(digits, rng=0)
    assert ignored.collapsed.tolist() == [False] * 4 + [True] * 2
    assert not ignored.encoder_at_fault.any()
    timid = train_encoder(vb.models.ppca(digits, 3), digits, hidden=0, steps=800, kl_weight=1e4, rng=0)
    assert "the encoder misses 3" in str(timid.collapse(digits, rng=0))


def test_nonlinear_gap_matches_quadrature(autoencoder, digits):
    gap = autoencoder.gap(digits[:40], rng=0)
    assert gap.converged.all()
    assert (gap.values > -3 * gap.standard_errors - 0.005).all()
    nodes, weights = np.polynomial.hermite_e.hermegauss(30)
    grid, weights = np.stack(np.meshgrid(nodes, nodes), -1).reshape(-1, 2), np.outer(weights, weights).ravel()

    def elbo(q):
        return weights @ q.model.logp(q.density.push(grid)) / weights.sum() + q.density.log_det

    truth = [elbo(autoencoder.refined(row, rng=0)) - elbo(autoencoder.approximation(row)) for row in digits[:40]]
    assert (np.abs(gap.values - truth) < 4 * gap.standard_errors + 0.02).all()


def test_a_nonlinear_decoder_beats_the_linear_one_and_claims_no_exact_posterior(autoencoder, digits):
    linear = vb.models.ppca(digits, 2)
    assert autoencoder.trace[-1] > 3 + np.mean([linear.posterior(x).exact_posterior().log_evidence for x in digits])
    posterior = autoencoder.approximation(digits[0]).model
    assert posterior.exact_posterior() is None
    z = np.array([[0.3, -0.2]])
    slopes = (posterior.logp(z + 1e-6 * np.eye(2)) - posterior.logp(z - 1e-6 * np.eye(2))) / 2e-6
    np.testing.assert_allclose(posterior.logp_and_grad(z)[1][0], slopes, rtol=1e-5)


def test_bad_input(autoencoder, digits):
    for call in (
        lambda: autoencoder.approximation(digits[:2]),
        lambda: autoencoder.gap(digits[:, :3]),
        lambda: train_autoencoder(digits * np.nan, 2),
        lambda: train_encoder(vb.models.eight_schools(), digits),
        lambda: vb.models.ppca(digits, 64),
    ):
        with pytest.raises(vb.InputError):
            call()
