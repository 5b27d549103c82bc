from . import approximators, interop, models, plots
from .approximators.approximation import Approximation
from .core.draws import Draws
from .core.errors import ConvergenceWarning, FitError, InputError, VbdecideError
from .core.estimate import Estimate
from .decisions import actions, losses, risks
from .decisions.chance import ChanceConstraint
from .decisions.decision import Decision
from .evaluation.api import fit, reference, total_variation, wasserstein
from .evaluation.check import Check, check
from .evaluation.compare import Comparison, compare
from .evaluation.error_budget import error_budget
from .evaluation.evaluate import evaluate
from .evaluation.recommend import recommend
from .evaluation.report.report import Report
from .evaluation.studies.study import study
from .evaluation.studies.suite import benchmark, benchmark_suite
from .interop.files.read import read
from .models.constraints import interval, ordered, positive, real, simplex
from .models.model import Model
from .references.reference import Reference

__all__ = [
    "Approximation",
    "ChanceConstraint",
    "Check",
    "Comparison",
    "ConvergenceWarning",
    "Decision",
    "Draws",
    "Estimate",
    "FitError",
    "InputError",
    "Model",
    "Reference",
    "Report",
    "VbdecideError",
    "actions",
    "approximators",
    "benchmark",
    "benchmark_suite",
    "check",
    "compare",
    "error_budget",
    "evaluate",
    "fit",
    "interop",
    "interval",
    "losses",
    "models",
    "ordered",
    "plots",
    "positive",
    "read",
    "real",
    "recommend",
    "reference",
    "risks",
    "simplex",
    "study",
    "total_variation",
    "wasserstein",
]
__version__: str
