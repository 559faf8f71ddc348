"""The inputs of a run: the user's, and made-up ones for the rest."""
