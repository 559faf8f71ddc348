"""The two things that lower parts need from higher ones. The package's `__init__` plugs them in."""

from collections.abc import Callable
from typing import Any

view_of: Callable[..., Any]  # the widget that shows a result
converter_backend: Callable[[str], Any]  # the backend that a converter's name stands for, or None
