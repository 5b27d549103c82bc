import os
import subprocess
import sys

import pytest

CODE = """
import os, sys, numpy as np, vbdecide as vb
x = np.random.default_rng(0).normal(size=500)
assert abs(vb.wasserstein(x, x + 2, rng=0).value - 2) < 1e-9
assert "jaxlib" not in sys.modules and "POT_BACKEND_DISABLE_JAX" not in os.environ
import jax.numpy as jnp, ot
assert abs(ot.emd2_1d(jnp.asarray(x), jnp.asarray(x + 2)) - 4) < 1e-3
assert abs(vb.wasserstein(x, x + 3, rng=0).value - 3) < 1e-9
"""


def test_pot_loads_without_jax_and_stays_whole_for_the_user():
    pytest.importorskip("jax")
    environment = {name: value for name, value in os.environ.items() if not name.startswith("POT_")}
    result = subprocess.run([sys.executable, "-c", CODE], env=environment, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
