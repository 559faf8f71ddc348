"""A picture as SVG. Attributes give the light look; in a page, graph.css overrides them by class."""

from __future__ import annotations

import html
import math
import textwrap
from collections import defaultdict
from collections.abc import Iterator

from onnxtool.core.display import count
from onnxtool.draw.cards import HEAD, LINE, PAD, SMALL_SIZE, TITLE_SIZE, Card, text_width
from onnxtool.draw.groups import Group
from onnxtool.draw.layout import Point, Rectangle
from onnxtool.draw.palette import BAD, BORDER, NEUTRAL, QUIET, TEXT, tint
from onnxtool.draw.palette import LINE as LINE_COLOR
from onnxtool.draw.picture import Look, Picture
from onnxtool.draw.scene import Box
from onnxtool.graph.index import Value

MARGIN = 20
LABEL_SIZE = 9.5
FONT = "Helvetica, Arial, 'Liberation Sans', 'DejaVu Sans', sans-serif"
_CAPTION_LINE = 17
_BADGE = "#565f73"
_HALO = {"stroke": "#fff", "stroke_width": 3, "stroke_linejoin": "round", "paint_order": "stroke"}


class Svg(str):
    """SVG text that a notebook shows as the picture."""

    def _repr_svg_(self) -> str:
        return str(self)

    def _repr_pretty_(self, printer: object, _cycle: bool) -> None:
        printer.text(f"<SVG, {len(self):,} characters>")  # type: ignore[attr-defined]


def render(picture: Picture, *, standalone: bool = True) -> Svg:
    """With `standalone`, the picture has a background, a caption and a legend of its own."""
    layout = picture.layout
    room = _Room()
    groups = [group for group in picture.scene.frames if group.key in layout.places]
    frames = [_frame(picture, group) for group in groups]
    handles = [_handle(picture, group, room) for group in groups]
    boxes = [_box(picture, box, room) for box in picture.cards]
    links = list(_links(picture))
    labels = list(_labels(picture, room))
    left, right = min(room.left, 0) - MARGIN, max(room.right, layout.width) + MARGIN
    width, height = right - left, layout.height + 2 * MARGIN
    top, under, over = -MARGIN, "", ""
    if standalone:
        least = 520 if picture.caption else 360
        left, width = left - max(least - width, 0) / 2, max(width, least)
        over, extra = _legend(picture, left + MARGIN, layout.height + MARGIN, width - 2 * MARGIN)
        lines = [
            (line, tone)
            for text, tone in picture.caption
            for line in textwrap.wrap(text, int((width - 2 * MARGIN) / (0.58 * TITLE_SIZE)))
        ]
        for number, (line, tone) in enumerate(lines, -len(lines)):
            over += _text(line, "ot-caption", left + MARGIN, _CAPTION_LINE * number, TITLE_SIZE, tone)
        above = _CAPTION_LINE * (len(lines) + 0.5) if lines else 0
        top, height = top - round(above), height + extra + above
        under = _tag("rect", x=left, y=top, width=width, height=height, fill="#fff")
    content = "\n".join([under, *frames, *links, *handles, *labels, *boxes, over])
    view = f"{left:.0f} {top} {width:.0f} {height:.0f}"
    size = {"width": round(width), "height": round(height), "viewBox": view}
    return Svg(_tag("svg", content, None, xmlns="http://www.w3.org/2000/svg", font_family=FONT, **size))


def _tag(name: str, content: str = "", kind: str | None = None, **attributes: object) -> str:
    """An element. `content` must be markup already; `kind` is its class."""
    words = [
        f' {key.replace("_", "-")}="{_value(value)}"'
        for key, value in ({"class": kind} | attributes).items()
        if value is not None
    ]
    return f"<{name}{''.join(words)}>{content}</{name}>"


def _value(value: object) -> str:
    return str(round(value, 1)) if isinstance(value, float) else html.escape(str(value))


