"""The order of a function's statements, and the names of their variables. Runs in the worker process."""

import math
import re
from collections.abc import Callable
from typing import Any

from onnxtool.converters.openvino_python import calls
from onnxtool.converters.openvino_python.handlers import INLINE_ELEMENTS
from onnxtool.converters.openvino_python.spelling import Code, snake, stem

# What OpenVINO and PyTorch's exporters call a constant that had no name.
_TELLS_NOTHING = re.compile(r"((.*_)?const(ant)?|val|onnx_[a-z]+)(_\d+)?|")
_PLAIN_ROLES = re.compile(r"(.*_)?(nodes?|data|arg\d?|inputs?)(_[ab])?|")
_WEIGHTED = re.compile(r"MatMul|.*Convolution.*")


def ordered(model: Any) -> list[Any]:
    """The nodes, with each constant, and what is computed from constants alone, just before its first use.

    OpenVINO's own order may open with the biases of the last layer.
    """
    nodes = model.get_ordered_ops()
    sources = {node.get_instance_id(): [port.get_node() for port in node.input_values()] for node in nodes}
    varying = {node.get_instance_id() for node in model.get_parameters()}
    for key, producers in sources.items():
        if any(producer.get_instance_id() in varying for producer in producers):
            varying.add(key)
    placed: dict[int, Any] = {}
    for root in (*model.get_parameters(), *(n for n in nodes if n.get_instance_id() in varying), *nodes):
        waiting = [(root, False)]
        while waiting:
            node, ready = waiting.pop()
            if ready:
                placed[node.get_instance_id()] = node
            elif (key := node.get_instance_id()) not in placed:
                waiting += [(node, True), *((producer, False) for producer in sources.get(key, [])[::-1])]
    return list(placed.values())


def variables(nodes: list[Any], identifier: Callable[[str], Code]) -> dict[int, Code]:
    """A variable for each node, by instance id, since names can repeat."""
    readers: dict[int, tuple[Any, int]] = {}
    for node in nodes:
        for position, port in enumerate(node.input_values()):
            readers.setdefault(port.get_node().get_instance_id(), (node, position))
    wishes = {node.get_instance_id(): _wish(node, readers.get(node.get_instance_id())) for node in nodes}
    # The model's own `add_1` goes first, or the second of the nameless `add`s would pass for it.
    numbered_first = sorted(wishes, key=lambda key: not wishes[key][-1].isdigit())
    return {key: identifier(wishes[key]) for key in numbered_first}


def _own_name(node: Any) -> str:
    kind, name = node.get_type_name(), node.get_friendly_name()
    if re.fullmatch(rf"{re.escape(kind)}_\d+", name):  # OpenVINO's count of all the nodes that it ever made
        name = kind
    return stem(name.removeprefix("node_").replace("/WithoutBiases", "/unbiased"))


def _wish(node: Any, reader: tuple[Any, int] | None) -> str:
    kind, name = node.get_type_name(), _own_name(node)
    if kind == "Result":
        tensor = stem(min(node.output(0).get_names(), default=""))
        return f"{tensor.removesuffix('result').rstrip('_')}_result".lstrip("_")
    if kind != "Constant" or not _TELLS_NOTHING.fullmatch(name):
        return name or stem(kind) or "node"
    if not reader:
        return "const"
    if _WEIGHTED.fullmatch(reader[0].get_type_name()) and math.prod(node.shape) > INLINE_ELEMENTS:
        return f"{_wish(reader[0], None).removesuffix('_unbiased')}_weight"
    role = snake(calls.role(*reader))
    return "const" if _PLAIN_ROLES.fullmatch(role) else role
