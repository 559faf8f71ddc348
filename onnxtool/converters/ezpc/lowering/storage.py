"""Where each tensor lies, in which layout and at which scale, while the IR is being written.

A transpose, or a reshape that only moves axes of size 1, is another view of the same buffers. A copy is made
when a library function needs a layout that none of them has. So an image stays NHWC between library calls.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from onnxtool.converters.ezpc.frontend.infer import MAX_RANK
from onnxtool.converters.ezpc.lowering import ir
from onnxtool.converters.ezpc.seedot import Shape, Weight

# Axes from the outermost to the innermost; None is an axis of size 1.
Layout = tuple[int | None, ...]


@dataclass(eq=False)
class Store:
    """One tensor's numbers, in one layout or several. All its views see a change of scale."""

    scale: int
    tensor: str | None = None
    buffers: dict[Layout, ir.Buffer] = field(default_factory=dict)
    users: int = 0
    weight: Weight | None = None  # the server supplies it, in whatever layout is asked for
    shift: int = 0


@dataclass(frozen=True)
class View:
    store: Store
    shape: Shape
    axes: Layout  # for each of its own axes, the store's

    def stored(self, layout: Iterable[int | None]) -> Layout:
        """A layout of this view's axes, in terms of the store's."""
        return tuple(None if axis is None else self.axes[axis] for axis in layout)

    @property
    def layout(self) -> Layout:
        """That of the newest buffer, in terms of this view's axes."""
        if not self.store.buffers:
            return _fitted(axis for axis, size in enumerate(self.shape) if size > 1)
        newest = next(reversed(self.store.buffers))
        return tuple(None if axis is None else self.axes.index(axis) for axis in newest)

    def layout_for(self, shape: Shape) -> Layout:
        """The like layout for a result of another shape, to which this view's is aligned on the right."""
        extra = len(shape) - len(self.shape)
        slots = [None if axis is None else axis + extra for axis in self.layout]
        spare = [axis for axis in range(len(shape)) if axis not in slots]
        slots = [spare.pop() if axis is None and spare else axis for axis in reversed(slots)][::-1]
        slots[:0] = [axis for axis in spare if shape[axis] > 1]
        return _fitted(None if axis is None or shape[axis] == 1 else axis for axis in slots)


def whole(store: Store, shape: Shape) -> View:
    return View(store, shape, tuple(axis if size > 1 else None for axis, size in enumerate(shape)))


def _fitted(layout: Iterable[int | None]) -> Layout:
    slots = list(layout) or [None]
    while len(slots) > MAX_RANK:
        slots.remove(None)
    return tuple(slots)


def in_order(shape: Shape) -> Layout:
    """ONNX's own layout."""
    return _fitted(axis if size > 1 else None for axis, size in enumerate(shape))


class Nest:
    """Loops over a shape in the order of a layout. `indices` has the counter of each axis."""

    def __init__(self, shape: Shape, layout: Iterable[int | None]) -> None:
        axes = [axis for axis in layout if axis is not None and shape[axis] > 1]
        self.sizes = tuple(shape[axis] for axis in axes)
        self.indices = [ir.Index(((axes.index(a), 1),) if a in axes else ()) for a in range(len(shape))]

    def position(self, axes: Iterable[int | None]) -> ir.Index:
        """The place of the current cell among all, if `axes` run from the slowest to the fastest."""
        terms, stride = [], 1
        for axis in reversed([axis for axis in axes if axis is not None]):
            for depth, _ in self.indices[axis].terms:
                terms.append((depth, stride))
                stride *= self.sizes[depth]
        return ir.Index(tuple(reversed(terms)))


