"""Finds structure in the wiring alone. Items are numbered in running order; `needs[i]` are those i reads."""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Sequence
from itertools import accumulate, groupby

Needs = Sequence[Sequence[int]]

MIN_RUN = 4
WINDOWS = 24


def depth_first(needs: Needs) -> list[int]:
    """A running order that finishes one branch before it starts the next. Cycles are cut."""
    order: list[int] = []
    seen = [False] * len(needs)
    read = {before for earlier in needs for before in earlier}
    for root in sorted(range(len(needs)), key=read.__contains__):
        stack = [] if seen[root] else [(root, iter(needs[root]))]
        seen[root] = True
        while stack:
            for before in stack[-1][1]:
                if not seen[before]:
                    seen[before] = True
                    stack.append((before, iter(needs[before])))
                    break
            else:
                order.append(stack.pop()[0])
    return order


def ranks(size: int, links: Iterable[tuple[int, int]]) -> list[int]:
    """Each item's row in a layout. As Graphviz does, this puts an item just above its readers."""
    needs: list[list[int]] = [[] for _ in range(size)]
    readers: list[list[int]] = [[] for _ in range(size)]
    for source, target in links:
        needs[target].append(source)
        readers[source].append(target)
    rank = [0] * size
    order = depth_first(needs)
    for item in order:
        rank[item] = max((rank[before] + 1 for before in needs[item]), default=0)
    for item in reversed(order):
        rank[item] = min((rank[reader] - 1 for reader in readers[item]), default=rank[item])
    return rank


def _cycles(needs: Needs) -> Iterator[list[int]]:
    """The strongly connected components (Kosaraju's method), in running order."""
    readers: list[list[int]] = [[] for _ in needs]
    for item, earlier in enumerate(needs):
        for before in earlier:
            readers[before].append(item)
    seen: set[int] = set()
    for root in reversed(depth_first(readers)):
        if root not in seen:
            seen.add(root)
            found = [root]
            for item in found:
                fresh = [before for before in dict.fromkeys(needs[item]) if before not in seen]
                seen.update(fresh)
                found += fresh
            yield found


def convex_parts(keys: Sequence[Hashable], needs: Needs) -> list[list[int]]:
    """The items of each key, split wherever a path leaves them and comes back, as a reused module's does.

    The parts come in running order, so their picture has no arrow that points up.
    """
    numbers: dict[Hashable, int] = {}
    part_of = [numbers.setdefault(key, len(numbers)) for key in keys]
    members: list[list[int]] = [[] for _ in numbers]
    part_needs: list[list[int]] = [[] for _ in numbers]
    for item, part in enumerate(part_of):
        members[part].append(item)
        part_needs[part] += [part_of[before] for before in needs[item] if part_of[before] != part]
    parts: list[list[int]] = []
    for tangle in _cycles(part_needs):
        if len(tangle) == 1:
            parts.append(members[tangle[0]])
        else:
            parts += _untangle(sorted(item for part in tangle for item in members[part]), part_of, needs)
    return parts


def _untangle(items: list[int], part_of: list[int], needs: Needs) -> Iterator[list[int]]:
    """Take all that can run of the earliest part, again and again."""
    waiting = dict.fromkeys(items, 0)
    readers: defaultdict[int, list[int]] = defaultdict(list)
    ready: defaultdict[int, list[int]] = defaultdict(list)
    for item in items:
        for before in needs[item]:
            if before in waiting:
                waiting[item] += 1
                readers[before].append(item)
        if not waiting[item]:
            ready[part_of[item]].append(item)
    for first in items:
        if first in waiting:
            taken = ready[part_of[first]]
            for item in taken:  # grows
                del waiting[item]
                for reader in readers[item]:
                    waiting[reader] -= 1
                    if not waiting[reader]:
                        ready[part_of[reader]].append(reader)
            yield sorted(ready.pop(part_of[first]))


def widths(needs: Needs) -> list[int]:
    """How many results are in flight before each item. One that spans much of the list, as a mask or a
    U-Net's skip does, is left out: it says nothing about where a block ends.
    """
    last = list(range(len(needs)))
    for item, earlier in enumerate(needs):
        for before in earlier:
            last[before] = max(last[before], item)
    change = [0] * (len(needs) + 1)
    for item, end in enumerate(last):
        if end - item <= len(needs) / 3:
            change[item + 1] += 1
            change[end + 1] -= 1
    return list(accumulate(change))


def blocks(needs: Needs) -> list[range]:
    """The stretches between places where all the data goes through one tensor."""
    width = widths(needs)
    cuts = [place for place in range(len(needs) + 1) if width[place] <= 1]
    return [span for span in map(range, cuts, cuts[1:]) if MIN_RUN <= len(span) < len(needs)]


def runs(kinds: Sequence[Hashable], *, least: int) -> list[range]:
    """The stretches of one kind, None aside."""
    found, start = [], 0
    for kind, same in groupby(kinds):
        span = range(start, start := start + sum(1 for _ in same))
        if kind is not None and least <= len(span) < len(kinds):
            found.append(span)
    return found


def windows(needs: Needs) -> list[range]:
    """Stretches of about equal length, cut where the fewest tensors cross."""
    width, total = widths(needs), len(needs)
    size = max(total // WINDOWS, WINDOWS)
    cuts = [0]
    while total - cuts[-1] > size * 3 // 2:
        ideal = cuts[-1] + size
        near = range(ideal - size // 3, ideal + size // 3)
        cuts.append(min(near, key=lambda place: (width[place], abs(place - ideal))))
    return list(map(range, cuts, [*cuts[1:], total]))
