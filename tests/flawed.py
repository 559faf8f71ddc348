"""ONNX Runtime with a known flaw planted in it, for the kinds of fault that no real backend shows on cue."""

import onnx
from onnx import helper

from onnxtool.backends.onnxruntime.backend import OnnxRuntime


class Flawed(OnnxRuntime):
    """Computes the op `wrong` as `instead`. With `after`, only where it can be fused with that op."""

    def __init__(self, wrong, instead, *, after=None, fails=False):
        super().__init__()
        self.name, self.wrong, self.instead, self.after, self.fails = "flawed", wrong, instead, after, fails

    def load(self, path):
        model = onnx.load(path)
        hits = 0
        for graph in _graphs(model.graph):
            exposed = {info.name for info in graph.output}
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
