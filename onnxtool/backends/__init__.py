"""Runtimes and compilers behind one interface."""
