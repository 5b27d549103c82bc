"""The search for the best vector of amounts, with a loss that is known only by its values."""
