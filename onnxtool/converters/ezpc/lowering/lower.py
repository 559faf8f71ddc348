"""From the typed AST to the fixed-point IR.

A real number is held at the scale s, or at 2s after a product. Truncation is lazy: a product stays at 2s
until something needs it at s, so that a bias, a pool or a Relu's own shift comes first.
The rules are Athos's: another product, Concat, Pad, Split, ReduceMean and the outputs truncate first.
Truncations and averages round down. Integers have scale 0.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from onnxtool.converters.ezpc.lowering import ir
from onnxtool.converters.ezpc.lowering.storage import Layout, Nest, Storage, Store, View, in_order, whole
from onnxtool.converters.ezpc.seedot import Ast, Let, Port, Shape, Type

NHWC = (0, 2, 3, 1)
HWIO = (2, 3, 1, 0)


def lower(ast: Ast, types: Mapping[str, Type], *, scale: int, bitlength: int) -> ir.Program:
    lowering = _Lowering(ast, types, scale)
    for let in ast.lets:
        lowering.visit(let)
    inputs = [replace(port, variable=lowering.inputs.get(port.variable)) for port in ast.inputs]
    outputs = lowering.finish(ast.outputs)
    return ir.Program(lowering.storage.steps(), inputs, outputs, scale, bitlength)


def extra_bits(peak: float, scale: int) -> int:
    """The bits beyond the scale for a small reciprocal, which would otherwise keep few of its own."""
    leading_zeros = -math.frexp(peak)[1]
    return min(leading_zeros, scale) if leading_zeros > 2 else 0


class _Lowering:
    """Has a method for each op of the AST, which takes the let's arguments and attributes."""

    let: Let  # the one being lowered

    def __init__(self, ast: Ast, types: Mapping[str, Type], scale: int) -> None:
        self.ast, self.types, self.scale = ast, types, scale
        self.storage = Storage(frees=any(let.op == "free" for let in ast.lets))
        self.inputs: dict[str | None, str] = {}
        self._views: dict[str, View] = {}
        self._encodings: defaultdict[str, dict[tuple[int, int], Store]] = defaultdict(dict)

    def visit(self, let: Let) -> None:
        self.let, self.storage.node = let, let.node
        if let.op != "weight" and (view := getattr(self, f"_{let.op}")(*let.args, **let.attributes)):
            self._views[let.name] = view
            view.store.users += 1

    def finish(self, ports: list[Port]) -> list[Port]:
        self.storage.node = None
        views = {port.variable: self._low(port.variable) for port in ports if port.variable}
        buffers = {}
        for name, view in views.items():
            axes = [axis for axis in view.layout if axis is not None]
            buffers[name] = self.storage.arranged(
                view, view.layout if axes == sorted(axes) else in_order(view.shape)
            )
        held = {buffer: None for view in views.values() for buffer in view.store.buffers.values()}
        self.storage.free(*(buffer for buffer in held if buffer not in buffers.values()))  # other layouts
        self.storage.call("EndComputation")
        for port in ports:
            if port.variable:
                self.storage.emit(ir.Output(buffers[port.variable]))
        return [replace(port, variable=port.variable and buffers[port.variable].name) for port in ports]

    def _unit(self, name: str) -> int:
        return self.scale if self.types[name].kind == "real" else 0

    def _scale_of(self, name: str) -> int:
        return self._unit(name) if name in self.ast.weights else self._views[name].store.scale

    def _at(self, name: str, scale: int | None = None, *, extra: int = 0) -> View:
        """A variable at a scale, by default the one it has. A weight is encoded at s and then shifted."""
        scale = self._scale_of(name) if scale is None else scale
        if name not in self.ast.weights:
            self.storage.rescale(self._views[name].store, scale)
            return self._views[name]
        weight, shift = self.ast.weights[name], scale - self._unit(name)
        store = Store(scale + extra, self.ast.tensors.get(name), weight=weight, shift=shift)
        return whole(self._encodings[name].setdefault((scale, extra), store), weight.array.shape)

    def _low(self, name: str) -> View:
        return self._at(name, self._unit(name))

    @property
    def _shape(self) -> Shape:
        return self.types[self.let.name].shape

    def _result(self, scale: int, layout: Layout, *, is_input: bool = False) -> tuple[View, ir.Buffer]:
        view = whole(Store(scale, self.ast.tensors.get(self.let.name)), self._shape)
        return view, self.storage.allocate(view, layout, is_input=is_input)

    def _layout_like(self, *views: View) -> Layout:
        main = max(views, key=lambda view: (view.store.weight is None, math.prod(view.shape)))
        return main.layout_for(self._shape)

    def _free(self, *names: str) -> None:
        for name in names:
            stores = list(self._encodings.pop(name, {}).values())
            if view := self._views.pop(name, None):
                view.store.users -= 1
                stores += [] if view.store.users else [view.store]
            self.storage.free(*(buffer for store in stores for buffer in store.buffers.values()))

    def _input(self, *, kind: str, shape: Shape) -> View:
        view, buffer = self._result(self._unit(self.let.name), in_order(shape), is_input=True)
        self.inputs[self.let.name] = buffer.name
        return view

    def _truncate(self, x: str) -> View:
        return self._low(x)

    def _transpose(self, x: str, *, perm: Shape) -> View:
        view = self._at(x)
        return View(view.store, self._shape, view.stored(perm))

    def _reshape(self, x: str, *, shape: Shape) -> View:
        source = self._at(x)
        old, new = ([size for size in sizes if size > 1] for sizes in (source.shape, shape))
        if old == new:
            axes = (axis for axis in source.axes if axis is not None)
            return View(source.store, shape, tuple(next(axes) if size > 1 else None for size in shape))
        out, _ = self._result(source.store.scale, in_order(shape))
        # Loop over the side with more axes, which leaves less to divide.
        looped, other = (source, out) if len(old) > len(new) else (out, source)
        nest = Nest(looped.shape, looped.layout)
        position, total = nest.position(range(len(looped.shape))), math.prod(shape)
        indices = []
        for axis, size in enumerate(other.shape):
            below = math.prod(other.shape[axis + 1 :])
            indices.append(replace(position, divisor=below, modulus=size if below * size < total else None))
        cells = self.storage.cell(looped, nest.indices), self.storage.cell(other, indices)
        self.storage.loop(ir.Loop(nest.sizes, *(cells if looped is out else cells[::-1])))
        return out

    def _take(self, x: str, *, indices: tuple[Shape | None, ...]) -> View:
        source = self._at(x)
        out, _ = self._result(source.store.scale, self._layout_like(source))
        nest = Nest(out.shape, out.layout)
        reads, guards = list(nest.indices), []
        for axis, cells in enumerate(indices):
            if cells is None:
                continue
            steps = np.unique(np.diff(cells))
            if min(cells) >= 0 and len(steps) <= 1:
                terms = tuple((depth, int(steps[0])) for depth, _ in reads[axis].terms)
                reads[axis] = ir.Index(terms, cells[0])
            elif source.shape[axis] > 1 or min(cells) < 0:
                reads[axis] = replace(reads[axis], table=self.storage.table(cells))
                guards += [reads[axis]] if min(cells) < 0 else []
        target, cell = self.storage.cell(out, nest.indices), self.storage.cell(source, reads)
        self.storage.loop(ir.Loop(nest.sizes, target, cell, guards=tuple(guards)))
        self.storage.free(*(index.table for index in reads if index.table))
        return out

    def _concat(self, *names: str, axis: int) -> View:
        parts = list(map(self._low, names))
        out, _ = self._result(parts[0].store.scale, self._layout_like(*parts))
        offset = 0
        for part in parts:
            nest = Nest(part.shape, out.layout)
            places = [replace(index, offset=offset * (i == axis)) for i, index in enumerate(nest.indices)]
            target, cell = self.storage.cell(out, places), self.storage.cell(part, nest.indices)
            self.storage.loop(ir.Loop(nest.sizes, target, cell))
            offset += part.shape[axis]
        return out

    def _combined(self, scale: int, *operands: View, subtracts: bool = False) -> View:
        """A new tensor: the copy of one operand, or the sum or difference of two."""
        out, _ = self._result(scale, self._layout_like(*operands))
        nest = Nest(out.shape, out.layout)
        target, left, *right = (self.storage.cell(view, nest.indices) for view in (out, *operands))
        self.storage.loop(ir.Loop(nest.sizes, target, left, next(iter(right), None), subtracts))
        return out

    def _add(self, a: str, b: str, *, subtracts: bool = False) -> View:
        scale = max(self._scale_of(a), self._scale_of(b))
        return self._combined(scale, self._at(a, scale), self._at(b, scale), subtracts=subtracts)

    def _sub(self, a: str, b: str) -> View:
        return self._add(a, b, subtracts=True)

    def _cast(self, x: str, *, kind: str) -> View:
        source, scale = self._low(x), self._unit(self.let.name)
        out = self._combined(source.store.scale, source)
        self.storage.rescale(out.store, scale)
        return out

    def _sum(self, x: str, *, axes: Shape) -> View:
        source = self._at(x)
        out, _ = self._result(source.store.scale, self._layout_like(source))
        nest = Nest(out.shape, out.layout)
        self.storage.loop(ir.Loop(nest.sizes, self.storage.cell(out, nest.indices)))  # SCI does not zero it
        nest = Nest(source.shape, source.layout)
        target, cell = (self.storage.cell(view, nest.indices) for view in (out, source))
        self.storage.loop(ir.Loop(nest.sizes, target, cell, accumulates=True))
        return out

    def _mul(self, a: str, b: str, *, precise: bool = False) -> View:
        """The library multiplies flat arrays, so broadcasting happens as they are filled."""
        a, b = (b, a) if a in self.ast.weights else (a, b)
        unit, size = self._unit(a), math.prod(self._shape)
        extra = extra_bits(self.ast.weights[b].peak, unit) if precise else 0
        operands = self._low(a), self._at(b, unit, extra=extra)
        layout = self._layout_like(*operands)
        nest = Nest(self._shape, layout)
        place = (nest.position(layout),)
        flat = []
        for view in operands:
            flat.append(self.storage.scratch(size, view.store.scale))
            self.storage.loop(
                ir.Loop(nest.sizes, ir.Cell(flat[-1], place), self.storage.cell(view, nest.indices))
            )
        product = self.storage.scratch(size, 2 * unit + extra)
        kind = "ActModel" if b in self.ast.weights else "SecretShared"
        self.storage.call(f"ElemWise{kind}VectorMult", size, *flat, product)
        if extra:  # PORTHOS can only truncate by the scale
            self.storage.shift(product, -unit)
            self.storage.shift(product, unit - extra)
        out, _ = self._result(2 * unit, layout)
        self.storage.loop(ir.Loop(nest.sizes, self.storage.cell(out, nest.indices), ir.Cell(product, place)))
        self.storage.free(*flat, product)
        return out

    def _matmul(self, a: str, b: str) -> View:
        left, right = (self.storage.arranged(view, (0, 1)) for view in (self._low(a), self._low(b)))
        out, buffer = self._result(2 * self._unit(a), (0, 1))
        self.storage.call("MatMul2D", *left.shape, right.shape[1], left, right, buffer, a in self.ast.weights)
        return out

    def _conv(self, x: str, w: str, *, strides: Shape, pads: Shape, group: int) -> View:
        image, filters = self.storage.arranged(self._low(x), NHWC), self.storage.arranged(self._low(w), HWIO)
        out, buffer = self._result(2 * self._unit(x), NHWC)
        sizes = (*image.shape, *filters.shape[:2], filters.shape[3], *pads, *strides)
        if group == 1:
            self.storage.call("Conv2DWrapper", *sizes, image, filters, buffer)
        else:
            self.storage.call("Conv2DGroupWrapper", *sizes, group, image, filters, buffer)
        return out

    def _maxpool(self, x: str, *, kernel: Shape, strides: Shape, pads: Shape, name: str = "MaxPool") -> View:
        image = self.storage.arranged(self._at(x), NHWC)
        out, buffer = self._result(self._scale_of(x), NHWC)
        self.storage.call(name, *buffer.shape, *kernel, *pads, *strides, *image.shape, image, buffer)
        return out

    def _avgpool(self, x: str, *, kernel: Shape, strides: Shape, pads: Shape) -> View:
        return self._maxpool(x, kernel=kernel, strides=strides, pads=pads, name="AvgPool")

    def _relu(self, x: str) -> View:
        source = self._at(x)
        layout = (None, *source.layout) if len(source.layout) == 3 else source.layout  # there is no Relu3
        given = self.storage.arranged(source, layout)
        out, buffer = self._result(self._unit(x), layout)
        shift = source.store.scale - out.store.scale
        self.storage.call(f"Relu{len(layout)}", *given.shape, given, buffer, shift, shift > 0)
        return out

    def _argmax(self, x: str) -> View:
        rows = self.storage.arranged(self._at(x), (0, 1))
        out, buffer = self._result(0, (0,))
        self.storage.call("ArgMax1", rows.shape[0], *rows.shape, rows, 1, buffer)
        return out
