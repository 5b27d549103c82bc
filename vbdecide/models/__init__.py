"""Models: the user's own, and built-in ones."""

from vbdecide.models import priors
from vbdecide.models.hierarchy import eight_schools, normal_hierarchy
from vbdecide.models.latent.decoder import LatentModel, linear_latent, ppca
from vbdecide.models.mixtures.clustering import bayesian_mixture
from vbdecide.models.mixtures.gaussians import gaussian, gaussian_mixture
from vbdecide.models.regression.conjugate import linear_regression
from vbdecide.models.regression.glm import glm

__all__ = [
    "LatentModel",
    "bayesian_mixture",
    "eight_schools",
    "gaussian",
    "gaussian_mixture",
    "glm",
    "linear_latent",
    "linear_regression",
    "normal_hierarchy",
    "ppca",
    "priors",
]
