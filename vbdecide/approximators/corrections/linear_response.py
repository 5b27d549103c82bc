"""Moved to variational/linear_response.py."""

from vbdecide.approximators.variational.linear_response import (
    LinearResponse,
    linear_response,
    linear_response_covariance,
)

__all__ = ["LinearResponse", "linear_response", "linear_response_covariance"]