class Storage:
    """Writes the instructions, and owns the buffers."""

    def __init__(self, *, frees: bool) -> None:
        self.node: int | None = None  # whose instructions are being written
        self._frees = frees
        self._inputs: list[tuple[ir.Instruction, int | None]] = []
        self._body: list[tuple[ir.Instruction, int | None]] = [(ir.Call("StartComputation"), None)]
        self._last_use: dict[ir.Buffer | ir.Table, int] = {}
        self._freed: defaultdict[int, list[ir.Free]] = defaultdict(list)
        self._names = 0

    def steps(self) -> list[tuple[ir.Instruction, int | None]]:
        steps = list(self._inputs)
        for place, (instruction, node) in enumerate(self._body):
            steps += [(step, node) for step in (instruction, *self._freed.get(place, ()))]
        return steps

    def emit(self, instruction: ir.Instruction, *used: ir.Buffer | ir.Table) -> None:
        self._last_use.update(dict.fromkeys(used, len(self._body)))
        self._body.append((instruction, self.node))

    def call(self, function: str, *args: int | ir.Buffer) -> None:
        self.emit(ir.Call(function, args), *(arg for arg in args if isinstance(arg, ir.Buffer)))

    def loop(self, loop: ir.Loop) -> None:
        cells = [cell for cell in (loop.target, loop.left, loop.right) if cell]
        indices = [*loop.guards, *(index for cell in cells for index in cell.indices)]
        self.emit(loop, *(cell.buffer for cell in cells), *(index.table for index in indices if index.table))

    def free(self, *arrays: ir.Buffer | ir.Table) -> None:
        """Free arrays right after their last use, which for an outdated layout may be long ago."""
        for array in arrays if self._frees else ():
            self._freed[self._last_use.get(array, 0)].append(ir.Free(array))

    def _name(self, letter: str) -> str:
        self._names += 1
        return f"{letter}{self._names}"

    def table(self, values: Shape) -> ir.Table:
        table = ir.Table(self._name("q"), values)
        self.emit(ir.Declare(table), table)
        return table

    def scratch(self, size: int, scale: int) -> ir.Buffer:
        buffer = ir.Buffer(self._name("t"), (size,), scale, self.node)
        self.emit(ir.Declare(buffer), buffer)
        return buffer

    def allocate(self, view: View, layout: Iterable[int | None], *, is_input: bool = False) -> ir.Buffer:
        """A new buffer of the view's store. For a weight it is an input, already in that layout."""
        store, layout = view.store, tuple(layout)
        shape = tuple(1 if axis is None else view.shape[axis] for axis in layout)
        name = self._name("x" if is_input else "t" if store.weight is None else "w")
        axes = view.stored(layout)
        buffer = store.buffers[axes] = ir.Buffer(name, shape, store.scale, self.node, store.tensor, axes)
        if store.weight is not None:
            longer = [axis for axis in axes if axis is not None]
            array, peak = store.weight
            order = [axis for axis in range(array.ndim) if axis not in longer] + longer
            self._inputs.append((ir.Input(buffer, array.transpose(order), store.shift, peak), self.node))
        elif is_input:
            self._inputs.append((ir.Input(buffer), None))
        else:
            self.emit(ir.Declare(buffer), buffer)
        return buffer

    def arranged(self, view: View, layout: Iterable[int | None]) -> ir.Buffer:
        """The buffer that has this layout, made now if there is none."""
        layout = tuple(layout)
        if found := view.store.buffers.get(view.stored(layout)):
            return found
        if view.store.weight is not None:
            return self.allocate(view, layout)
        nest = Nest(view.shape, layout)
        source = self.cell(view, nest.indices)
        buffer = self.allocate(view, layout)
        self.loop(ir.Loop(nest.sizes, self.cell(view, nest.indices), source))
        return buffer

    def cell(self, view: View, indices: Sequence[ir.Index]) -> ir.Cell:
        """A cell of the newest buffer. Surplus indices on the left are dropped, as in broadcasting."""
        own = indices[len(indices) - len(view.shape) :]
        layout = view.layout
        subscripts = tuple(ir.Index() if axis is None else own[axis] for axis in layout)
        return ir.Cell(self.arranged(view, layout), subscripts)

    def shift(self, buffer: ir.Buffer, bits: int) -> None:
        if bits:
            function = f"Scale{'Up' if bits > 0 else 'Down'}{len(buffer.shape)}"
            self.call(function, *buffer.shape, buffer, abs(bits))

    def rescale(self, store: Store, scale: int) -> None:
        """Only the newest layout is kept, since a copy is cheaper than a second truncation."""
        if scale != store.scale:
            layout, buffer = store.buffers.popitem()
            self.free(*store.buffers.values())
            self.shift(buffer, scale - store.scale)
            store.buffers, store.scale = {layout: buffer}, scale
