"""Families, objectives, the optimiser and corrections."""
