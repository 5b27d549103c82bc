"""Distances between two joint distributions."""
