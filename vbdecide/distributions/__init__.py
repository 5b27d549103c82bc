"""Probability distributions on flat real vectors, and the noise that they draw from."""
