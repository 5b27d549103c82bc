"""PyMC: its models, and the fits of PyMC and pymc-extras."""
