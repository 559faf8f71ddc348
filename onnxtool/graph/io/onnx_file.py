"""Reads ONNX in its binary and text forms, and says what a file is when it is neither."""

from __future__ import annotations

import functools
import re

import onnx
from google.protobuf import descriptor_pb2, descriptor_pool, message_factory
from google.protobuf.message import DecodeError, Message
from onnx import ModelProto

from onnxtool.core import worker
from onnxtool.core.errors import ModelError
from onnxtool.graph.graph import Graph
from onnxtool.graph.io import wire
from onnxtool.graph.io.source import BytesSource, Source
from onnxtool.graph.io.weights import Weights, set_aside
from onnxtool.graph.onnx_graph import OnnxGraph

_EXPORT = "Export the model to ONNX first"
# Sizes or a name, then an element type as a number in field 2, where a model has its producer's name.
_TENSOR = (
    rb"(?s)((\x08[\x80-\xff]{0,9}[\0-\x7f])*|\x0a[\0-\x7f][^\x12]{0,127}?)"
    rb"\x10[\x01-\x28]([\x1a\"*2:BJRZbj]|\Z)"
)
_DATA = "such as a test's input or output, not a model. Give the .onnx file that it belongs to"
# What people open by mistake, by its first bytes.
_IMPOSTORS = [
    (rb"version https://git-lfs", "a Git LFS pointer, not the model. Run `git lfs pull` to fetch it"),
    (rb"(?is).{0,300}<(!doctype html|html)", "an HTML page, not a model. Download the raw file instead"),
    (_TENSOR, f"a tensor file, {_DATA}"),
    (rb"(?s)\x93NUMPY|PK\x03\x04.{26}[ -~]{1,200}\.npy", f"a NumPy tensor file, {_DATA}"),
    (rb"PK\x03\x04", f"a zip archive, perhaps a PyTorch or Keras checkpoint. Unpack it. {_EXPORT}"),
    (rb"\x1f\x8b", "a gzip archive. Unpack it first"),
    (rb"(?s).{257}ustar", "a tar archive. Unpack it first"),
    (rb"\x80[\x02-\x05]", f"a Python pickle, perhaps a PyTorch checkpoint. {_EXPORT}"),
    (rb"\x89HDF", f"an HDF5 file, perhaps a Keras model. {_EXPORT}"),
    (rb"GGUF", f"a GGUF file. {_EXPORT}"),
    (rb"(?s).{4}TFL3", f"a TensorFlow Lite model. {_EXPORT}"),
    (rb"(?s).{4}ORTM", "in ONNX Runtime's own format. Open the .onnx file that it was made from"),
    (rb'(?s).{4}\0{4}\{"', f"a safetensors file, which holds weights but no graph. {_EXPORT}"),
]
_TEXT_FORMS = [
    (rb"\s*\{", "json"),
    (rb"(\s*#.*\n)*\s*(<\s*\w+\s*:|[\w\"]+\s*\()", "onnxtxt"),
    (rb"(\s*#.*\n)*\s*(ir_version\s*:|(graph|opset_import)\s*:?\s*\{|producer_name\s*:)", "textproto"),
]
_BOM = b"\xef\xbb\xbf"


def from_proto(model: ModelProto) -> Graph:
    light, source = set_aside(model)
    return _graph(_parse(light.SerializeToString(), source), source, light.graph.name or "model")


def from_source(source: Source) -> Graph:
    if not source.size:
        raise ModelError(f"{source.name} is empty (0 bytes). Download or export it again.")
    name = source.title
    start = source.read(0, 1024).removeprefix(_BOM)
    if re.match(_TENSOR, start):  # its integers could parse as a graph
        raise ModelError(f"{source.name} is {_impostor(start)}.")
    for pattern, form in _TEXT_FORMS:
        if re.match(pattern, start) and not _impostor(start):
            return _from_text(source, name, form)
    try:
        model = _parse(wire.structure(source), source)
        return _graph(model, source, name, verbatim=True)
    except (wire.Malformed, _NoModel) as error:
        raise _explain(error, source, start) from None


class _NoModel(ModelError):
    """The bytes do not parse as a ModelProto, or it has no graph."""


