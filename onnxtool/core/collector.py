"""A pause for Python's cycle collector."""

import contextlib
import gc
from collections.abc import Iterator


@contextlib.contextmanager
def paused() -> Iterator[None]:
    """For building many objects that all stay: the collector would scan them again and again in vain.

    On 100,000 nodes that is a third of the time, and it grows faster than the model.
    """
    running = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if running:
            gc.enable()
