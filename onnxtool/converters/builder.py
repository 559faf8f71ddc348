"""What an exporter's handlers build ONNX nodes with."""

from __future__ import annotations

import functools
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx
from onnx import NodeProto, TensorProto, TypeProto, helper, numpy_helper

from onnxtool.converters.job import Unsupported
from onnxtool.converters.names import Names
from onnxtool.core import worker
from onnxtool.core.errors import did_you_mean
from onnxtool.graph import schemas
from onnxtool.graph.types import Dim, dtype_of, shape_of

_SHAPING_ELEMENTS = 64  # a larger constant is no shape or list of axes, so inference need not see it


@dataclass(eq=False)
class Tensor:
    """A value of the ONNX graph. In `dims`, a size that follows the batch is a name or None."""

    name: str
    dtype: np.dtype[Any]
    dims: tuple[Dim, ...] | None
    shape: tuple[int, ...] | None = None  # as the framework ran it; known for a handler's inputs
    data: bytes = b""  # a small constant, as a serialized TensorProto without a name

    @property
    def rank(self) -> int:
        if self.dims is None:
            raise Unsupported(f"The rank of {self.name} is not known.", "shape")
        return len(self.dims)

    def varies(self, axis: int) -> bool:
        """Whether the size along an axis follows the batch."""
        return self.dims is None or not isinstance(self.dims[axis], int)

    @property
    def type(self) -> TypeProto:
        return helper.make_tensor_type_proto(helper.np_dtype_to_tensor_dtype(self.dtype), self.dims)


class Builder:
    """Adds nodes for one framework node at a time, and checks each as it is added."""

    def __init__(self, opset: int, names: Names, batch_size: int | None) -> None:
        self.opset = opset
        self.batch_size = batch_size  # the size that the symbolic batch had when the framework ran
        self.shape: tuple[int, ...] | None = None  # of the current node's output, as the framework ran it
        self.nodes: list[NodeProto] = []
        self.constants: list[TensorProto] = []
        self._names = names
        self._scope = ""

    def begin(self, name: str, shape: tuple[int, ...] | None) -> None:
        self._scope, self.shape = name, shape

    def constant(self, value: Any, dtype: Any = None) -> Tensor:
        array = np.asarray(value, dtype)
        stored = numpy_helper.from_array(array)
        small = stored.SerializeToString() if array.size <= _SHAPING_ELEMENTS else b""
        stored.name = self._names.new(f"{self._scope}/const")
        self.constants.append(stored)
        return Tensor(stored.name, array.dtype, array.shape, array.shape, small)

    def cast(self, tensor: Tensor, dtype: Any) -> Tensor:
        to = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
        return tensor if tensor.dtype == dtype else self.op("Cast", tensor, to=to)

    def op(self, op_type: str, /, *inputs: Any, **attributes: Any) -> Tensor:
        """Add a node with one output, and return that.

        An input may be None, to omit it; an array; a list, which becomes int64 if it holds whole numbers;
        or a number, which takes the type of the last tensor among the inputs.
        """
        if schemas.schema(op_type, "", self.opset) is None:
            if later := schemas.versions(op_type):
                raise Unsupported(f"{op_type} needs opset {later[0].since_version} or later.", "opset")
            raise ValueError(f"ONNX has no op {op_type!r}.{did_you_mean(op_type, schemas.op_names())}")
        like = next((item.dtype for item in reversed(inputs) if isinstance(item, Tensor)), None)
        given = [self._tensor(item, like) for item in inputs]
        # Under neutral names, like nodes ask the worker once.
        neutral = [f"input{place}" if item else "" for place, item in enumerate(given)]
        node = helper.make_node(op_type, neutral, ["output"], **attributes)
        facts = tuple(
            (n, t.type.SerializeToString(), t.data) for n, t in zip(neutral, given, strict=True) if t
        )
        type_ = _output_type(node.SerializeToString(), self.opset, facts)
        node.input[:] = [item.name if item else "" for item in given]
        node.name = node.output[0] = self._names.new(f"{self._scope}/{op_type}")
        self.nodes.append(node)
        return Tensor(node.name, helper.tensor_dtype_to_np_dtype(dtype_of(type_)), shape_of(type_))

    def _tensor(self, item: Any, like: Any) -> Tensor | None:
        if item is None or isinstance(item, Tensor):
            return item
        if isinstance(item, list | tuple) and all(isinstance(size, int | np.integer) for size in item):
            return self.constant(item, np.int64)
        return self.constant(item, None if isinstance(item, np.ndarray | np.generic) else like)


@functools.lru_cache(maxsize=4096)
def _output_type(node: bytes, opset: int, inputs: tuple[tuple[str, bytes, bytes], ...]) -> TypeProto:
    outcome = worker.call(_infer, node, opset, inputs, lane="shapes")
    if not outcome.ok:
        raise ValueError(f"ONNX refuses its {NodeProto.FromString(node).op_type}: {outcome.message.strip()}")
    return outcome.value


def _infer(serialized: bytes, opset: int, inputs: tuple[tuple[str, bytes, bytes], ...]) -> TypeProto:
    node = NodeProto.FromString(serialized)
    return onnx.shape_inference.infer_node_outputs(
        onnx.defs.get_schema(node.op_type, opset),
        node,
        {name: TypeProto.FromString(type_) for name, type_, _ in inputs},
        {name: TensorProto.FromString(data) for name, _, data in inputs if data},
        opset_imports=[helper.make_opsetid("", opset)],
    )["output"]
