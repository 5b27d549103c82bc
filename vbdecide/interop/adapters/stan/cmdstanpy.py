"""A CmdStanPy model with its data."""

import os
import tempfile
from collections.abc import Collection
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path
from typing import Any, NoReturn

import numpy as np

from vbdecide.core.compute_budget import ComputeBudget, OutOfTime
from vbdecide.core.draws import Draws
from vbdecide.core.errors import FitError, InputError
from vbdecide.core.runtime import require
from vbdecide.interop.adapters.base import is_a
from vbdecide.interop.adapters.stan.bridgestan import from_bridgestan
from vbdecide.interop.draws import draws_from
from vbdecide.models.base import BaseModel

_CHAINS, _CHAINS_FROM_FIT = 4, 2


def from_cmdstanpy(model: Any, data: Any = None, *, derived: Collection[str] | None = None) -> BaseModel:
    """The posterior of a Stan program with its data. Nothing is downloaded.

    Where BridgeStan is set up, it gives the density and everything works. Otherwise CmdStan's own sampler
    gives the reference, which is enough to judge a fit.

    Parameters
    ----------
    model
        A ``cmdstanpy.CmdStanModel``, or the path of a ``.stan`` file, a CmdStan executable or a BridgeStan library.
    data
        A dict, or the path of a JSON file.
    derived
        As in :func:`from_bridgestan`. CmdStan's sampler keeps every variable.

    Returns
    -------
    BaseModel
        Its elements count from 1.
    """
    if isinstance(model, str | os.PathLike):
        if not Path(model).is_file():
            raise InputError(f"The model {model} was not found; give the path of a .stan file.")
        suffix = Path(model).suffix
        if suffix in (".so", ".dll", ".dylib") or (suffix == ".stan" and _has_bridgestan()):
            return from_bridgestan(model, data, derived=derived)
        cmdstanpy = require("cmdstanpy", "stan")
        try:
            model = cmdstanpy.CmdStanModel(**{"stan_file" if suffix == ".stan" else "exe_file": model})
        except (OSError, RuntimeError, ValueError) as error:
            raise InputError(f"CmdStanPy cannot load {model} ({_cause(error)}); check it and CMDSTAN.") from error
    elif not is_a(model, "cmdstanpy", "CmdStanModel"):
        raise InputError(f"A {type(model).__name__} is not a Stan model; pass a CmdStanModel or a .stan file.")
    # BridgeStan would not know the paths that CmdStanPy was given for included files.
    elif model.stan_file and _has_bridgestan() and "#include" not in Path(model.stan_file).read_text():
        return from_bridgestan(model.stan_file, data, derived=derived)
    return CmdStanPosterior(model, data)


def _has_bridgestan() -> bool:
    """Whether BridgeStan's package and sources are both here. Without the sources it would download them."""
    if find_spec("bridgestan") is None:
        return False
    folder = os.environ.get("BRIDGESTAN") or require("bridgestan.download", "stan").CURRENT_BRIDGESTAN
    return Path(folder, "Makefile").is_file()


class CmdStanPosterior(BaseModel):
    """A posterior that CmdStan can sample, but whose density cannot be called."""

    has_density, index_base = False, 1

    def __init__(self, model: Any, data: Any) -> None:
        self._model, self._data = model, data
        self.parameter_names = tuple(model.src_info().get("parameters", ()))
        try:
            # CmdStan's test of the gradient has a row for each coordinate. It logs what is wrong with the data.
            self.dim = len(model.diagnose(data=data, require_gradients_ok=False))
        except (OSError, RuntimeError, ValueError) as error:
            raise InputError(
                f"CmdStan cannot run {model.name} on these data, for the reason that CmdStanPy has logged; "
                "pass the model with all its data, as model=(model, data)."
            ) from error

    def __repr__(self) -> str:
        return f"CmdStanPosterior({self._model.name})"

    def sample_posterior(
        self, start: Draws | None, n_draws: int, rng: np.random.Generator, budget: ComputeBudget
    ) -> Draws:
        """Draws from Stan's NUTS. Half the chains start from the fit.

        The others start where Stan would start them, so that a mode which the fit missed shows as disagreement.
        """
        inits: list[dict[str, Any]] = [{} for _ in range(_CHAINS)]
        if start is not None:
            for at, row in enumerate(rng.choice(start.n_draws, _CHAINS_FROM_FIT, p=start.weights)):
                inits[at] = {name: start[name][row] for name in self.parameter_names or start if name in start}
        try:
            return self._run(inits, n_draws, rng, budget)
        except (RuntimeError, ValueError) as error:
            if start is None:
                raise FitError(f"CmdStan's sampler failed ({_cause(error)}); check the model and its data.") from error
        # Stan refuses a start that is off the support, as a simplex may be once a file has rounded it.
        return self.sample_posterior(None, n_draws, rng, budget)

    def _run(self, inits: list[dict[str, Any]], n_draws: int, rng: np.random.Generator, budget: ComputeBudget) -> Draws:
        with tempfile.TemporaryDirectory() as folder, require("cmdstanpy", "stan").disable_logging():
            try:
                run = self._model.sample(
                    data=self._data,
                    chains=_CHAINS,
                    inits=inits,
                    iter_sampling=-(-n_draws // _CHAINS),
                    seed=int(rng.integers(2**31)),
                    sig_figs=12,
                    output_dir=folder,
                    show_progress=False,
                    timeout=max(budget.left, 1e-3) if budget.is_timed else None,
                )
            except TimeoutError:
                raise OutOfTime from None
            draws = draws_from(run)
        return draws.replace(source=replace(draws.source, name="CmdStan's sampler", set_aside=()))

    def _needs_density(self, *_: Any, **__: Any) -> NoReturn:
        raise InputError(
            "This needs the Stan model's density, which CmdStan does not give; install BridgeStan and set BRIDGESTAN "
            "to its folder, or call vb.interop.from_bridgestan(stan_file, data), which downloads it."
        )

    logp = logp_and_grad = constrain = unconstrain = _needs_density


def _cause(error: Exception) -> str:
    return " ".join(str(error).split())[:300]
