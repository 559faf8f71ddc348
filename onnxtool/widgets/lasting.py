"""Keeps something to see in a notebook whose kernel has gone.

Jupyter never falls back to a widget's HTML: with no kernel it shows an error. So the HTML is an output of
its own, which a style hides for as long as the widget is live.
"""

from __future__ import annotations

import threading
from collections.abc import Iterator
from typing import Any

import ipywidgets
from IPython.display import DisplayHandle, display

REFRESH_SECONDS = 0.5

# The animation holds the still back while a new widget loads.
_STYLE = """<style>
body:has({live}) :is({still}, .jp-OutputArea-child:has({still})),
.jp-OutputArea-child:not(:has({live})):has(+ .jp-OutputArea-child {still}),
{dead} {{ display: none !important }}
{still} {{ animation: ot-held-back 2s }}
@keyframes ot-held-back {{ from, to {{ height: 0; overflow: hidden }} }}
</style>"""
_HINT = "<p><i>A still view. Run the cell again to use the widget.</i></p>"


class Lasting(ipywidgets.DOMWidget):
    """For a widget whose MIME bundle has HTML. The still follows its jobs, pictures and tables."""

    _stills: tuple[DisplayHandle, ...] = ()
    _html = ""
    _due: threading.Timer | None = None

    def _ipython_display_(self) -> None:
        bundle = self._repr_mimebundle_()
        bundle = dict(bundle[0] if isinstance(bundle, tuple) else bundle)
        if (html := bundle.pop("text/html", None)) is None:
            display(bundle, raw=True)
            return
        self.add_class(f"ot-live-{self.model_id}")
        display(bundle, raw=True)
        self._stills += (display(self._still(html), raw=True, display_id=True),)
        for part in _parts(self):
            part.observe(self._refresh_soon, ["state", "_picture", "_data", "_page"])

    def _still(self, html: str) -> dict[str, str]:
        self._html = html
        widget, still = f".ot-live-{self.model_id}", f"ot-still-{self.model_id}"
        gone = ".jupyter-widgets-disconnected"
        style = _STYLE.format(live=f"{widget}:not({gone})", dead=widget + gone, still=f".{still}")
        return {"text/html": f'{style}<div class="ot-still {still}">{_HINT}{html}</div>', "text/plain": ""}

    def _refresh_soon(self, _change: object) -> None:
        if self._due is None:
            self._due = threading.Timer(REFRESH_SECONDS, self._refresh_stills)
            self._due.daemon = True
            self._due.start()

    def _refresh_stills(self) -> None:
        self._due = None
        if self.comm and (html := self._repr_mimebundle_()["text/html"]) != self._html:
            for handle in self._stills:
                handle.update(self._still(html), raw=True)


def _parts(widget: Any) -> Iterator[Any]:
    yield widget
    for child in getattr(widget, "children", ()):
        yield from _parts(child)
