"""Files and other libraries' objects, turned into draws, models and approximations, and back.

No optional library is imported until one of its objects is converted.
"""

from vbdecide.interop.adapters.jax.model import from_jax
from vbdecide.interop.adapters.numpyro.guides import from_numpyro_guide
from vbdecide.interop.adapters.numpyro.model import from_numpyro
from vbdecide.interop.adapters.scipy import normal
from vbdecide.interop.adapters.stan.bridgestan import from_bridgestan
from vbdecide.interop.adapters.stan.cmdstanpy import from_cmdstanpy
from vbdecide.interop.adapters.statsmodels.likelihood import from_statsmodels
from vbdecide.interop.export import to_arviz, write_csv
from vbdecide.interop.files.read import read
from vbdecide.interop.objects import as_approximation, as_draws, as_model, from_pymc

__all__ = [
    "as_approximation",
    "as_draws",
    "as_model",
    "from_bridgestan",
    "from_cmdstanpy",
    "from_jax",
    "from_numpyro",
    "from_numpyro_guide",
    "from_pymc",
    "from_statsmodels",
    "normal",
    "read",
    "to_arviz",
    "write_csv",
]
