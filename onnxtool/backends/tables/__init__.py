"""Backends that predict from a list of ops, which a vendor published or which was measured."""
