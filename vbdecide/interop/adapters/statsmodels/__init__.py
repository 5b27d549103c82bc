"""statsmodels: its likelihoods, mixed models and results."""
