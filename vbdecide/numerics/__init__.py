"""Optimisation, modes, curvature, finite differences and quadrature, for any log density."""
