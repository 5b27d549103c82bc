"""References from Markov chains."""
