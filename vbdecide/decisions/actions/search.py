"""Moved to ``top_k``."""

from vbdecide.decisions.actions.top_k import TopK

all_sets = TopK.subsets
