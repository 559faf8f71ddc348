"""Takes doc strings, metadata and absolute paths out of a model. Exporters leave stack traces there."""

from collections.abc import Callable
from typing import Any
from xml.etree.ElementTree import tostring

from onnx import TensorProto

from onnxtool.core.sharing import without_local_paths
from onnxtool.graph.graph import Graph
from onnxtool.graph.io import wire
from onnxtool.graph.io.weights import location
from onnxtool.graph.openvino import ir_edit
from onnxtool.graph.openvino.graph import OpenVinoGraph

_REMARKS = {"doc_string", "metadata_props", "training_info", "quantization_annotation", "denotation"}
_NAMES = {"name", "input", "output", "dim_param", "producer_name", "producer_version"}


def without_remarks(graph: Graph) -> tuple[Graph, Callable[[str], str]]:
    """The bare graph, and what gives the name that a value has there."""
    names: dict[str, str] = {}

    def renamed(name: str) -> str:
        if name not in names and (short := without_local_paths(name)) != name:
            names[name] = f"{short}_{len(names)}"
        return names.get(name, name)

    if isinstance(graph, OpenVinoGraph):
        return _bare_ir(graph, renamed), renamed
    edited = graph.edit()
    _strip(edited.proto, graph, renamed)
    edited.proto.DiscardUnknownFields()
    return edited, renamed


def _strip(message: Any, graph: Graph, renamed: Callable[[str], str]) -> None:
    if isinstance(message, TensorProto) and location(message) == wire.IN_SOURCE:
        whole = graph.weights.tensor(message)  # a large one has its remarks in the file, beside its data
        if whole.doc_string or whole.metadata_props:
            message.CopyFrom(whole)
    for field, content in message.ListFields():
        if field.name in _REMARKS:
            message.ClearField(field.name)
        elif field.message_type:
            for part in [content] if hasattr(content, "ListFields") else content:
                _strip(part, graph, renamed)
        elif field.name in _NAMES and isinstance(content, str):
            setattr(message, field.name, renamed(content))
        elif field.name in _NAMES and not isinstance(content, bytes):
            content[:] = [renamed(name) if isinstance(name, str) else name for name in content]


def _bare_ir(graph: OpenVinoGraph, renamed: Callable[[str], str]) -> Graph:
    root = ir_edit.nets(graph)[graph.main].element
    before = tostring(root, encoding="utf-8")
    for element in list(root.iter()):
        element.attrib.update({key: renamed(text) for key, text in element.items()})
        for child in list(element):
            # A layer's `attribute`, such as "decompression", changes how it is compiled.
            is_remark = element.tag == "rt_info" and (
                child.tag != "attribute" or child.get("name") == "fused_names"
            )
            if is_remark or child.tag == "meta_data":
                element.remove(child)
    after = tostring(root, encoding="utf-8")
    return graph if after == before else graph.with_xml(after).with_weights({})
