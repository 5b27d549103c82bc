"""Fits that optimise an objective over a parametric family."""
