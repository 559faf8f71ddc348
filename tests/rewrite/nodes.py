"""One-node models of ops that the node suite lacks, with ONNX Runtime's kernel as the judge."""

import numpy as np
import onnx
from onnx import helper, numpy_helper

import onnxtool as ot
from onnxtool.backends.references import Unoptimized
from onnxtool.experiment.closeness import difference
from tests.rewrite.suite import rewritten
from tests.support import trials

RUNTIME = Unoptimized()


def normal(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).normal(size=shape).astype(np.float32)


def run(model, feeds):
    outcome = trials(RUNTIME).run(ot.load(model).graph, feeds)
    assert outcome.ok, outcome.message
    return outcome.value


def one_node(op, inputs, *, domain="", version=1, opset=18, outputs=1, fed=1, open_axes=(0,), **attributes):
    """The model, its feeds and its outputs. The first `fed` inputs are fed, and the rest are stored."""
    names = ["" if x is None else f"x{position}" for position, x in enumerate(inputs)]
    feeds = {name: np.asarray(x) for name, x in zip(names[:fed], inputs, strict=False) if name}
    stored = [numpy_helper.from_array(np.asarray(x), n) for n, x in zip(names, inputs, strict=True) if n]
    attributes = {name.rstrip("_"): value for name, value in attributes.items()}  # `opset_` is the op's own
    node = helper.make_node(op, names, [f"y{i}" for i in range(outputs)], domain=domain, **attributes)

    def declared(name, x, opened):
        shape = [None if axis in opened else size for axis, size in enumerate(x.shape)]
        return helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(x.dtype), shape)

    starts = [declared(name, x, open_axes) for name, x in feeds.items()]
    ends = [onnx.ValueInfoProto(name=name) for name in node.output]
    graph = helper.make_graph([node], "g", starts, ends, [t for t in stored if t.name not in feeds])
    imports = [helper.make_opsetid(*item) for item in ({domain: version} | {"": opset}).items()]
    model = helper.make_model(graph, opset_imports=imports, ir_version=10)
    expected = run(model, feeds)
    for end in model.graph.output:
        if isinstance(y := expected[end.name], np.ndarray):
            end.CopyFrom(declared(end.name, y, range(y.ndim)))
    return model, feeds, expected


def agrees(rule, model, feeds, expected, *, steps=0, tolerance=None):
    """Asserts that a rule gives standard nodes with the same numbers, to within `steps` for integers."""
    handler = next(entry.handler for entry in ot.rules if entry.name == rule)
    graph = rewritten(model, handler).graph
    assert not any(node.domain or node.op == model.graph.node[0].op_type for node in graph.nodes)
    actual = run(ot.Model(graph), feeds)
    for name, y in expected.items():
        gap = difference(actual[name], y, tolerance=tolerance)
        assert actual[name].dtype == y.dtype
        assert gap.ok or (y.dtype.kind in "iu" and gap.absolute <= steps), f"{name} is {gap}"
    return graph
