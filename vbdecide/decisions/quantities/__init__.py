"""From draws to the quantity that a loss sees."""
