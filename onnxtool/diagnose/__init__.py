"""Finding what is wrong: check, compare, reduce and diff."""
