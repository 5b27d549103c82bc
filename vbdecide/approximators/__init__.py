"""Families, objectives, the optimiser and corrections. Names load on first use."""

from importlib import import_module
from typing import Any

_NAMES = {
    "amortised": ("AmortisationGap", "Collapse", "Encoder"),
    "amortised_training": ("train_autoencoder", "train_encoder"),
    "approximation": ("Approximation", "Convergence", "DensityApproximation", "Method"),
    "asymptotics": ("MeanFieldPrediction", "predict_meanfield"),
    "bootstrap": ("BootstrapCalibrated", "bootstrap_calibrated"),
    "calibration": ("LossCalibrated",),
    "families": ("BlockMeanField", "Family", "FullRank", "GaussianMixture", "LowRank", "MeanField", "StudentT"),
    "fit": ("CoordinateAscent",),
    "generalised": ("Generalised", "GibbsPosterior", "PacBayesBound", "pac_bayes_bound"),
    "gradients": ("Minibatch",),
    "mode": ("Mode", "find_mode"),
    "objectives": ("Alpha", "ForwardKL", "ImportanceWeighted", "Objective", "ReverseKL"),
    "refinement": ("refine",),
    "response": ("LinearResponse", "linear_response", "linear_response_covariance"),
    "tilting": ("Tilt", "WorstRisk", "tilt", "worst_risk"),
    "variational": ("Laplace", "Variational"),
    "weighting": ("ParetoSmoothed", "WeightedApproximation", "evidence_bound", "pareto_smoothed"),
}
_HOMES = {name: module for module, names in _NAMES.items() for name in names}

__all__ = sorted(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
