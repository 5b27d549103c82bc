"""What an approximate posterior costs the decision you make with it.

Public names load on first use, so importing the package stays cheap.
"""

from importlib import import_module
from typing import Any

__version__ = "0.1.0"

_MODULES = {
    "actions": "decisions.actions",
    "approximators": "approximators",
    "interop": "interop",
    "losses": "decisions.losses",
    "models": "models",
    "plots": "plots",
    "risks": "decisions.risks",
}
_NAMES = {
    "core.errors": ("ConvergenceWarning", "FitError", "InputError", "VbdecideError"),
    "core.estimate": ("Estimate",),
    "core.draws": ("Draws",),
    "models.model": ("Model",),
    "models.constraints": ("interval", "ordered", "positive", "real", "simplex"),
    "decisions.decision": ("Decision",),
    "decisions.chance": ("ChanceConstraint",),
    "approximators.approximation": ("Approximation",),
    "references.reference": ("Reference",),
    "interop.files": ("read",),
    "evaluation.entry": ("fit", "reference", "total_variation", "wasserstein"),
    "evaluation.evaluate": ("evaluate",),
    "evaluation.report": ("Report",),
    "evaluation.compare": ("Comparison", "compare"),
    "evaluation.recommend": ("recommend",),
    "evaluation.budget": ("error_budget",),
    "evaluation.study": ("study",),
}
_HOMES = {name: module for module, names in _NAMES.items() for name in names}

__all__ = sorted([*_MODULES, *_HOMES])


def __getattr__(name: str) -> Any:
    if name in _MODULES:
        return import_module(f"{__name__}.{_MODULES[name]}")
    if name in _HOMES:
        return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
