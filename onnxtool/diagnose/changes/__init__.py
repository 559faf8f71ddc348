"""Pairing the nodes of two models, and listing and drawing what differs."""
