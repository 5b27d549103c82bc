"""The sets from which an action is chosen."""

from vbdecide.decisions.actions.base import ActionSet
from vbdecide.decisions.actions.box import Box
from vbdecide.decisions.actions.budget import Budget, Simplex
from vbdecide.decisions.actions.choices import Choices
from vbdecide.decisions.actions.interval import Integers, Interval
from vbdecide.decisions.actions.top_k import TopK

__all__ = ["ActionSet", "Box", "Budget", "Choices", "Integers", "Interval", "Simplex", "TopK"]
