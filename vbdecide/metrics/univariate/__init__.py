"""Distances and tail gaps between two distributions of one quantity."""
