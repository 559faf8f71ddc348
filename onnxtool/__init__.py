"""Which nodes of a model fail on a backend, why, and what makes the model work."""

from typing import Any

import lazy_loader

from onnxtool.core import collector, wiring

# The public names are listed in __init__.pyi. Each is imported on first use, which keeps the
# command and the worker process quick to start.
_imported, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)


def __getattr__(name: str) -> Any:
    with collector.paused():
        return _imported(name)


def _view_of(result: Any, **options: Any) -> Any:
    from onnxtool.widgets.views import view_of

    return view_of(result, **options)


def _converter_backend(name: str) -> Any:
    from onnxtool.converters.catalog import find

    return find(name)


wiring.view_of, wiring.converter_backend = _view_of, _converter_backend
