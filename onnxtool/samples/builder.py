"""Writes a model node by node, with names like those of an exported one."""

from __future__ import annotations

import contextlib
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import onnx
from onnx import GraphProto, ModelProto, TensorProto, helper, numpy_helper

Shape = Sequence[int | str]


class Builder:
    def __init__(self, name: str, outer: Builder | None = None) -> None:
        self.graph = GraphProto(name=name)
        self._random: np.random.Generator = outer._random if outer else np.random.default_rng(0)
        self._used: Counter[str] = outer._used if outer else Counter()
        self._scopes: list[str] = [*outer._scopes, name] if outer else []

    @contextlib.contextmanager
    def scope(self, name: str) -> Iterator[None]:
        self._scopes.append(name)
        yield
        self._scopes.pop()

    def _unique(self, name: str) -> str:
        self._used[name] += 1
        return name if self._used[name] == 1 else f"{name}_{self._used[name] - 1}"

    def input(self, name: str, shape: Shape, dtype: int = TensorProto.FLOAT) -> str:
        self.graph.input.append(helper.make_tensor_value_info(name, dtype, shape))
        return name

    def output(self, name: str, shape: Shape, dtype: int = TensorProto.FLOAT) -> None:
        """Make the last node's result an output called `name`."""
        self.graph.node[-1].output[0] = name
        self.graph.output.append(helper.make_tensor_value_info(name, dtype, shape))

    def stored(self, name: str, data: Any) -> str:
        name = self._unique(".".join([*self._scopes, name]))
        self.graph.initializer.append(numpy_helper.from_array(np.asarray(data), name))
        return name

    def random(self, name: str, *shape: int, spread: float = 0.2) -> str:
        return self.stored(name, self._random.normal(0, spread, shape).astype(np.float32))

    def __call__(self, op: str, *inputs: Any, **attributes: Any) -> str:
        """Add a node. An input that is no name is stored as a constant; a float as float32."""
        names = [
            item
            if isinstance(item, str)
            else self.stored("const", np.float32(item) if type(item) is float else item)
            for item in inputs
        ]
        name = self._unique("/".join(["", *self._scopes, op]))
        self.graph.node.append(helper.make_node(op, names, [f"{name}_output"], name, **attributes))
        return f"{name}_output"

    def model(self, opset: int) -> ModelProto:
        opsets = [helper.make_opsetid("", opset)]
        ir_version = onnx.helper.find_min_ir_version_for(opsets)
        return helper.make_model(
            self.graph, opset_imports=opsets, ir_version=ir_version, producer_name="onnxtool"
        )
