"""Amortised inference with an encoder."""
