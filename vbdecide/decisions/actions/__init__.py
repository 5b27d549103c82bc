"""The sets from which an action is chosen."""

from vbdecide.decisions.actions.sets import ActionSet, Box, Choices, Integers, Interval, Simplex, TopK

__all__ = ["ActionSet", "Box", "Choices", "Integers", "Interval", "Simplex", "TopK"]
