"""What every panel shares: a way to ask Python for something, and errors that show in the widget."""

from __future__ import annotations

import traceback
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import anywidget
import traitlets
from ipywidgets import DOMWidget, Dropdown

from onnxtool.core.errors import OnnxToolError
from onnxtool.widgets.lasting import Lasting


def error_text(error: BaseException) -> str:
    """Our own errors say it all; any other comes with its traceback, after the first line."""
    if isinstance(error, OnnxToolError):
        return str(error)
    return f"{type(error).__name__}: {error}\n{''.join(traceback.format_exception(error))}"


def with_fallback(widget: DOMWidget, text: str, html: str) -> dict[str, Any]:
    """A widget's MIME bundle, with what to show where widgets do not render."""
    view = {"version_major": 2, "version_minor": 0, "model_id": widget.model_id}
    return {"application/vnd.jupyter.widget-view+json": view, "text/plain": text, "text/html": html}


def close_all(widget: DOMWidget | None) -> None:
    """Close a widget and those inside it, which ipywidgets would keep alive."""
    for child in getattr(widget, "children", ()):
        close_all(child)
    if widget is not None:
        widget.close()


def choose_quietly(menu: Dropdown, options: list[Any], value: Any, observer: Callable[..., None]) -> None:
    """New options move a dropdown to the first of them, which `observer` must not take for a choice."""
    menu.unobserve(observer, "value")
    menu.options = options
    menu.value = value
    menu.observe(observer, "value")


class Panel(Lasting, anywidget.AnyWidget):
    """The browser's `model.send({action: "x", ...})` calls the method `_on_x(...)`.

    An error is shown until the user next does something in the panel.
    """

    _NOTICES: tuple[str, ...] = ()  # actions that the browser sends along, and that the user did not ask for

    _error = traitlets.Unicode().tag(sync=True)
    _comm_id = traitlets.Unicode().tag(sync=True)  # for `keepListening` in dom.js

    def __init__(self, **traits: Any) -> None:
        if wrong := [name for name in traits if not self.has_trait(name)]:
            raise TypeError(f"{type(self).__name__} got an unexpected keyword argument {wrong[0]!r}")
        comm_id = uuid.uuid4().hex
        super().__init__(model_id=comm_id, _comm_id=comm_id, **traits)
        self.on_msg(self._receive)

    @contextmanager
    def _showing_errors(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            self._error = error_text(error)

    def set_state(self, sync_data: dict[str, Any]) -> None:
        # Observers run in here when the browser sets a trait. Jupyter would hide their errors in its log.
        self._error = ""
        with self._showing_errors():
            super().set_state(sync_data)

    def _receive(self, _widget: Panel, content: dict[str, Any], buffers: list[memoryview]) -> None:
        arguments = {key: value for key, value in content.items() if key != "action"}
        if content["action"] not in self._NOTICES:
            self._error = ""
        with self._showing_errors():
            getattr(self, f"_on_{content['action']}")(*buffers or (), **arguments)

    def _on_again(self) -> None:
        """A click on what is selected already: observers hear of it, with `old` equal to `new`."""
        self._notify_trait("selected", self.selected, self.selected)
