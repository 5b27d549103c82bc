"""Losses, actions, risks and the decisions made of them."""
