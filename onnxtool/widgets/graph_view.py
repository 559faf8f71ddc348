"""The picture of a model: pan, zoom, fold, search and select."""

from __future__ import annotations

import base64
import copy
import html
import threading
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import traitlets

from onnxtool.core import cleanup, progress
from onnxtool.core.display import html_card
from onnxtool.core.errors import InputError
from onnxtool.core.files import PathLike
from onnxtool.draw import layout, saving, svg
from onnxtool.draw.cards import clip
from onnxtool.draw.folding import MAX_BOXES
from onnxtool.draw.frontend import bundle
from onnxtool.draw.overlay import Combine, Overlay
from onnxtool.draw.picture import Picture
from onnxtool.draw.search import Search
from onnxtool.draw.view import PROBLEM_BOXES, View
from onnxtool.graph.index import Node
from onnxtool.model import Model, load
from onnxtool.widgets.panel import Panel, with_fallback

LISTED_MATCHES = 50
MAX_DOWNLOAD = 200e6
HEAD_START = 2.0  # seconds that background work leaves the processor to the first picture, at most


class GraphView(Panel):
    """`selected` is a node's id: setting it opens the way to the node. `search` highlights its matches.

    With `neighborhood` above 0, only the nodes within that many steps of the selected one are drawn.
    """

    _esm = bundle("graph_widget.js")
    _css = bundle("graph.css")

    _NOTICES = ("seen", "click")

    selected = traitlets.CInt(None, allow_none=True).tag(sync=True)
    search = traitlets.Unicode().tag(sync=True)
    neighborhood = traitlets.Int(0, min=0, max=20).tag(sync=True)
    inferred = traitlets.Bool(False, read_only=True)  # whether the edges have their inferred shapes yet
    _picture = traitlets.Dict().tag(sync=True)
    _found = traitlets.Dict().tag(sync=True)
    _beside = traitlets.Int(None, allow_none=True).tag(sync=True)

    def __init__(self, model: Any = None, **traits: Any) -> None:
        layout.warm_up()
        self._lock = threading.RLock()
        self._model: Model | None = None
        self._view: View | None = None
        self._drawn: Picture | None = None
        self._search: Search | None = None
        self._matches: list[Node] = []
        self._search_error = ""
        self._shown = 0  # how many models were shown: the browser starts afresh with each
        self._inference: threading.Thread | None = None
        self._seen = threading.Event()
        state = {name: traits.pop(name) for name in ("selected", "search", "neighborhood") if name in traits}
        super().__init__(**traits)
        if model is not None:
            self.show(model)
        for name, value in state.items():
            setattr(self, name, value)

    @property
    def model(self) -> Model | None:
        return self._model

    @property
    def view(self) -> View:
        if self._view is None:
            raise InputError("There is no model yet. Call `show(model)` first.")
        return self._view

    @property
    def matches(self) -> list[int]:
        """The ids of the nodes that `search` finds."""
        return [node.id for node in self._matches]

    def show(self, model: Any) -> None:
        """Draw another model, with nothing selected, searched for, marked or coloured."""
        model = load(model)
        view = View(model.graph, on_screen=True)
        self.selected = self._beside = None
        self.neighborhood, self.search, self._error = 0, "", ""
        with self._lock:  # and no `hold_sync`, which loses updates when two threads use it
            self._model, self._view, self._drawn, self._search = model, view, None, None
            self._shown += 1
            self._draw()
        self.set_trait("inferred", False)
        self._inference = threading.Thread(
            target=self._infer, args=[view], name="onnxtool-shapes", daemon=True
        )
        self._inference.start()

    def mark(self, problems: Any) -> None:
        """Paint problems red: those of a result, of its table or of a list. None removes the marks."""
        with self._changing():
            self.view.mark(problems)

    def color(self, values: Any, *, title: str = "", combine: Combine = "max") -> None:
        """Colour by a Series of numbers or categories, indexed by node id or name. None goes back to ops.

        A closed group shows the "max" or the "sum" of its numbers.
        """
        with self._changing():
            self.view.overlay = None if values is None else Overlay(self.view.graph, values, title, combine)

    def unfold(self, boxes: int = MAX_BOXES) -> None:
        """Open groups, level after level, until the picture has this many boxes."""
        with self._changing(fit=True):
            self.view.folding.unfold(boxes)

    def fold(self) -> None:
        """Go back to the first picture."""
        with self._changing(fit=True):
            self.view.folding.reset()

    def reveal(self, nodes: Iterable[int]) -> None:
        """Open the way to these nodes, or to the first ones if the picture would grow too large."""
        with self._changing():
            found = self.view.graph.nodes
            self.view.folding.reveal_some((found[number] for number in nodes), PROBLEM_BOXES)

    def cut(self) -> Model:
        """The neighbourhood, the search's matches or else the selected node, as a model of its own."""
        view = self.view
        nodes = view.folding.neighbors(view.around, view.steps) if view.around else self._matches
        nodes = nodes or list(filter(None, [view.selected]))
        if not nodes:
            raise InputError(
                "Nothing is selected. Click on a node, search for some, or show a neighbourhood."
            )
        ids = {node.id for top in nodes for node in (top, *view.folding.tree.guests.get(top, ()))}
        return Model(view.graph).cut(nodes=sorted(ids))

    def save(self, path: PathLike) -> Path:
        """Write the picture as it is now to an `.svg`, `.png`, `.dot` or `.html` file."""
        with self._lock:
            return saving.save(self.view, path, self._model.title if self._model else "")

    def wait(self, timeout: float | None = None) -> None:
        """Wait for the shapes, which are inferred in the background."""
        self._on_seen()
        if self._inference:
            self._inference.join(timeout)

    def _on_seen(self) -> None:
        """The first picture is on the page, or someone waits for what comes after it."""
        self._seen.set()

    def _give_way(self) -> None:
        self._seen.wait(HEAD_START)
        self._on_seen()

    def _infer(self, view: View) -> None:
        self._give_way()
        with self._showing_errors():
            types = view.graph.types
            with self._lock:
                if view is not self._view:
                    return
                view.types = types
                self._draw()
            self.set_trait("inferred", True)

    @contextmanager
    def _changing(self, **hints: Any) -> Iterator[None]:
        with self._lock:
            yield
            self._error = ""
            self._draw(**hints)

    def _draw(self, **hints: Any) -> None:
        """`hints` tell the browser where to look: `anchor`, a key that stays put, `reveal` or `fit`."""
        # With a watcher of its own, the layout is neither logged nor cancelled along with a job.
        with self._showing_errors(), progress.watching(progress.Watcher()):
            picture = self.view.picture()
            text = svg.render(picture, standalone=False)
            self._drawn = picture
            drawn = {"svg": str(text), "legend": picture.legend, "shown": self._shown, **hints}
            self._picture = drawn | {"serial": self._picture.get("serial", 0) + 1}  # hints may repeat
            self._highlight()

    def _highlight(self) -> None:
        boxes = self._drawn.scene.box_of if self._drawn else {}
        listed = self._matches[:LISTED_MATCHES]
        selected = self._view and self._view.selected
        self._found = {
            "query": self.search,
            "error": self._search_error,
            "total": len(self._matches),
            "place": self._matches.index(selected) + 1 if selected and selected in self._matches else None,
            "boxes": Counter(boxes[node].key for node in self._matches if node in boxes),
            "list": [
                {"node": node.id, "op": clip(node.op, 40), "name": clip(node.label, 200)} for node in listed
            ],
            "holder": boxes[selected].key if selected and selected in boxes else None,
        }

    def _find(self) -> None:
        self._matches, self._search_error = [], ""
        if self._view and self.search.strip():
            self._search = self._search or Search(self._view.graph)
            try:
                self._matches = self._search.find(self.search)
            except InputError as error:
                self._search_error = str(error)

    def checked_id(self, number: int | None) -> int | None:
        return None if number is None else Model(self.view.graph)._node(number).id

    @traitlets.validate("selected")
    def _check_selected(self, proposal: dict[str, Any]) -> int | None:
        return self.checked_id(proposal["value"])

    @traitlets.observe("selected", "neighborhood")
    def _follow(self, change: dict[str, Any]) -> None:
        with self._lock:
            if (view := self._view) is None:
                return
            before = (view.around, view.steps)
            node = view.selected = None if self.selected is None else view.graph.nodes[self.selected]
            view.around = (node or view.around) if self.neighborhood else None
            view.steps = self.neighborhood
            box = self._drawn.scene.box_of.get(node) if self._drawn and node else None
            moved = before != (view.around, view.steps) and (view.around or before[0])
            if not moved and (node is None or (box and box.node is node)):
                self._highlight()
                return
            if node:
                view.folding.reveal(node)
            self._draw(reveal=True, fit=bool(view.around) and change["name"] == "neighborhood")

    @traitlets.observe("search")
    def _search_again(self, _change: object) -> None:
        with self._lock:
            self._find()
            self._highlight()

    def _on_step(self, by: int, query: str) -> None:
        self.search = query
        if ids := self.matches:
            place = ids.index(self.selected) + by if self.selected in ids else min(by, 0)
            self.selected = ids[place % len(ids)]

    def _look_at(self, node: int | None) -> None:
        """Point to a node without selecting it."""
        self._beside = node
        if node is not None:
            self._on_reveal()

    def _on_reveal(self) -> None:
        if (number := self._beside if self.selected is None else self.selected) is not None:
            with self._changing(reveal=True):
                node = self.view.graph.nodes[number]
                self.view.folding.reveal(node)
                self.view.around = self.view.around and node

    def _on_toggle(self, key: str, opened: bool, shown: int) -> None:
        if shown == self._shown:  # else the click was on a picture that has been replaced
            with self._changing(anchor=key):
                folding = self.view.folding
                (folding.open if opened else folding.close)(folding.tree.groups[key])

    def _on_click(self, node: int) -> None:
        """For whoever listens with `on_msg`: the trait cannot tell a click from a change made in Python."""

    def _on_download(self, suffix: str) -> None:
        def make() -> None:
            with self._showing_errors(), cleanup.scratch() as folder:
                file = folder / f"file{suffix}"
                if suffix == ".onnx":
                    piece = self.cut()
                    if piece.weights["bytes"].sum() > MAX_DOWNLOAD:
                        raise InputError("The selection is too large to download. Use `.cut().save(path)`.")
                    piece.save(file)
                else:
                    self.save(file)
                name = self.view.graph.name + "-cut" * (suffix == ".onnx") + suffix
                self.send({"name": name}, [file.read_bytes()])

        threading.Thread(target=make, name="onnxtool-download", daemon=True).start()

    def _on_unfold(self) -> None:
        self.unfold()

    def _on_fold(self) -> None:
        self.fold()

    def still_html(self) -> str:
        """The picture as HTML. As an image it survives the sanitizers that drop inline SVG."""
        with self._lock:
            if (picture := copy.copy(self._drawn)) is None:
                return ""
            picture.caption = ()  # the card around it says that
            data = base64.b64encode(svg.render(picture).encode()).decode()
        return f'<img alt="The graph" style="max-width:100%" src="data:image/svg+xml;base64,{data}">'

    def _repr_mimebundle_(self, **_: Any) -> Any:
        title = self._model.title if self._model else "No model"
        said = (f"<div>{html.escape(text)}</div>" for text, _ in (self._view.caption() if self._view else ()))
        card = html_card(title, *said, self.still_html())
        return with_fallback(self, f"<GraphView {clip(title, 200)}>", card)
