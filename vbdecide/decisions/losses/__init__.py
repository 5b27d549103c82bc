"""The registry of losses."""

from vbdecide.decisions.losses.allocate import ChooseBest, Portfolio, TopK
from vbdecide.decisions.losses.base import Function, Loss
from vbdecide.decisions.losses.classify import CostMatrix, Threshold
from vbdecide.decisions.losses.interval import IntervalScore
from vbdecide.decisions.losses.point import Absolute, Huber, Linex, Newsvendor, Quantile, Squared
from vbdecide.decisions.losses.registry import catalogue, get, register

register("squared", Squared)
register("absolute", Absolute)
register("quantile", Quantile)
register("newsvendor", Newsvendor)
register("linex", Linex)
register("huber", Huber)
register("threshold", Threshold)
register("cost_matrix", CostMatrix)
register("interval_score", IntervalScore)
register("choose_best", ChooseBest)
register("top_k", TopK)
register("portfolio", Portfolio)

__all__ = [
    "Absolute",
    "ChooseBest",
    "CostMatrix",
    "Function",
    "Huber",
    "IntervalScore",
    "Linex",
    "Loss",
    "Newsvendor",
    "Portfolio",
    "Quantile",
    "Squared",
    "Threshold",
    "TopK",
    "catalogue",
    "get",
    "register",
]
