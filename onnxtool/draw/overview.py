"""Makes the first picture fit one screen, by folding boxes that lie side by side into new groups."""

from __future__ import annotations

from collections import Counter, defaultdict
from itertools import pairwise

from onnxtool.draw import layout, topology
from onnxtool.draw.cards import GROUP_HEIGHT, GROUP_WIDTH, Writer
from onnxtool.draw.folding import Folding
from onnxtool.draw.groups import Group, Item
from onnxtool.draw.scene import Box, Scene
from onnxtool.graph.index import Node

WIDTH, HEIGHT = 680, 740  # the explorer shows this much at about 70%
FRAME = 36  # what an open group adds to the height, on average

Run = tuple[Item, ...]  # children of one group that follow each other, and become one box


def fit(folding: Folding, writer: Writer) -> None:
    """The lightest neighbours are joined first, so that the main parts keep boxes of their own."""
    scene = Scene(folding)
    cards = {box: writer.card(box) for box in scene.boxes.values()}
    boxes = {box.group or box.node: box for box in cards if box.members}
    rows: dict[Group, list[Run]] = {
        group: [(child,) for child in group.children] for group in folding.shown() if not group.owner
    }
    sizes = {box: (card.width, card.height) for box, card in cards.items()}
    links = {(link.source, link.target) for link in scene.links}
    while not _fits(sizes, links, HEIGHT - FRAME * len(scene.frames)):
        pairs = [
            (group, place, first + second)
            for group, runs in rows.items()
            for place, (first, second) in enumerate(pairwise(runs))
            if len(runs) > 2 and first[0] in boxes and second[0] in boxes
        ]
        if not pairs:
            break
        group, place, run = min(pairs, key=lambda pair: sum(map(_weight, pair[2])))
        kept, gone = (boxes[part[0]] for part in rows[group][place : place + 2])
        rows[group][place : place + 2] = [run]
        sizes[kept] = (GROUP_WIDTH, GROUP_HEIGHT)
        del sizes[gone]
        links = {(kept if a is gone else a, kept if b is gone else b) for a, b in links} - {(kept, kept)}
    for group, runs in rows.items():
        folding.tree.regroup(group, runs)


def _weight(item: Item) -> int:
    return 1 if isinstance(item, Node) else item.weight


def _fits(sizes: dict[Box, tuple[float, float]], links: set[tuple[Box, Box]], height: float) -> bool:
    """By an estimate of the layout. Inputs and outputs cannot be folded, so their width does not count."""
    places = {box: place for place, box in enumerate(sizes)}
    ranks = topology.ranks(len(places), sorted((places[a], places[b]) for a, b in links))
    widths: Counter[int] = Counter()
    heights: dict[int, float] = defaultdict(float)
    for (box, (wide, high)), rank in zip(sizes.items(), ranks, strict=True):
        widths[rank] += round(wide + layout.GAP) if box.members else 0
        heights[rank] = max(heights[rank], high + layout.GAP)
    return max(widths.values(), default=0) <= WIDTH and sum(heights.values()) - layout.GAP <= height
