"""Runs fixed-point code: in the clear, or among three parties."""
