"""Another framework's graph, walked from its outputs and shown as a model whose ops are that framework's."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from onnx import ModelProto, helper, numpy_helper

from onnxtool.core.errors import InputError
from onnxtool.graph.io import onnx_file
from onnxtool.model import Model
from onnxtool.rewrite.names import Names


@dataclass
class Step:
    """One node of a framework, as an exporter must know it. It has one output."""

    op: str
    inputs: Sequence[Any] = ()  # the framework's own nodes
    name: str = ""
    shape: Sequence[int] | None = None  # required of an input; of any other node it is checked
    dtype: Any = np.float32  # of an input
    weight: Any = None  # the array of a node that is stored, not computed
    attributes: Mapping[str, Any] = field(default_factory=dict)  # only for showing


class Trace(Model):
    """What lies between `inputs` and `outputs`, in an order in which it can run."""

    def __init__(
        self,
        framework: str,
        describe: Callable[[Any], Step],
        inputs: Sequence[Any],
        outputs: Sequence[Any],
        name: str,
    ) -> None:
        fed = {id(node): node for node in inputs}
        if not outputs or len(fed) < len(inputs):
            raise InputError("Give at least one output, and each input only once.")
        found = _walk(describe, fed, outputs)
        # Of nodes that share a name the first keeps it, so the ends come first.
        wishes = {
            key: str(found[key][1].name or found[key][1].op) for key in [*fed, *map(id, outputs), *found]
        }
        keepers = {wish: key for key, wish in reversed(wishes.items())}
        names = Names(keepers)
        label = {key: wish if keepers[wish] == key else names.new(wish) for key, wish in wishes.items()}
        proto = ModelProto(ir_version=10, producer_name=framework)
        proto.opset_import.add(domain=framework, version=1)
        graph = proto.graph
        graph.name = name
        self.framework = framework
        self.originals: list[tuple[Any, Step]] = []  # by node id
        for key, (node, step) in found.items():
            if key in fed:
                if step.shape is None:
                    raise InputError(f"The shape of the input {label[key]} is not known.")
                graph.input.append(_info(label[key], step))
            elif step.weight is not None:
                graph.initializer.append(numpy_helper.from_array(np.asarray(step.weight), label[key]))
            else:
                reads = [label[id(before)] for before in step.inputs]
                shown = {key: _shown(value) for key, value in step.attributes.items()}
                item = helper.make_node(step.op, reads, [label[key]], label[key], domain=framework)
                item.attribute.extend(helper.make_attribute(*pair) for pair in shown.items())
                graph.node.append(item)
                graph.value_info.append(_info(label[key], step))
                self.originals.append((node, step))
        graph.output.extend(_info(label[id(node)], found[id(node)][1]) for node in outputs)
        super().__init__(onnx_file.from_proto(proto))
        self.graph.name = name


def _shown(value: Any) -> Any:
    """An attribute as ONNX can hold it."""
    flat = isinstance(value, list | tuple) and value and all(type(item) is int for item in value)
    return value if flat or type(value) in (int, float) else str(value)


def _info(name: str, step: Step) -> Any:
    shape = None if step.shape is None else [int(size) for size in step.shape]
    return helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(np.dtype(step.dtype)), shape)


def _walk(
    describe: Callable[[Any], Step], fed: dict[int, Any], outputs: Sequence[Any]
) -> dict[int, tuple[Any, Step]]:
    """Each node after those it reads. A stack of its own, since graphs are deeper than Python's."""
    found = {key: (node, describe(node)) for key, node in fed.items()}
    entered: dict[int, Step] = {}
    stack = [(node, False) for node in reversed(outputs)]
    while stack:
        node, ready = stack.pop()
        if ready:
            found[id(node)] = (node, entered.pop(id(node)))
        elif id(node) in entered:
            raise InputError(f"{entered[id(node)].name or entered[id(node)].op} reads its own output.")
        elif id(node) not in found:
            step = entered[id(node)] = describe(node)
            stack += [(node, True), *((before, False) for before in reversed(step.inputs))]
    return found
