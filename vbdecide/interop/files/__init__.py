"""Draws from files, a format to a module."""
