"""The let-AST, after CrypTFlow's SeeDot. It is a flat list, so no pass needs recursion."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

import numpy as np

from onnxtool.converters.ezpc import stored
from onnxtool.core.display import printable
from onnxtool.core.files import PathLike

Array = np.ndarray[Any, Any]
Shape = tuple[int, ...]
Kind = Literal["real", "int"]

_SHOWN_ITEMS = 8


class Line(NamedTuple):
    """A line of a printed stage, and the id of the ONNX node that it stands for."""

    text: str
    node: int | None = None


class Type(NamedTuple):
    """Reals are held in fixed point, and integers as they are."""

    kind: Kind
    shape: Shape

    def __str__(self) -> str:
        return f"{self.kind}[{','.join(map(str, self.shape))}]"


class Weight(NamedTuple):
    array: Array
    peak: float  # the largest magnitude in it


@dataclass(frozen=True, slots=True)
class Let:
    """`let name = op(args, attributes)`. `infer` has the ops. A `free` has no name."""

    name: str
    op: str
    args: tuple[str, ...] = ()
    attributes: Mapping[str, Any] = field(default_factory=dict)
    node: int | None = None


@dataclass(frozen=True)
class Port:
    """An input or output of the model. An empty tensor has no variable, since EzPC has no empty arrays."""

    name: str
    variable: str | None
    dtype: str
    shape: Shape
    # What the client applies: Softmax or LogSoftmax, along the middle of these three sizes.
    finish: tuple[str, int, int, int] | None = None


@dataclass(frozen=True)
class Ast:
    inputs: list[Port]
    lets: list[Let]
    outputs: list[Port]
    tensors: dict[str, str]  # the ONNX name of each variable that has one
    weights: dict[str, Weight] = field(default_factory=dict, compare=False, repr=False)

    def lines(self, types: Mapping[str, Type] | None = None) -> Iterator[Line]:
        for let in self.lets:
            if let.op == "free":
                yield Line(f"free {', '.join(let.args)}", let.node)
                continue
            settings = (f"{key}={_spelt(value)}" for key, value in let.attributes.items())
            typed = f": {types[let.name]}" if types else ""
            origin = f"  # {printable(self.tensors[let.name])}" if let.name in self.tensors else ""
            call = f"{let.op}({', '.join([*let.args, *settings])})"
            yield Line(f"let {let.name}{typed} = {call} in{origin}", let.node)
        for port in self.outputs:
            then = f", after the client's {port.finish[0]}" if port.finish else ""
            yield Line(f"output {port.variable or 'nothing'}  # {printable(port.name)}{then}")

    def to_json(self) -> str:
        """Everything but the numbers of the weights, which are the server's secret."""
        lets = [{key: getattr(let, key) for key in Let.__slots__} for let in self.lets]
        inputs, outputs = (list(map(vars, ports)) for ports in (self.inputs, self.outputs))
        parts = {"inputs": inputs, "lets": lets, "outputs": outputs, "tensors": self.tensors}
        return stored.dumps("ast", parts)

    def __str__(self) -> str:
        return "\n".join(line.text for line in self.lines())


def read_ast(path: PathLike) -> Ast:
    """Open the `ast.json` of a conversion."""

    def build(content: dict[str, Any]) -> Ast:
        inputs, outputs = ([Port(**p) for p in stored.frozen(content[key])] for key in ("inputs", "outputs"))
        return Ast(
            inputs, [Let(**let) for let in stored.frozen(content["lets"])], outputs, content["tensors"]
        )

    return stored.read(path, "ast", build)


def _spelt(value: Any) -> str:
    if not isinstance(value, tuple):
        return ":" if value is None else str(value)
    items = value if len(value) <= _SHOWN_ITEMS else (*value[: _SHOWN_ITEMS - 2], "…", value[-1])
    return f"[{','.join(map(_spelt, items))}]"
