"""References from importance sampling."""