def _text(text: str, kind: str, x: float, y: float, size: float, fill: str, **more: object) -> str:
    return _tag("text", html.escape(text), kind, x=x, y=y, font_size=size, fill=fill, **more) if text else ""


def _chevron(x: float, y: float, *, opened: bool) -> str:
    path = f"M{x - 1:.1f} {y - 2:.1f}l4 4 4-4" if opened else f"M{x + 1:.1f} {y - 4:.1f}l4 4-4 4"
    return _tag("path", "", "ot-chevron", d=path, fill="none", stroke=QUIET, stroke_width=1.6)


def _frame(picture: Picture, group: Group) -> str:
    x, y, width, height = picture.layout.places[group.key]
    strength = 0.02 if sum(1 for _ in group.chain()) % 2 else 0.075  # nested frames take turns
    paint = {
        "fill": tint(NEUTRAL, strength),
        "stroke": tint(NEUTRAL, 0.45),
        "style": f"--tint:{strength:.1%}",
    }
    outline = _tag("rect", "", "ot-outline", x=x, y=y, width=width, height=height, rx=10, **paint)
    return _tag("g", outline, "ot-open", data_key=group.key, data_frame=group.parent and group.parent.key)


def _handle(picture: Picture, group: Group, room: _Room) -> str:
    """A frame's title. It lies above the links, which may cross it."""
    x, y, width, _ = picture.layout.places[group.key]
    title = picture.writer.frame_title(group)
    room.take((x, y, text_width(title, TITLE_SIZE, bold=True) + 30, 24))
    parts = (
        _tag("title", "Click to close")
        + _tag("rect", width=width, height=26, fill="none")
        + _chevron(PAD, 13, opened=True)
        + _text(title, "ot-title", PAD + 14, 17.5, TITLE_SIZE - 0.5, QUIET, font_weight="bold", **_HALO)
    )
    return _tag("g", parts, "ot-handle", transform=f"translate({x:.1f} {y:.1f})", data_closes=group.key)


def _box(picture: Picture, box: Box, room: _Room) -> str:
    card, look = picture.cards[box], picture.looks[box]
    x, y, _, _ = place = picture.layout.places[box.key]
    room.take(place)
    guilty = box.kind in ("node", "group") and box.node in picture.marks
    tone, strength = (BAD, 0.13) if guilty else (look.tone, look.tint)
    stub = box.kind in ("from", "to")
    shape = {"width": card.width, "height": card.height, "rx": 7 if box.members else card.height / 2}
    paint = {"fill": tint(tone, strength), "stroke": BAD if look.problems else tint(tone, 0.7)}
    parts = [_tag("title", html.escape(card.tip))]
    if box.group:
        parts.append(_tag("rect", "", "ot-behind", x=3, y=3, fill="#fff", stroke=tint(tone, 0.45), **shape))
    line = {"stroke_width": 2 if guilty else None, "stroke_dasharray": "3 2" if stub else None}
    parts.append(_tag("rect", "", "ot-shape", **shape, **paint, **line))
    if box.group:
        parts += _group(card, look)
    elif box.members:
        parts += _node(card)
    else:
        text, color = f"{card.title} {card.note}".strip(), QUIET if stub else TEXT
        kind = "ot-small" if stub else "ot-title"
        parts.append(_text(text, kind, card.width / 2, 15, SMALL_SIZE + 1, color, text_anchor="middle"))
    for number, reason in enumerate(card.reasons, -len(card.reasons)):
        base = card.height + LINE * (number + 1) - (17 if box.group else 8)
        parts.append(_text(reason, "ot-reason", PAD, base, SMALL_SIZE, BAD))
    if look.problems:
        text = count(look.problems, "problem") if box.group else "!"
        parts.append(_badge(text, "ot-alert", card.width + 6, -8, BAD, "#fff"))
    if look.badge:
        parts.append(_badge(look.badge, "ot-value", card.width + 8, card.height - 4, _BADGE, "#fff"))
        room.take((x + card.width - 40, y + card.height - 4, 48, 15))
    classes = f"ot-box ot-is-{box.kind}" + " ot-bad" * guilty + " ot-holds-bad" * bool(look.problems)
    return _tag(
        "g",
        "".join(parts),
        classes,
        transform=f"translate({x:.1f} {y:.1f})",
        style=f"--tone:{tone};--tint:{strength:.0%}",
        data_key=box.key,
        data_frame=box.frame.key if box.frame else None,
        data_node=box.node.id if box.node and not stub else None,
        data_far=box.node.id if box.node and stub else None,
    )


