from .amortised.encoder import AmortisationGap, Collapse, Encoder
from .amortised.training import train_autoencoder, train_encoder
from .approximation import Approximation, Convergence, DensityApproximation, Method
from .corrections.asymptotics import MeanFieldPrediction, predict_meanfield
from .corrections.bootstrap import BootstrapCalibrated, bootstrap_calibrated
from .corrections.generalised import Generalised, GibbsPosterior, PacBayesBound, pac_bayes_bound
from .corrections.importance import ParetoSmoothed, WeightedApproximation, evidence_bound, pareto_smoothed
from .corrections.loss_calibration import LossCalibrated
from .corrections.tilting import Tilt, WorstRisk, tilt, worst_risk
from .fit import CoordinateAscent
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
    "Variational",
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
    "worst_risk",
]
