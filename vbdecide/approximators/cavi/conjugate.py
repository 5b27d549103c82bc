"""Moved to method.py."""

from vbdecide.approximators.cavi.method import coordinate_ascent

__all__ = ["coordinate_ascent"]
