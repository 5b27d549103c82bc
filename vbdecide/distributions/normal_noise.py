"""Moved to noise.py."""

from vbdecide.distributions.noise import matched_normals

__all__ = ["matched_normals"]
