"""Compares a rebuilt model with its original. Runs in the worker process."""

from collections.abc import Iterator
from typing import Any

from onnxtool.backends.openvino.nodes import bodies, origin
from onnxtool.converters.openvino_python import handlers, rt_info
from onnxtool.converters.openvino_python.spelling import literal


def differences(original: Any, rebuilt: Any) -> Iterator[str]:
    """A few words on each node that differs, up to the first place where the two graphs part."""
    if _header(original) != _header(rebuilt):
        yield f"the name, ends or rt_info of {original.get_friendly_name()}"
    sides = [model.get_ordered_ops() for model in (original, rebuilt)]
    places = {node.get_instance_id(): place for nodes in sides for place, node in enumerate(nodes)}
    for before, after in zip(*sides, strict=False):
        expected, found = _facts(before, places), _facts(after, places)
        if wrong := [key for key in expected if expected[key] != found.get(key)]:
            yield f"the {wrong[0]} of {before.get_friendly_name()}"
            if wrong[0] in ("op", "inputs"):
                return
        for pair in zip(bodies(before), bodies(after), strict=True):
            yield from differences(*pair)
    if len(sides[0]) != len(sides[1]):
        yield f"the number of nodes in {original.get_friendly_name()}"


def _header(model: Any) -> tuple[Any, ...]:
    groups = (model.get_parameters(), model.get_results(), model.get_sinks())
    ends = [[node.get_friendly_name() for node in group] for group in groups]
    return model.get_friendly_name(), ends, literal(rt_info.entries(model.get_rt_info()))


def _facts(node: Any, places: dict[int, int]) -> dict[str, Any]:
    where = origin(node)
    return {
        "op": (where.op, where.version),
        "inputs": [
            (places[port.get_node().get_instance_id()], port.get_index()) for port in node.input_values()
        ],
        "names": (where.name, where.tensors),
        "types": [(port.get_element_type(), str(port.get_partial_shape())) for port in node.outputs()],
        "attributes": handlers.content(node) if where.op == "Constant" else literal(node.get_attributes()),
        "rt_info": [
            literal(rt_info.entries(p.get_rt_info())) for p in (node, *node.inputs(), *node.outputs())
        ],
    }
