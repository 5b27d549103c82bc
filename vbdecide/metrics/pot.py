"""POT, without the seconds that it spends importing every array library that it finds."""

import os
import sys
from functools import cache
from importlib import import_module
from importlib.util import find_spec
from typing import Any

_BACKENDS = {"torch": "PYTORCH", "jax": "JAX", "cupy": "CUPY", "tensorflow": "TENSORFLOW"}


@cache
def load_pot() -> Any:
    """POT for NumPy arrays. If backends were left out, the user's own ``import ot`` still gets a whole one."""
    # ArviZ leaves a lazy JAX among the modules, which find_spec would load.
    found = [name for library, name in _BACKENDS.items() if library in sys.modules or find_spec(library)]
    switches = {f"POT_BACKEND_DISABLE_{name}" for name in found} - os.environ.keys()
    if "ot" in sys.modules or not switches:
        return import_module("ot")
    os.environ.update(dict.fromkeys(switches, "1"))
    try:
        return import_module("ot")
    finally:
        for switch in switches:
            del os.environ[switch]
        for module in [name for name in sys.modules if name.partition(".")[0] == "ot"]:
            del sys.modules[module]
