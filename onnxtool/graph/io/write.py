"""Writes a graph, with its weights, as an ONNX file."""

from pathlib import Path

import onnx
from onnx import TensorProto, numpy_helper

from onnxtool.core import worker
from onnxtool.core.errors import OutputError
from onnxtool.graph import walk
from onnxtool.graph.graph import Graph
from onnxtool.graph.io import wire
from onnxtool.graph.io.weights import is_small_and_external, location
from onnxtool.graph.types import tensor_bytes

MAX_INLINE = 1800 << 20  # protobuf stops at 2 GiB
_ALIGNMENT = 64


def write(graph: Graph, path: Path, *, external_data: bool | None = None, embed: bool = True) -> None:
    """Write in place. Weights go to `<name>.data` if asked, or if they do not fit in one file.

    Small tensors go into the model; without `embed`, only those that were there.
    """
    if external_data is None:
        external_data = sum(_stored_bytes(graph, t) for t in walk.tensors(graph.proto)) > MAX_INLINE
    form = onnx.serialization.registry.get_format_from_file_extension(path.suffix.lower()) or "protobuf"
    if external_data:
        model = _externalized(graph, path.with_name(path.name + ".data"), embed)
    elif form == "protobuf":
        return _stream(graph, path)
    else:
        model = graph.weights.filled(graph.proto)
    if form != "onnxtxt":
        path.write_bytes(onnx.serialization.registry.get(form).serialize_proto(model))
    elif (text := worker.call(_as_text, model, lane="shapes")).ok and text.value:
        path.write_bytes(text.value.encode())
    else:
        raise OutputError("ONNX's text form cannot hold all of this model. Save it as .onnx or .json.")
    return None


def _stored_bytes(graph: Graph, tensor: TensorProto) -> int:
    """The room that a tensor takes, whatever a damaged shape claims."""
    if location(tensor) == wire.IN_SOURCE:
        return graph.weights.span(tensor)[2]
    return tensor.ByteSize() if location(tensor) is None else tensor_bytes(tensor)


def printed(model: onnx.ModelProto) -> str:
    """ONNX's textual syntax, with the defaults of functions' attributes, which onnx's printer leaves out."""
    defaults: dict[str, str] = {}
    if any(function.attribute_proto for function in model.functions):
        model = walk.copy(model)
        for function in model.functions:
            for default in function.attribute_proto:
                line = onnx.printer.to_text(onnx.NodeProto(op_type="Op", attribute=[default]))
                function.attribute.append(f"onnxtool_default_{len(defaults)}_")
                defaults[function.attribute[-1]] = line[line.index("<") + 1 : line.rindex(">")]
            function.ClearField("attribute_proto")
    text = onnx.printer.to_text(model)
    for placeholder, spelt in defaults.items():
        text = text.replace(placeholder, spelt)
    return text


def _as_text(model: onnx.ModelProto) -> str | None:
    """The text, if the weights can be read back from it: the printer silently leaves some kinds out."""

    def data(tensor: TensorProto) -> object:
        if location(tensor) is not None or tensor.data_type == TensorProto.STRING:
            return location(tensor), tensor.string_data[:]
        return numpy_helper.to_array(tensor).tobytes()

    text = printed(model)
    pairs = zip(walk.tensors(model), walk.tensors(onnx.parser.parse_model(text)), strict=True)
    return text if all(data(before) == data(after) for before, after in pairs) else None


def _stream(graph: Graph, path: Path) -> None:
    """Write one initializer at a time, so that the model is never whole in memory."""
    rest = walk.copy(graph.proto)
    rest.graph.ClearField("initializer")
    rest = graph.weights.filled(rest)
    body = rest.graph.SerializeToString()
    rest.ClearField("graph")
    # Fields go in the order of their numbers, as usual: OpenVINO knows an ONNX file by its first ones.
    early = {f.name: v for f, v in rest.ListFields() if f.number < onnx.ModelProto.GRAPH_FIELD_NUMBER}
    for name in early:
        rest.ClearField(name)
    with path.open("wb") as file:
        file.write(onnx.ModelProto(**early).SerializeToString())
        # The graph's length is known only afterwards, so it is given five bytes whatever it needs.
        file.write(wire.header(onnx.ModelProto.GRAPH_FIELD_NUMBER, 1 << 28))
        start = file.tell()
        file.write(body)
        for tensor in graph.proto.graph.initializer:
            data = graph.weights.serialized(tensor)
            file.write(wire.header(onnx.GraphProto.INITIALIZER_FIELD_NUMBER, len(data)))
            file.write(data)
        length = file.tell() - start
        if length >= 1 << 31:
            raise OutputError("The model does not fit in one file of 2 GB. Save it with external data.")
        file.write(rest.SerializeToString())
        file.seek(start - 5)
        file.write(bytes(length >> 7 * i & 0x7F | (0x80 if i < 4 else 0) for i in range(5)))


def _externalized(graph: Graph, path: Path, embed: bool) -> onnx.ModelProto:
    model = walk.copy(graph.proto)
    with path.open("wb") as file:
        for tensor in walk.tensors(model):
            whole = graph.weights.tensor(tensor)
            small = tensor_bytes(tensor) <= wire.LARGE and (embed or not is_small_and_external(tensor))
            if small or tensor.data_type == TensorProto.STRING:
                tensor.CopyFrom(whole)
                continue
            data = whole.raw_data or numpy_helper.from_array(graph.weights.array(whole)).raw_data
            file.write(bytes(-file.tell() % _ALIGNMENT))
            for field in (*wire.PAYLOAD, "external_data"):
                tensor.ClearField(field)
            tensor.MergeFrom(wire.pointer(file.tell(), len(data), path.name))
            file.write(data)
    return model
