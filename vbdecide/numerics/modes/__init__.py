"""The one search for the modes of a density."""