def _node(card: Card) -> Iterator[str]:
    plain = not (card.note or card.rows or card.reasons)
    x, anchor = (card.width / 2, "middle") if plain else (PAD, None)
    yield _text(card.title, "ot-title", x, 17.5, TITLE_SIZE, TEXT, font_weight="bold", text_anchor=anchor)
    yield _text(card.note, "ot-small", card.width - PAD, 17.5, SMALL_SIZE, QUIET, text_anchor="end")
    if card.rows:
        height, inner = LINE * len(card.rows) + 5, card.width - 2
        end = (
            f"v{height}h{-inner:.1f}" if card.reasons else f"v{height - 6}q0 6-6 6h{12 - inner:.1f}q-6 0-6-6"
        )
        yield _tag("path", "", "ot-sheet", d=f"M1 {HEAD}h{inner:.1f}{end}z", fill="#fff")
    for number, (name, value) in enumerate(card.rows, 1):
        y = HEAD + LINE * number - 1.5
        yield _text(name, "ot-small", PAD, y, SMALL_SIZE, QUIET)
        yield _text(value, "ot-title", card.width - PAD, y, SMALL_SIZE, TEXT, text_anchor="end")


def _group(card: Card, look: Look) -> Iterator[str]:
    yield _chevron(PAD, 15, opened=False)
    yield _text(card.title, "ot-title", PAD + 14, 19.5, TITLE_SIZE, TEXT, font_weight="bold")
    yield _text(card.note, "ot-small", PAD + 14, 33.5, SMALL_SIZE, QUIET)
    x, unit = float(PAD), (card.width - 2 * PAD) / max(sum(look.shares.values()), 1)
    for tone, nodes in look.shares.items():
        width = max(nodes * unit - 1, 0.6)
        yield _tag("rect", x=x, y=card.height - 10, width=width, height=3.5, rx=1, fill=tone, opacity=0.8)
        x += nodes * unit


def _badge(text: str, kind: str, right: float, top: float, fill: str, ink: str) -> str:
    width = max(text_width(text, LABEL_SIZE, bold=True) + 11, 15)
    pill = _tag("rect", x=right - width, y=top, width=width, height=15, rx=7.5, fill=fill)
    style = {"font_weight": "bold", "text_anchor": "middle"}
    return _tag(
        "g", pill + _text(text, "ot-ink", right - width / 2, top + 11, LABEL_SIZE, ink, **style), kind
    )


def _curve(picture: Picture, number: int) -> list[Point]:
    if number in picture.layout.curves:
        return picture.layout.curves[number]
    # Graphviz gives up on a few links between frames. A straight one is better than none.
    link = picture.scene.links[number]
    (x, y, w, h), (x2, y2, w2, _) = (picture.layout.places[box.key] for box in (link.source, link.target))
    start, end = (x + w / 2, y + h), (x2 + w2 / 2, y2 - 6)
    return [start, start, end, end, (end[0], y2)]


