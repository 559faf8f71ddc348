"""Rewriting a model until a backend accepts it."""
