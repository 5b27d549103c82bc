"""Moved to noise.py."""

from vbdecide.distributions.noise import uniforms

__all__ = ["uniforms"]
