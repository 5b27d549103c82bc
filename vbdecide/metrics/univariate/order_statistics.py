"""Moved to core.tails."""

from vbdecide.core.tails import RULE_OF_THREE
from vbdecide.core.tails import sort_samples as rank

__all__ = ["RULE_OF_THREE", "rank"]
