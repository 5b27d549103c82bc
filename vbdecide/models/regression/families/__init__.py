"""Response distributions of :func:`vbdecide.models.glm`, by name."""

from vbdecide.models.regression.families.base import ResponseFamily
from vbdecide.models.regression.families.continuous import LogNormalFamily, NormalFamily, StudentFamily
from vbdecide.models.regression.families.discrete import Binomial, NegativeBinomial, Poisson

FAMILIES: dict[str, ResponseFamily] = {
    "gaussian": NormalFamily(),
    "student_t": StudentFamily(),
    "bernoulli": Binomial(),
    "binomial": Binomial(),
    "poisson": Poisson(),
    "negative_binomial": NegativeBinomial(),
    "lognormal": LogNormalFamily(),
}
