"""Moved to core.sample."""

from vbdecide.core.sample import Sample

skewed_estimate = Sample.estimate
