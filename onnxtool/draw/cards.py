"""The words on each box, and the room that they take."""

from __future__ import annotations

import functools
import math
import re
import textwrap
import unicodedata
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from onnx import TensorProto, TypeProto

from onnxtool.core.display import count, printable
from onnxtool.core.problems import Problem
from onnxtool.core.sharing import without_paths
from onnxtool.draw import names
from onnxtool.draw.groups import Group, Tree
from onnxtool.draw.scene import Box
from onnxtool.graph.index import Node, Value
from onnxtool.graph.text import tensor_text
from onnxtool.graph.types import dtype_of, is_tensor, shape_of, shape_text, type_of, type_text

Types = Mapping[Value, TypeProto]
Marks = Mapping[Node, Sequence[Problem]]
Caption = Sequence[tuple[str, str]]  # texts with their colours

TITLE_SIZE, SMALL_SIZE = 12.5, 10.5
PAD, HEAD, LINE, GROUP_HEIGHT, PILL_HEIGHT = 10, 26, 15, 50, 22
GROUP_WIDTH = 144  # at least
MAX_ROWS = 6
REASON_WIDTH = 44
_MADE_UP = re.compile(r"(?<![^×])[^×]*_dim_\d[^×]*")  # PyTorch's name for an open size: `Addoutput_dim_1`


@dataclass(slots=True)
class Card:
    title: str
    note: str = ""
    tip: str = ""
    rows: list[tuple[str, str]] = field(default_factory=list)
    reasons: list[str] = field(default_factory=list)
    width: float = 0
    height: float = 0


def text_width(text: str, size: float, *, bold: bool = False) -> float:
    """About what Helvetica takes. Measuring would need fonts, which a server may lack."""
    return sum(map(_advance, text)) * size * (1.08 if bold else 1)


@functools.cache
def _advance(letter: str) -> float:
    if letter in "mwMW@%…" or unicodedata.east_asian_width(letter) in "WF":
        return 0.95
    return 0.3 if letter in "fijlrtI.,:;!|'/\\ ()[]" else 0.7 if letter.isupper() else 0.57


def clip(text: str, limit: int) -> str:
    """Printable, and cut in the middle: both ends of a name tell something."""
    text = printable(text if len(text) <= 2 * limit else text[:limit] + text[-limit:])
    text = re.sub("[\ufffe\uffff]", "\ufffd", text)  # XML forbids these two
    return text if len(text) <= limit else f"{text[: limit // 3]}…{text[limit // 3 + 1 - limit :]}"


def _label(text: str, limit: int) -> str:
    """Pictures get passed on, so none shows an absolute path."""
    return clip(without_paths(text), limit)


