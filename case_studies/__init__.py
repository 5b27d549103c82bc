"""Worked examples. Each module's ``main`` prints what it finds and returns its figures by name."""

STUDIES = ("biopsy", "clinic", "nile", "schools", "longley", "two_modes", "digits", "sample_size")
