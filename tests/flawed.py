"""ONNX Runtime with a known flaw planted in it, for the kinds of fault that no real backend shows on cue."""

import io

import onnx
from onnx import helper

from onnxtool.backends.onnxruntime.backend import OnnxRuntime
from onnxtool.backends.references import Evaluator


class Flawed(OnnxRuntime):
    """Computes the op `wrong` as `instead`. With `after`, only where it can be fused with that op.

    Exposing the tensor between them prevents that, unless the backend is `eager`.
    """

    def __init__(self, wrong, instead, *, after=None, fails=False, eager=False):
        super().__init__()
        self.eager = eager
        self.name, self.wrong, self.instead, self.after, self.fails = "flawed", wrong, instead, after, fails

    def load(self, path):
        model = onnx.load(path)
        hits = 0
        for graph in _graphs(model.graph):
            exposed = {info.name for info in graph.output if not self.eager}
            fusable = {n.output[0] for n in graph.node if n.op_type == self.after} - exposed
            for node in graph.node:
                if node.op_type == self.wrong and (not self.after or node.input[0] in fusable):
                    node.op_type, hits = self.instead, hits + 1
        return self.driver.load(model.SerializeToString(), **self.settings()), hits

    def loaded_facts(self, loaded):
        return super().loaded_facts(loaded[0])

    def execute(self, loaded, inputs):
        session, hits = loaded
        if hits and self.fails:
            raise RuntimeError("the fused kernel has no workspace")
        return super().execute(session, inputs)


class Noisy(OnnxRuntime):
    """Adds a tiny error to each result of the op `noisy`."""

    def __init__(self, noisy, error):
        super().__init__()
        self.name, self.noisy, self.error = "noisy", noisy, error

    def load(self, path):
        model = onnx.load(path)
        model.graph.initializer.append(helper.make_tensor("noise", onnx.TensorProto.FLOAT, [], [self.error]))
        for index, node in reversed(list(enumerate(model.graph.node))):
            if node.op_type == self.noisy:
                name, node.output[0] = node.output[0], f"{node.output[0]}/exact"
                model.graph.node.insert(index + 1, helper.make_node("Add", [node.output[0], "noise"], [name]))
        model.ir_version = max(model.ir_version, 4)
        return self.driver.load(model.SerializeToString(), **self.settings())


def _graphs(graph):
    yield graph
    for node in graph.node:
        for attribute in node.attribute:
            if attribute.HasField("g"):
                yield from _graphs(attribute.g)


class Narrow(OnnxRuntime):
    """Rounds the operands and the result of each product to `precision`, on any processor.

    With `exact`, the flag "--wide" switches that off. `wrong` names an op that it computes as another.
    """

    def __init__(self, precision, *, exact=False, wrong=None):
        super().__init__()
        self.name, self.format, self.wrong = "narrow", precision, wrong or {}
        self.exact_flags = ("--wide",) if exact else ()

    def settings(self):
        return OnnxRuntime().settings()

    def prepare(self):
        OnnxRuntime().prepare()

    def precision_of(self, outcome):
        return None if self.flags else self.format

    def rounds(self, node):
        return not self.flags and node.op_type in ("Gemm", "MatMul")

    def load(self, path):
        model, nodes = onnx.load(path), []

        def rounded(name, result):
            narrow = getattr(onnx.TensorProto, self.format.upper())
            nodes.append(helper.make_node("Cast", [name], [f"{result}/narrow"], to=narrow))
            # Between two casts alone, ONNX Runtime would keep the wide number.
            nodes.append(helper.make_node("Identity", [f"{result}/narrow"], [f"{result}/kept"]))
            nodes.append(helper.make_node("Cast", [f"{result}/kept"], [result], to=onnx.TensorProto.FLOAT))
            return result

        for node in model.graph.node:
            node.op_type = self.wrong.get(node.op_type, node.op_type)
            if not self.rounds(node):
                nodes.append(node)
                continue
            result = node.output[0]
            inputs = [rounded(name, f"{result}/{i}") for i, name in enumerate(node.input)]
            nodes.append(helper.make_node(node.op_type, inputs, [f"{result}/wide"]))
            nodes[-1].attribute.extend(node.attribute)
            rounded(f"{result}/wide", result)
        graph = model.graph
        model.graph.CopyFrom(helper.make_graph(nodes, "g", graph.input, graph.output, graph.initializer))
        return self.driver.load(model.SerializeToString(), **self.settings() | {"level": "ORT_DISABLE_ALL"})


class Half(Evaluator):
    """Computes a float32 model in float16 throughout, as an NPU does, with numpy's arithmetic."""

    name, precision = "half", "float16"

    def load(self, path):
        from onnxruntime.transformers.float16 import convert_float_to_float16
        from onnxruntime.transformers.onnx_model import OnnxModel

        model = convert_float_to_float16(onnx.load(path), keep_io_types=True, min_positive_val=6e-8)
        OnnxModel.graph_topological_sort(model.graph)
        return super().load(io.BytesIO(model.SerializeToString()))
