"""Moved to ``choices``."""

from vbdecide.decisions.actions.choices import as_actions

__all__ = ["as_actions"]
