"""From an approximation and a decision to a verdict."""