def _links(picture: Picture) -> Iterator[str]:
    for number, link in enumerate(picture.scene.links):
        *points, (x, y) = _curve(picture, number)
        pairs = [f"{px:.1f} {py:.1f}" for px, py in points]
        angle = math.degrees(math.atan2(y - points[-1][1], x - points[-1][0]))
        turn = f"translate({x:.1f} {y:.1f}) rotate({angle:.0f})"
        border = picture.is_border(link)
        color, kind = (BORDER, "ot-link ot-border") if border else (LINE_COLOR, "ot-link")
        wire = {"fill": "none", "stroke": color, "stroke_width": 3 if border else None}
        parts = (
            _tag("title", html.escape(picture.writer.tip(list(link.values))))
            + _tag("path", "", "ot-wire", d=f"M{pairs[0]}C{' '.join(pairs[1:])}", **wire)
            + _tag("path", "", "ot-tip", d="M1 0l-7.5 3v-6z", transform=turn, fill=color)
        )
        yield _tag("g", parts, kind, data_source=link.source.key, data_target=link.target.key)


def _labels(picture: Picture, room: _Room) -> Iterator[str]:
    """Each tensor's type, once, wherever there is room beside its link. So types never move a box."""
    curves = [_curve(picture, number)[:-1] for number in range(len(picture.scene.links))]
    done: set[Value] = set()
    for link, points in sorted(zip(picture.scene.links, curves, strict=True), key=lambda pair: len(pair[1])):
        # Of several tensors, the one with the most dimensions is likely the data.
        texts = {
            value: picture.writer.type_label(picture.writer.types.get(value))
            for value in list(link.values)[:8]
        }
        value = max(texts, key=lambda value: texts[value].count("×"))
        if value in done or not texts[value]:
            continue
        text = texts[value] + f" +{len(link.values) - 1}" * (len(link.values) > 1)
        width = text_width(text, LABEL_SIZE)
        spots = ((left, y - 5, width, 10) for x, y in _along(points) for left in (x + 6, x - 6 - width))
        if spot := next(filter(room.is_free, spots), None):
            room.take(spot)
            done.add(value)
            yield _text(text, "ot-label", spot[0], spot[1] + 8.5, LABEL_SIZE, QUIET, **_HALO)


def _along(points: list[Point]) -> Iterator[Point]:
    for start in range(0, min(len(points) - 3, 12), 3):
        for t in (0.5, 0.3, 0.75, 1.0):
            weights = ((1 - t) ** 3, 3 * t * (1 - t) ** 2, 3 * t * t * (1 - t), t**3)
            x, y = (
                sum(w * p[axis] for w, p in zip(weights, points[start:], strict=False)) for axis in (0, 1)
            )
            yield x, y


def _legend(picture: Picture, left: float, top: float, width: float) -> tuple[str, float]:
    legend = picture.legend
    parts = [_text(legend["title"], "ot-title", left, top + 9, SMALL_SIZE, TEXT, font_weight="bold")]
    x, y = left + (text_width(legend["title"], SMALL_SIZE, bold=True) + 10) * bool(legend["title"]), top
    for name, tone, strength in legend["keys"]:
        room = text_width(name, SMALL_SIZE) + 26
        if x + room > left + width:
            x, y = left, y + 16
        parts.append(
            _tag("rect", x=x, y=y, width=10, height=10, rx=3, fill=tint(tone, strength), stroke=tone)
        )
        parts.append(_text(name, "ot-small", x + 14, y + 9, SMALL_SIZE, QUIET))
        x += room
    return "".join(parts), y - top + 10 + MARGIN / 2


class _Room:
    """The rectangles that are taken, filed by height so that a look-up meets few of them."""

    def __init__(self) -> None:
        self.left = self.right = 0.0
        self._bands: defaultdict[int, list[Rectangle]] = defaultdict(list)

    def _crossed(self, place: Rectangle) -> list[list[Rectangle]]:
        return [self._bands[n] for n in range(int(place[1] // 40), int((place[1] + place[3]) // 40) + 1)]

    def take(self, place: Rectangle) -> None:
        self.left, self.right = min(self.left, place[0]), max(self.right, place[0] + place[2])
        for band in self._crossed(place):
            band.append(place)

    def is_free(self, place: Rectangle) -> bool:
        x, y, w, h = place
        others = (other for band in self._crossed(place) for other in band)
        return not any(x - 3 < a + c and a < x + w + 3 and y < b + d and b < y + h for a, b, c, d in others)