class Writer:
    def __init__(self, tree: Tree, types: Types, marks: Marks) -> None:
        self.tree, self.types, self.marks = tree, types, marks
        # `sequence_length` becomes `sequence`, unless another symbol starts with the same word.
        dims = {dim for value in tree.graph.inputs for dim in shape_of(value.declared) or ()}
        stems = {dim: dim.split("_")[0] for dim in dims if isinstance(dim, str)}
        once = {stem for stem in stems.values() if len(stem) > 2 and list(stems.values()).count(stem) == 1}
        self._short = {dim: stem for dim, stem in stems.items() if stem in once and len(dim) > 8}

    def type_label(self, type_: TypeProto | None) -> str:
        """For instance `int64[batch×8]`. Before two sizes or more, float32 goes without saying."""
        if type_ is None or not is_tensor(type_):
            return "" if type_ is None else _label(type_text(type_), 36)
        shape = _MADE_UP.sub("?", shape_text(shape_of(type_)))
        shape = re.sub(r"\w+", lambda word: self._short.get(word[0], word[0]), shape)
        if "×" in shape and dtype_of(type_) in (TensorProto.FLOAT, TensorProto.UNDEFINED):
            return _label(shape, 40)
        sizes = "" if shape in ("", "scalar") else f"[{shape}]"
        return _label(type_text(type_, shape=False) + (sizes or f" {shape}".rstrip()), 40)

    def tip(self, values: Sequence[Value]) -> str:
        lines = [
            f"{_label(value.name, 200)}: {_label(type_text(self.types.get(value)), 200)}"
            for value in values[:12]
        ]
        return "\n".join(lines + [f"and {len(values) - 12:,} more"] * (len(values) > 12))

    def card(self, box: Box) -> Card:
        if box.group:
            return self._group(box, box.group)
        if box.kind == "node" and box.node:
            return self._node(box.node, box.frame)
        first = box.values[0]
        name = first.name
        if box.kind in ("from", "to"):
            name = f"{box.kind} {_short_name(box.node) if box.node else name}"
        card = Card(_label(name, 32), f"+{len(box.values) - 1}" * (len(box.values) > 1), self.tip(box.values))
        if box.kind == "input" and first.is_missing:
            card.note = "undefined"
        card.width = text_width(f"{card.title} {card.note}", SMALL_SIZE + 1) + 2 * PAD + 4
        card.height = PILL_HEIGHT
        return card

    def frame_title(self, group: Group) -> str:
        return _label(self.tree.label(group), 40)

    def _group(self, box: Box, group: Group) -> Card:
        inside = len(box.members)
        if group.owner:  # a function counts here even while it is drawn under another call
            inside = sum(len(self.tree.members(body)) for body in group.groups)
        path = "/".join(self.tree.label(outer) for outer in list(group.chain())[-2::-1])
        card = Card(self.frame_title(group), count(inside, "node"), _label(path, 200))
        if group.owner:
            card.reasons = self._reasons(group.owner)
        lines = [text_width(card.title, TITLE_SIZE, bold=True) + 14, text_width(card.note, SMALL_SIZE) + 14]
        lines += [text_width(line, SMALL_SIZE) for line in card.reasons]
        card.width = max(GROUP_WIDTH, max(lines) + 2 * PAD)
        card.height = GROUP_HEIGHT + LINE * len(card.reasons)
        return card

    def _node(self, node: Node, frame: Group | None) -> Card:
        card = Card(_label(node.op, 36) or "?", _label(_hint(node, frame), 22), _label(node.label, 200))
        for place, value in enumerate(node.inputs):
            if value and self.tree.stored(value):
                card.rows.append(
                    (self.tree.graph.input_role(node, place) or f"#{place}", self._stored(value))
                )
                if len(card.rows) > MAX_ROWS:
                    card.rows[-2:] = [("…", count(len(node.inputs), "input"))]
                    break
        if node.is_constant and node.writes:
            card.rows.append(("value", self._stored(node.writes[0])))
        card.reasons = self._reasons(node)
        head = text_width(card.title, TITLE_SIZE, bold=True) + text_width(
            f"  {card.note}".rstrip(), SMALL_SIZE
        )
        lines = [f"{name}    {text}" for name, text in card.rows] + card.reasons
        card.width = max([36, head, *(text_width(line, SMALL_SIZE) for line in lines)]) + 2 * PAD
        card.height = HEAD + LINE * len(lines) + 6 * (bool(card.rows) + bool(card.reasons))
        return card

    def _stored(self, value: Value) -> str:
        tensor = value.constant
        if tensor is None:
            maker = value.producer.op if value.producer else ""
            return "ƒ " + (self.type_label(self.types.get(value)) or maker)
        if math.prod(tensor.dims) <= 8:
            numbers = tensor_text(self.tree.graph, tensor).partition("] ")[2].replace(str(2**63 - 1), "max")
            if numbers and len(numbers := without_paths(numbers)) <= 26:
                return f"= {printable(numbers)}"
        return self.type_label(type_of(tensor))

    def _reasons(self, node: Node) -> list[str]:
        said = " ".join(dict.fromkeys(_label(p.message, 2400)[:400] for p in self.marks.get(node, ())))
        return textwrap.wrap(said, REASON_WIDTH, max_lines=4, placeholder=" …")


def _hint(node: Node, frame: Group | None) -> str:
    """The scope that names a node's part, such as `query`, unless the frame around it already does."""
    path = names.path_of(node)
    frames = [step for group in frame.chain() for step in group.label.split("/")] if frame else []
    return path[-1] if path and path[-1] not in frames else ""


def _short_name(node: Node) -> str:
    return "/".join([*(names.path_of(node) or ())[-1:], node.op])
