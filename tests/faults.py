"""Plants known faults in a real model, and asks a backend for its verdict without onnxtool's help."""

import random

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

import onnxtool as ot
from onnxtool.core import worker
from onnxtool.graph.types import dtype_of, shape_of


def compile_directly(source, backend):
    if backend == "openvino":
        import openvino

        core = openvino.Core()
        core.compile_model(core.read_model(source), "CPU")
    else:
        import onnxruntime

        onnxruntime.InferenceSession(source, providers=["CPUExecutionProvider"])


def compiles(model, backend):
    return worker.call(compile_directly, model.SerializeToString(), backend).ok


# Each fault stands between the float tensors `x` and `y`. Its guilty nodes have outputs that end in "!".
def custom_op(x, y, rank):
    return [("Mystery", [x], f"{y}!", {"domain": "acme"}), ("Relu", [f"{y}!"], y, {})]


def float64_atan(x, y, rank):
    return [
        ("Cast", [x], f"{y}/wide", {"to": TensorProto.DOUBLE}),
        ("Atan", [f"{y}/wide"], f"{y}!", {}),
        ("Cast", [f"{y}!"], y, {"to": TensorProto.FLOAT}),
    ]


def bool_where(x, y, rank):
    return [
        ("Cast", [x], f"{y}/set", {"to": TensorProto.BOOL}),
        ("Not", [f"{y}/set"], f"{y}/unset", {}),
        ("Where", [f"{y}/set", f"{y}/unset", f"{y}/set"], f"{y}!", {}),
        ("Cast", [f"{y}!"], y, {"to": TensorProto.FLOAT}),
    ]


def relu_clip(x, y, rank):
    return [
        ("Cast", [x], f"{y}/wide", {"to": TensorProto.DOUBLE}),
        ("Relu", [f"{y}/wide"], f"{y}/relu!", {}),
        ("Clip", [f"{y}/relu!", np.float64(-1), np.float64(6)], f"{y}!", {}),
        ("Cast", [f"{y}!"], y, {"to": TensorProto.FLOAT}),
    ]


def det(x, y, rank):
    return [
        ("Slice", [x, np.array([0, 0]), np.array([1, 1]), np.array([-2, -1])], f"{y}/corner", {}),
        ("Det", [f"{y}/corner"], f"{y}!", {}),
        ("ReduceMax", [f"{y}!"], f"{y}/most", {"keepdims": 0}),
        ("Add", [x, f"{y}/most"], y, {}),
    ]


def pad_wrap(x, y, rank):
    return [("Pad", [x, np.zeros(2 * rank, np.int64)], f"{y}!", {"mode": "wrap"}), ("Relu", [f"{y}!"], y, {})]


FAULTS = {"onnxruntime": [custom_op, float64_atan, bool_where], "openvino": [custom_op, det, pad_wrap]}


def plant(path, faults, seed):
    """The model with each fault behind a seeded choice of node, and the outputs of the guilty nodes."""
    graph, model = ot.load(path).graph, onnx.load(path)
    sites = [
        value
        for node in graph.main.nodes
        for value in node.writes[:1]
        if node in graph.live and not node.is_constant and value not in graph.outputs
        if dtype_of(graph.types.get(value)) == TensorProto.FLOAT
        and len(shape_of(graph.types[value]) or ()) >= 2
    ]
    chosen = zip(random.Random(seed).sample(sites, len(faults)), faults, strict=True)
    guilty = set()
    for value, fault in sorted(chosen, key=lambda pair: -pair[0].producer.id):
        producer = model.graph.node[value.producer.id]
        producer.output[0] = f"{value.name}/before"
        steps = fault(producer.output[0], value.name, len(shape_of(graph.types[value])))
        for offset, (op, inputs, output, attributes) in enumerate(steps, 1):
            names = [item if isinstance(item, str) else f"{output}/{i}" for i, item in enumerate(inputs)]
            stored = [(item, name) for item, name in zip(inputs, names, strict=True) if item is not name]
            model.graph.initializer.extend(numpy_helper.from_array(np.asarray(a), name) for a, name in stored)
            node = helper.make_node(op, names, [output], f"{output}/{op}", **attributes)
            model.graph.node.insert(value.producer.id + offset, node)
            if output.endswith("!"):
                guilty.add(output)
    model.opset_import.add(domain="acme", version=1)
    return model, guilty