def _graph(model: ModelProto, source: Source, name: str, *, verbatim: bool = False) -> Graph:
    if not model.HasField("graph"):
        raise _NoModel(f"{source.name} has no graph: it is incomplete, or no ONNX model. Export it again.")
    graph = OnnxGraph(model, Weights(source), name, verbatim=verbatim)
    _ = graph.index  # the limits on nodes and nesting apply now, not at some later use
    if source.owned():
        graph.weights.pin(model)
    return graph


def _impostor(start: bytes) -> str | None:
    return next((what for pattern, what in _IMPOSTORS if re.match(pattern, start)), None)


def _explain(error: Exception, source: Source, start: bytes) -> ModelError:
    if what := _impostor(start):
        return ModelError(f"{source.name} is {what}.")
    if isinstance(error, wire.Truncated) and start.startswith(b"\x08"):  # ir_version always comes first
        return ModelError(
            f"{source.name} is truncated: it ends early, after {source.size:,} of at least "
            f"{error.needed:,} bytes. Download or copy it again."
        )
    if isinstance(error, _NoModel):
        return ModelError(str(error))
    return ModelError(_damaged(source))


def _damaged(source: Source) -> str:
    return f"{source.name} is damaged, or no ONNX model. Download it again, or export the model to ONNX."


def _parse(data: bytes, source: Source) -> ModelProto:
    try:
        model = ModelProto.FromString(data)
    except DecodeError as error:
        if re.search("depth|recursion", str(error), re.IGNORECASE):
            raise wire.too_deep() from None
        raise _NoModel(_damaged(source)) from None
    try:
        _strict_model().FromString(data)
    except DecodeError:
        _spell_out_bytes(model)
    return model


@functools.cache
def _strict_model() -> type[Message]:
    """ModelProto under proto3's rules, whose parser tells at native speed whether all names are UTF-8."""
    file = descriptor_pb2.FileDescriptorProto.FromString(ModelProto.DESCRIPTOR.file.serialized_pb)
    file.syntax = "proto3"
    pool = descriptor_pool.DescriptorPool()
    pool.Add(file)
    return message_factory.GetMessageClass(pool.FindMessageTypeByName("onnx.ModelProto"))


def _spell_out_bytes(message: Message) -> None:
    """protobuf hands out bytes for a name that is not UTF-8; the rest of the program needs text."""

    def text(item: str | bytes) -> str:
        return item.decode(errors="backslashreplace") if isinstance(item, bytes) else item

    for field, value in message.ListFields():
        if field.type == field.TYPE_MESSAGE:
            for child in [value] if isinstance(value, Message) else value:
                _spell_out_bytes(child)
        elif field.type == field.TYPE_STRING and isinstance(value, str | bytes):
            setattr(message, field.name, text(value))
        elif field.type == field.TYPE_STRING:
            value[:] = [text(item) for item in value]


def _from_text(source: Source, name: str, form: str) -> Graph:
    # onnx's parser is recursive native code: deep nesting would overflow the kernel's stack.
    outcome = worker.call(_text_to_binary, source, form, lane="shapes")
    if not outcome.ok:
        title = {"json": "JSON", "onnxtxt": "text", "textproto": "protobuf text"}[form]
        said = " ".join(outcome.message.split())[:300].rstrip(".")
        raise ModelError(
            f"{source.name} is not a model in ONNX's {title} form ({said}). Correct it or export again."
        )
    parsed = _Parsed(outcome.value, source)
    return _graph(_parse(wire.structure(parsed), parsed), parsed, name)


def _text_to_binary(source: Source, form: str) -> bytes:
    text = source.read(0, source.size).decode("utf-8-sig")
    try:
        return onnx.serialization.registry.get(form).deserialize_proto(text, ModelProto()).SerializeToString()
    except onnx.parser.ParseError as error:  # its words come as bytes
        raise ValueError(error.args[0].decode(errors="backslashreplace")) from None


class _Parsed(BytesSource):
    """The binary form of a text file, whose external data lies beside that file."""

    def __init__(self, data: bytes, text: Source) -> None:
        super().__init__(data, text.name)
        self._text = text

    def sibling(self, location: str) -> Source:
        return self._text.sibling(location)

    def owned(self) -> list:
        return self._text.owned()

    def __reduce__(self) -> tuple:
        return _Parsed, (self._data, self._text)
