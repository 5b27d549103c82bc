"""Pairs of distributions whose distances are known, and ways to draw from them."""

import numpy as np
from scipy import signal, special, stats

from vbdecide.core.draws import Draws
from vbdecide.core.sample import Sample

DRAWS = 4000
SCHEMES = ("independent", "chains 0.5", "chains 0.9", "weighted", "copied")
GRID = np.linspace(-8, 8, 32_001)
GRID_WEIGHTS = stats.norm.pdf(GRID) / stats.norm.pdf(GRID).sum()


def _student(df):
    table = -np.sign(GRID) * special.stdtrit(df, special.ndtr(-np.abs(GRID)))
    return lambda z: np.interp(z, GRID, table)


def _standardised(function):
    mean = GRID_WEIGHTS @ function(GRID)
    sd = np.sqrt(GRID_WEIGHTS @ (function(GRID) - mean) ** 2)
    return lambda z: (function(z) - mean) / sd


# Increasing maps of a standard normal. Where they can, they keep mean 0 and sd 1, so only the shape differs.
SHAPES = {
    "normal": lambda z: z,
    "skewed": _standardised(lambda z: np.exp(0.6 * z)),
    "heavy": _standardised(_student(4)),
    "bimodal": _standardised(lambda z: 0.4 * z + np.tanh(6 * z)),
    "counts": lambda z: np.searchsorted(special.ndtri(stats.poisson.cdf(np.arange(25), 3)), z).astype(float),
    "cauchy": _student(1),
}
# The approximation's map and the reference's.
PAIRS = {
    "equal": (SHAPES["normal"], SHAPES["normal"]),
    "shifted 0.1": (lambda z: z + 0.1, SHAPES["normal"]),
    "narrow": (lambda z: 0.44 * z, SHAPES["normal"]),
    "spike": (lambda z: 0.02 * z + 0.5, SHAPES["normal"]),
    "skewed": (SHAPES["normal"], SHAPES["skewed"]),
    "lognormal": (lambda z: 1 + z, np.exp),
    "t3": (SHAPES["normal"], _standardised(_student(3))),
    "bimodal": (SHAPES["normal"], SHAPES["bimodal"]),
    "counts": (lambda z: SHAPES["counts"](0.7 * z), SHAPES["counts"]),
}


def draw(scheme, transform, k, rng, n=DRAWS):
    """A sample of ``transform`` of k standard normals, as a sampler of the named kind would give it."""
    z, structure = rng.standard_normal((n, k)), {}
    if scheme.startswith("chains"):
        rho, chains = float(scheme.split()[1]), z.reshape(4, -1, k)
        chains[:, 1:] *= np.sqrt(1 - rho**2)
        z, structure = signal.lfilter([1], [1, -rho], chains, axis=1).reshape(n, k), {"chains": 4}
    elif scheme != "independent":
        width, offset = 1 + 0.4 / np.sqrt(k), 0.6 / np.sqrt(k)
        log_weights = np.sum(z**2 - (width * z + offset) ** 2, axis=1) / 2
        z, structure = width * z + offset, {"log_weights": log_weights}
        if scheme == "copied":
            pool = n // 4
            z, structure = z[rng.choice(pool, n, p=special.softmax(log_weights[:pool]))], {}
    return Sample.of(transform(z), Draws(z, **structure))


def scalar(scheme, function, rng, n=DRAWS):
    """The same for one quantity."""
    return draw(scheme, lambda z: function(z[:, 0]), 1, rng, n)


def true_metrics(approx, reference, level=0.95):
    """Each metric of two increasing maps of a standard normal, by quadrature."""
    ours, theirs, weights = approx(GRID), reference(GRID), GRID_WEIGHTS
    means = weights @ ours, weights @ theirs
    edges = np.union1d(ours[::20], theirs[::20])
    cdfs = [np.append(0, np.cumsum(weights))[np.searchsorted(side, edges, "right")] for side in (ours, theirs)]
    ends = approx(special.ndtri(np.array([0.025, 0.975])))
    truth = {
        "wasserstein1": weights @ np.abs(ours - theirs),
        "wasserstein2": np.sqrt(weights @ (ours - theirs) ** 2),
        "total_variation": np.abs(np.diff(cdfs[0] - cdfs[1], prepend=0)).sum() / 2,
        "mean_error": means[0] - means[1],
        "sd_ratio": np.sqrt(weights @ (ours - means[0]) ** 2 / (weights @ (theirs - means[1]) ** 2)),
        "coverage": weights @ ((ends[0] <= theirs) & (theirs <= ends[1])),
    }
    for side, sign in (("upper", 1), ("lower", -1)):
        at, tail = sign * special.ndtri(level), sign * GRID > special.ndtri(level)
        truth[f"var_gap_{side}"] = reference(at) - approx(at)
        truth[f"cvar_gap_{side}"] = np.average((theirs - ours)[tail], weights=weights[tail])
        truth[f"exceedance_gap_{side}"] = weights @ (
            1.0 * (sign * theirs > sign * approx(at)) - (sign * ours > sign * approx(at))
        )
    return truth


def transport_map(name, k, rotated, rng):
    """The gradient of a convex function, and its root mean squared displacement, which is the true W2."""
    rotation = stats.ortho_group.rvs(k, random_state=rng) if rotated else np.eye(k)
    shape, _, extent = name.partition(", ")
    if shape == "radial t":
        radii = np.sqrt(stats.chi2.isf(chances := special.expit(np.linspace(25, -25, 2001)), k))
        stretched = np.sqrt(k * stats.f.isf(chances, k, 5) * 3 / 5)
        truth = np.sqrt(np.average((stretched - radii) ** 2, weights=chances * (1 - chances)))
        return lambda z: z * (np.interp(r := np.linalg.norm(z, axis=1), radii, stretched) / r)[:, None], truth
    scales = np.geomspace(0.5, 2, k) if shape == "normal" or extent == "stretched" else np.ones(k)
    changed = 1 if extent == "one" else k

    def transform(z):
        turned = z @ rotation
        turned[:, :changed] = SHAPES[shape](turned[:, :changed])
        return turned * scales @ rotation.T

    moves = scales[:changed, None] * SHAPES[shape](GRID) - GRID
    return transform, np.sqrt(np.sum(moves**2 @ GRID_WEIGHTS))


MAPS = (
    "normal",
    *(f"{shape}, {extent}" for shape in ("skewed", "heavy", "bimodal") for extent in ("all", "one", "stretched")),
    "radial t",
)
