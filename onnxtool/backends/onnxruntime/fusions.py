"""Has ONNX Runtime write its optimised model, and works out what became of each node."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from onnxtool.backends.placement import Place, constant_nodes
from onnxtool.core.errors import InputError
from onnxtool.graph import walk
from onnxtool.graph.graph import Graph
from onnxtool.graph.index import Node, Value
from onnxtool.graph.io.read import read
from onnxtool.graph.io.write import MAX_INLINE
from onnxtool.graph.types import tensor_bytes

_LEVELS = {
    "none": "ORT_DISABLE_ALL",
    "basic": "ORT_ENABLE_BASIC",
    "extended": "ORT_ENABLE_EXTENDED",
    "all": "ORT_ENABLE_ALL",
}
_IDLE = ("Identity", "Dropout")
_LAYOUT = ("Reshape", "Transpose", "Cast", "ReorderInput", "ReorderOutput")


def configure(options: Any, flags: Sequence[str]) -> Any:
    """Apply `--level=…`, `--verbose` and `key=value` entries of the session's configuration."""
    import onnxruntime

    for flag in flags:
        key, equals, value = flag.partition("=")
        if key == "--level" and value in _LEVELS:
            options.graph_optimization_level = getattr(onnxruntime.GraphOptimizationLevel, _LEVELS[value])
        elif flag == "--verbose":
            options.log_severity_level = 0
        elif equals and not key.startswith("-"):
            options.add_session_config_entry(key, value)
        else:
            raise InputError(
                f"ONNX Runtime has no flag {flag}. It takes --level={'|'.join(_LEVELS)}, --verbose, "
                "and settings of the session as key=value."
            )
    return options


def optimise(
    start: Callable[[Path, Any], Any], flags: Sequence[str], model: Path, out: Path
) -> list[tuple[str, str]]:
    """Write the optimised model, and return each node's name with the provider that took it."""
    import onnxruntime

    print(f"Loading {model} as an application would")
    start(model, configure(onnxruntime.SessionOptions(), flags))
    print(f"Writing {out}")
    # The last level lays tensors out for this very processor, which a model that is saved should not rely on.
    options = configure(onnxruntime.SessionOptions(), ["--level=extended", *flags])
    options.log_severity_level = min(options.log_severity_level % 4, 1)
    options.optimized_model_filepath = str(out)
    options.add_session_config_entry("session.record_ep_graph_assignment_info", "1")
    graph = read(model)
    # Otherwise the new model would point at the old one's data, from another folder.
    if len(graph.files) > 1 or sum(map(tensor_bytes, walk.tensors(graph.proto))) > MAX_INLINE:
        setting = "session.optimized_model_external_initializers_file_name"
        options.add_session_config_entry(setting, f"{out.name}.data")
    parts = start(model, options).get_provider_graph_assignment_info()
    return [(node.name, part.ep_name) for part in parts for node in part.get_nodes()]


def places(before: Graph, after: Graph, assigned: list[tuple[str, str]]) -> list[Place]:
    """Tensors that keep their names are the landmarks: the nodes between them were fused."""
    providers = dict(assigned)
    usual = max(set(providers.values()), key=list(providers.values()).count, default="CPUExecutionProvider")
    constant = constant_nodes(before)
    found = []
    for kernel in after.main.nodes:
        ends = [before.main.values[v.name] for v in kernel.writes if v.name in before.main.values]
        if not ends:
            continue  # a helper, which counts with the kernel behind it
        chain, reads = _behind(kernel.writes, lambda value: value.name in before.main.values)
        nodes, _ = _behind(ends, lambda value: value.name in after.main.values)
        # A node that does not descend from the kernel's inputs was folded, or merged with a twin.
        fed = {value.name for value in reads}
        members = []
        for node in sorted(nodes, key=lambda node: node.id):
            if any(value.name in fed for value in node.reads) or any(v in ends for v in node.writes):
                fed.update(value.name for value in node.writes)
                members.append(node)
        members = [node for node in members if node.op not in _IDLE and node not in constant] or members
        main = next((node for node in chain if node.op not in _LAYOUT), kernel)
        names = [main.name, *(node.name for node in members)]
        provider = next((providers[name] for name in names if name and name in providers), usual)
        found.append(Place(main.label, main.op, provider, tuple(node.id for node in members)))
    return found


def _behind(ends: list[Value], is_landmark: Callable[[Value], bool]) -> tuple[list[Node], list[Value]]:
    """The nodes from which `ends` come, as far back as the landmarks; and those landmarks."""
    nodes = list(dict.fromkeys(value.producer for value in ends if value.producer))
    seen, reached = set(nodes), []
    for node in nodes:  # grows
        for value in node.reads:
            if is_landmark(value):
                reached.append(value)
            elif value.producer and value.producer not in seen:
                seen.add(value.producer)
                nodes.append(value.producer)
    return nodes, reached
