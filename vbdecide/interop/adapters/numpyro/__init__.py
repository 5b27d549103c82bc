"""NumPyro: its models and guides."""
