"""Moved to sample_average.py."""

from vbdecide.approximators.variational.sample_average import optimise, posterior_basis

__all__ = ["optimise", "posterior_basis"]
