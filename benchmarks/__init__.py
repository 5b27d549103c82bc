"""Measurements of speed and calibration. Each module is a script with a ``main``."""
