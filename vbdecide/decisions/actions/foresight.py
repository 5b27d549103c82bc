"""Moved to ``DecisionProblem``."""

from vbdecide.decisions.problem import DecisionProblem

informed_action, least_losses = DecisionProblem.informed_action, DecisionProblem.least_losses
