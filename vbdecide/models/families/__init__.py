"""Response distributions of :func:`vbdecide.models.glm`, by name."""

from vbdecide.models.families.base import Family
from vbdecide.models.families.continuous import LogNormal, Normal, Student
from vbdecide.models.families.discrete import Binomial, NegativeBinomial, Poisson

FAMILIES: dict[str, Family] = {
    "gaussian": Normal(),
    "student_t": Student(),
    "bernoulli": Binomial(),
    "binomial": Binomial(),
    "poisson": Poisson(),
    "negative_binomial": NegativeBinomial(),
    "lognormal": LogNormal(),
}
