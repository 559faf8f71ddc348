"""Which nodes of a model fail on a backend, why, and what makes the model work."""

import lazy_loader

# The public names are listed in __init__.pyi. Each is imported on first use, which keeps the
# command and the worker process quick to start.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
