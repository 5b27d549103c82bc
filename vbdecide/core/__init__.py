"""Draws, estimates, Monte Carlo error and simple densities."""
