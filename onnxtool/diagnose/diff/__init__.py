"""Pairing the nodes of two models, and listing what changed."""
