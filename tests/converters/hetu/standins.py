"""Objects that look like Hetu's, as its source describes them."""

import itertools
from types import SimpleNamespace

import numpy as np

_ids = itertools.count()


class NDArray:
    def __init__(self, array):
        self._array = array

    def asnumpy(self):
        return self._array


class Op:
    """`value` is what Hetu would compute; the exporter sees only its shape, through the executor."""

    def __init__(self, op_type, inputs, value, **attributes):
        self.op_type, self.inputs, self.id = op_type, list(inputs), next(_ids)
        self.name, self.dtype, self.const_attr = f"{op_type}{self.id}", np.float32, None
        self.value = np.asarray(value)
        vars(self).update(attributes)


def fed(name, value):
    return Op("PlaceholderOp", [], value, name=name, shape=None, dtype=value.dtype.type, tensor_value=None)


def weight(name, value):
    return Op("PlaceholderOp", [], value, name=name, shape=value.shape, tensor_value=None)


def subexecutor(outputs, *, ran=True, inference=True):
    nodes, stack = {}, list(outputs)
    while stack:
        node = stack.pop()
        if node not in nodes:
            nodes[node] = node.value.shape
            stack += node.inputs
    held = {n: n.shape and NDArray(n.value) for n in nodes if n.op_type == "PlaceholderOp"}
    config = SimpleNamespace(placeholder_to_arr_map=held)
    return SimpleNamespace(node_to_shape_map=nodes if ran else {}, inference=inference, config=config)


def executor(outputs, **options):
    part = subexecutor(outputs, **options)
    return SimpleNamespace(subexecutor={"default": part}, config=part.config)


def run(path, feeds):
    import onnxruntime

    return onnxruntime.InferenceSession(path).run(None, feeds)
