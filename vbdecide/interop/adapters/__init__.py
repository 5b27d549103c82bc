"""Other libraries' models and fits, a library at a time."""
