"""Prints the IR: as EzPC, and in a shorter form that shows each buffer's scale and origin."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Sequence

from onnxtool.converters.ezpc.lowering import ir
from onnxtool.converters.ezpc.seedot import Line, Shape
from onnxtool.core.display import printable
from onnxtool.graph.index import Node

_STATEMENTS_A_LINE = 6


def ezpc(program: ir.Program, nodes: Sequence[Node]) -> Iterator[Line]:
    """A `main` that compiles when it follows EzPC's library."""
    yield Line(f"(* Fixed point with scale {program.scale}, in a ring of {program.bitlength} bits. *)")
    yield Line("def void main() {")
    current = None
    for step, node in _owned(program):
        if node != current:
            current = node
            yield Line("")
            if node is not None:
                yield Line(f"  {_comment(f'{nodes[node].op} {nodes[node].label}')}", node)
        for text in _statements(step):
            yield Line(f"  {text}", node)
    yield Line("}")


def _owned(program: ir.Program) -> Iterator[tuple[ir.Instruction, int | None]]:
    """Each step with its node. Inputs have none, or a click on a node would turn to the top of the text."""
    return ((step, None if isinstance(step, ir.Input) else node) for step, node in program.steps)


def _comment(text: str) -> str:
    # Comments nest, and `ezpc.sh` sends them through the C preprocessor.
    return f"(* {re.sub(r'[^A-Za-z0-9_.:/ -]|/(?=/)', '_', text)[:100]} *)"


def _dimensions(shape: Shape) -> str:
    return "".join(f"[{size}]" for size in shape)


def _call(function: str, args: Iterable[object]) -> str:
    spelt = (arg.name if isinstance(arg, ir.Buffer | ir.Table) else str(arg).lower() for arg in args)
    return f"{function}({', '.join(spelt)})"


def _assignment(loop: ir.Loop) -> str:
    operands = [loop.target] * loop.accumulates + [cell for cell in (loop.left, loop.right) if cell]
    return f"{loop.target} = {(' - ' if loop.subtracts else ' + ').join(map(str, operands)) or '0L'}"


def _nested(sizes: Shape, body: str) -> str:
    return (
        "".join(f"for i{depth}=[0:{size}] {{ " for depth, size in enumerate(sizes))
        + body
        + " };" * len(sizes)
    )


def _statements(step: ir.Instruction) -> Iterator[str]:
    match step:
        case ir.Input(buffer):
            party = "CLIENT" if step.array is None else "SERVER"
            origin = f" {_comment(buffer.tensor)}" if buffer.tensor else ""
            yield f"input({party}, {buffer.name}, int64_al{_dimensions(buffer.shape)});{origin}"
        case ir.Declare(ir.Buffer() as buffer):
            yield f"int64_al{_dimensions(buffer.shape)} {buffer.name};"
        case ir.Declare(ir.Table() as table):
            yield f"int32_pl[{len(table.values)}] {table.name};"
            filling = list(_filling(table))
            for start in range(0, len(filling), _STATEMENTS_A_LINE):
                yield " ".join(filling[start : start + _STATEMENTS_A_LINE])
        case ir.Loop():
            body = f"{_assignment(step)};"
            if step.guards:  # they come from signed tables; the counters themselves are unsigned in C++
                inside = " && ".join(f"({guard} >= 0)" for guard in step.guards)
                body = f"if ({inside}) {{ {body} }} else {{ {step.target} = 0L; }};"
            yield _nested(step.sizes, body)
        case ir.Call(function, args):
            yield f"{_call(function, args)};"
        case ir.Free(ir.Buffer() as buffer):
            yield f"{_call(f'ClearMemSecret{len(buffer.shape)}', (*buffer.shape, buffer))};"
        case ir.Free(ir.Table() as table):
            yield f"{_call('ClearMemPublic1', (len(table.values), table))};"
        case ir.Output(buffer):
            yield f"output(CLIENT, {buffer.name});"


def _filling(table: ir.Table) -> Iterator[str]:
    """EzPC has no array literals: a loop sets each run of even steps, and an assignment any other cell."""
    values, start = table.values, 0
    while start < len(values):
        end = min(start + 2, len(values))
        step = values[end - 1] - values[start]
        while end < len(values) and values[end] - values[end - 1] == step:
            end += 1
        if end - start < 3:
            yield f"{table.name}[{start}] = {values[start]};"
            start += 1
        else:
            place, value = ir.Index(((0, 1),), start), ir.Index(((0, step),), values[start])
            yield _nested((end - start,), f"{table.name}[{place}] = {value};")
            start = end


def listing(program: ir.Program) -> Iterator[Line]:
    for step, node in _owned(program):
        yield Line(_described(step), node)


def _described(step: ir.Instruction) -> str:
    match step:
        case ir.Input(buffer):
            return f"{'client' if step.array is None else 'server'} {_buffer(buffer)}"
        case ir.Declare(ir.Buffer() as buffer):
            return f"new {_buffer(buffer)}"
        case ir.Declare(ir.Table() as table):
            return f"table {table.name} = {' '.join(map(str, table.values))}"
        case ir.Loop():
            ranges = ", ".join(f"i{depth} < {size}" for depth, size in enumerate(step.sizes))
            guards = "".join(f", or 0 if {guard} < 0" for guard in step.guards)
            return _assignment(step) + guards + (f"  for {ranges}" if ranges else "")
        case ir.Call(function, args):
            return _call(function, args)
        case ir.Free(array):
            return f"free {array.name}"
    assert isinstance(step, ir.Output)
    return f"output {step.buffer.name}"


def _buffer(buffer: ir.Buffer) -> str:
    axes = [axis for axis in buffer.axes if axis is not None]
    layout = (
        ""
        if axes == sorted(axes)
        else f", axes {' '.join('_' if a is None else str(a) for a in buffer.axes)}"
    )
    origin = f"  # {printable(buffer.tensor)}" if buffer.tensor else ""
    return f"{buffer.name}{_dimensions(buffer.shape)} at scale {buffer.scale}{layout}{origin}"
