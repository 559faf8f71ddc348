"""Reads the structure of a binary ONNX file and leaves its large tensors where they lie.

Only messages that are large enough to hold a weight are walked here; protobuf parses all the rest.
"""

from __future__ import annotations

from collections.abc import Iterator

from onnx import TensorProto

from onnxtool.core.errors import ModelError
from onnxtool.graph.io.source import Source

MAX_NODES = 2_000_000
MAX_NESTING = 30  # protobuf parses 100 levels of messages, and a body takes three
LARGE = 2048  # bytes; smaller tensors stay in the structure, where shape inference needs them
IN_SOURCE = "#source"  # the location of a tensor whose whole message lies in the model's own file

# By message, the fields on the way to a tensor.
_CHILDREN = {
    "model": {7: "graph", 25: "function"},
    "graph": {1: "node", 5: "tensor", 15: "sparse"},
    "function": {7: "node", 11: "attribute"},
    "node": {5: "attribute"},
    "attribute": {5: "tensor", 6: "graph", 10: "tensor", 11: "graph", 22: "sparse", 23: "sparse"},
    "sparse": {1: "tensor", 2: "tensor"},
}
PAYLOAD = ("float_data", "int32_data", "int64_data", "raw_data", "double_data", "uint64_data")
_PAYLOAD_FIELDS = {TensorProto.DESCRIPTOR.fields_by_name[name].number for name in PAYLOAD}
_LISTS = (7, 8, 9)  # an attribute's floats, ints and strings
_MAX_TENSOR_FIELDS = 256
_VARINT, _BYTES = 0, 2
_FIXED = {1: 8, 5: 4}


class Malformed(Exception):
    """The bytes are no protobuf message."""


class Truncated(Malformed):
    """A field runs past the end of the file."""

    def __init__(self, needed: int) -> None:
        self.needed = needed


def too_many_nodes() -> ModelError:
    return ModelError(f"The model has more than {MAX_NODES:,} nodes, which is the limit. Split it first.")


def too_deep() -> ModelError:
    return ModelError(
        f"The model nests graphs more than {MAX_NESTING} levels deep, which is the limit. Flatten it first."
    )


def structure(source: Source, *, large: int = LARGE) -> bytes:
    """A serialized ModelProto in which each large tensor only points to its place in `source`."""
    return _Walker(source, large).message("model", 0, source.size, 0)


def pointer(offset: int, length: int, location: str = IN_SOURCE) -> TensorProto:
    """The fields that mark a tensor as lying at `offset` in a file."""
    stub = TensorProto(data_location=TensorProto.EXTERNAL)
    for key, value in (("location", location), ("offset", offset), ("length", length)):
        stub.external_data.add(key=key, value=str(value))
    return stub


def header(field: int, length: int) -> bytes:
    """The bytes that open a field of `length` bytes."""
    out = bytearray()
    for number in (field << 3 | _BYTES, length):
        while number > 0x7F:
            out.append(number & 0x7F | 0x80)
            number >>= 7
        out.append(number)
    return bytes(out)


class _Walker:
    def __init__(self, source: Source, large: int) -> None:
        self._source = source
        self._large = large
        self._nodes = 0
        self._start, self._window = 0, b""

    def message(self, kind: str, start: int, end: int, depth: int) -> bytes:
        if kind == "tensor":
            return self._tensor(start, end)
        if kind == "graph":
            depth += 1
            if depth > MAX_NESTING + 1:
                raise too_deep()
        children = _CHILDREN[kind]
        out = bytearray()
        for field, wire, first, body, stop in self._fields(start, end):
            if kind == "attribute" and field in _LISTS:  # a forest has millions of items, and no tensor there
                return self._bytes(start, end)
            child = children.get(field) if wire == _BYTES else None
            if child == "node":
                self._nodes += 1
                if self._nodes > MAX_NODES:
                    raise too_many_nodes()
            if child and stop - body > self._large:
                inner = self.message(child, body, stop, depth)
                out += header(field, len(inner)) + inner
            else:
                out += self._bytes(first, stop)
        return bytes(out)

    def _tensor(self, start: int, end: int) -> bytes:
        out = bytearray()
        skipped = 0
        for index, (field, wire, first, body, stop) in enumerate(self._fields(start, end)):
            # So many fields are strings or unpacked numbers, which protobuf reads much faster.
            if index > _MAX_TENSOR_FIELDS or field == TensorProto.EXTERNAL_DATA_FIELD_NUMBER:
                return self._bytes(start, end)
            if field in _PAYLOAD_FIELDS and wire == _BYTES:
                skipped += stop - body
            else:
                out += self._bytes(first, stop)
        if skipped <= self._large:
            return self._bytes(start, end)
        return bytes(out) + pointer(start, end - start).SerializeToString()

    def _fields(self, at: int, end: int) -> Iterator[tuple[int, int, int, int, int]]:
        """Each field's number, wire type, first byte, the first byte of its content, and its end."""
        while at < end:
            tag, body = self._varint(at)
            field, wire = tag >> 3, tag & 7
            if wire == _BYTES:
                length, body = self._varint(body)
                stop = body + length
            elif wire == _VARINT:
                stop = self._varint(body)[1]
            elif wire in _FIXED:
                stop = body + _FIXED[wire]
            else:
                raise Malformed
            if stop > end or not field:
                raise Truncated(stop) if field and end == self._source.size else Malformed
            yield field, wire, at, body, stop
            at = stop

    def _varint(self, at: int) -> tuple[int, int]:
        index = at - self._start
        if 0 <= index < len(self._window) and self._window[index] < 0x80:
            return self._window[index], at + 1
        value = 0
        data = self._bytes(at, min(at + 10, self._source.size))
        for index, byte in enumerate(data):
            value |= (byte & 0x7F) << 7 * index
            if byte < 0x80:
                return value, at + index + 1
        raise Malformed if len(data) == 10 else Truncated(at + len(data) + 1)

    def _bytes(self, start: int, end: int) -> bytes:
        if start < self._start or end > self._start + len(self._window):
            self._start, self._window = start, self._source.read(start, max(end - start, self._source.block))
        return self._window[start - self._start : end - self._start]
