from .amortised.encoder import AmortisationGap, Collapse, Encoder
from .amortised.own_encoder import Amortised
from .amortised.training import train_autoencoder, train_encoder
from .approximation import Approximation, Convergence, DensityApproximation, Method
from .cavi.method import CoordinateAscent
from .corrections.asymptotics import MeanFieldPrediction, predict_meanfield
from .corrections.bootstrap import BootstrapCalibrated, bootstrap_calibrated
from .corrections.generalised import Generalised, GibbsPosterior, PacBayesBound, pac_bayes_bound
from .corrections.importance import ParetoSmoothed, WeightedApproximation, evidence_bound, pareto_smoothed
from .corrections.loss_calibration import LossCalibrated
from .corrections.tilting import Tilt, WorstRisk, tilt, worst_risk
from .corrections.wasserstein_bounds import WassersteinBounds, wasserstein_bounds
from .user_defined import UserFit, unconstrained_fit
from .variational.families import BlockMeanField, Family, FullRank, GaussianMixture, LowRank, MeanField, StudentT
from .variational.gradients import Minibatch
from .variational.laplace import Laplace, Mode, find_mode
from .variational.linear_response import LinearResponse, linear_response, linear_response_covariance
from .variational.method import Variational
from .variational.objectives import Alpha, ForwardKL, ImportanceWeighted, Objective, ReverseKL
from .variational.refinement import refine

__all__ = [
    "Alpha",
    "AmortisationGap",
    "Amortised",
    "Approximation",
    "BlockMeanField",
    "BootstrapCalibrated",
    "Collapse",
    "Convergence",
    "CoordinateAscent",
    "DensityApproximation",
    "Encoder",
    "Family",
    "ForwardKL",
    "FullRank",
    "GaussianMixture",
    "Generalised",
    "GibbsPosterior",
    "ImportanceWeighted",
    "Laplace",
    "LinearResponse",
    "LossCalibrated",
    "LowRank",
    "MeanField",
    "MeanFieldPrediction",
    "Method",
    "Minibatch",
    "Mode",
    "Objective",
    "PacBayesBound",
    "ParetoSmoothed",
    "ReverseKL",
    "StudentT",
    "Tilt",
    "UserFit",
    "Variational",
    "WassersteinBounds",
    "WeightedApproximation",
    "WorstRisk",
    "bootstrap_calibrated",
    "evidence_bound",
    "find_mode",
    "linear_response",
    "linear_response_covariance",
    "pac_bayes_bound",
    "pareto_smoothed",
    "predict_meanfield",
    "refine",
    "tilt",
    "train_autoencoder",
    "train_encoder",
    "unconstrained_fit",
    "wasserstein_bounds",
    "worst_risk",
]
