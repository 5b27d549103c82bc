"""Exact, importance-sampled and NUTS posteriors to judge a fit against."""
