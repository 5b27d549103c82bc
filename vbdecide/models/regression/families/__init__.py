"""Response distributions of :func:`vbdecide.models.glm`, by name."""

from vbdecide.models.regression.families.base import ResponseFamily
from vbdecide.models.regression.families.continuous import LogNormal, Normal, Student
from vbdecide.models.regression.families.discrete import Binomial, NegativeBinomial, Poisson

FAMILIES: dict[str, ResponseFamily] = {
    "gaussian": Normal(),
    "student_t": Student(),
    "bernoulli": Binomial(),
    "binomial": Binomial(),
    "poisson": Poisson(),
    "negative_binomial": NegativeBinomial(),
    "lognormal": LogNormal(),
}
