"""Distances, tail gaps, regret and its bounds."""
