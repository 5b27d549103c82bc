"""Models: the user's own, and built-in ones."""

from vbdecide.models import priors
from vbdecide.models.gaussians import gaussian, gaussian_mixture
from vbdecide.models.hierarchy import eight_schools, normal_hierarchy

__all__ = ["eight_schools", "gaussian", "gaussian_mixture", "normal_hierarchy", "priors"]
