"""Bambi: its models, and their predictions."""
