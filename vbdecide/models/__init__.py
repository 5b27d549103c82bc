"""Models: the user's own, and built-in ones."""
