"""The targets called directly, as their manuals do. It shares no code with the drivers, which it judges.

    python -m tests.direct TARGET MODEL.onnx INPUTS.npz OUTPUTS.npz

Each function compiles a model and returns a function that runs it, or None if the target cannot run.
"""

import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import onnx
import psutil

import onnxtool
from tests import providers

_FALLS_BACK = "some nodes are left to the CPU"


def onnxruntime(path, inputs):
    import onnxruntime

    session = onnxruntime.InferenceSession(path)
    return lambda: session.run(None, inputs)


def openvino(path, inputs):
    """At float32, which every CPU has."""
    import openvino

    compiled = openvino.Core().compile_model(path, "CPU", {"INFERENCE_PRECISION_HINT": "f32"})
    return lambda: compiled(list(inputs.values())).to_tuple()


def qnn(path, inputs):
    """For the sizes of the inputs. By design, the CPU quantizes the inputs and dequantizes the outputs."""
    graph = onnx.load(path).graph
    ends = {value.name for value in graph.output}
    meant = {n.name for n in graph.node if n.op_type == "QuantizeLinear" and n.input[0] in inputs}
    meant |= {n.name for n in graph.node if n.op_type == "DequantizeLinear" and n.output[0] in ends}
    shapes = {name: array.shape for name, array in inputs.items()}
    left, _, outputs = providers.directly("qnn", path, shapes, inputs)
    if not meant.issuperset(left):
        print(_FALLS_BACK)
    return lambda: outputs


def iree(path, inputs):
    from iree import compiler, runtime

    with tempfile.TemporaryDirectory() as folder:
        source = str(Path(folder, "model.mlir"))
        importer = [sys.executable, "-m", "iree.compiler.tools.import_onnx"]
        subprocess.run([*importer, path, "-o", source], check=True)
        host = ["--iree-llvmcpu-target-cpu=host"]
        built = compiler.compile_file(source, target_backends=["llvm-cpu"], extra_args=host)

    def run():
        module = runtime.load_vm_flatbuffer(built, driver="local-sync")
        got = module[onnx.load(path).graph.name](*inputs.values())
        return [np.array(tensor) for tensor in (got if isinstance(got, list | tuple) else [got])]

    return run


def opencv(path, inputs):
    import cv2

    net = cv2.dnn.readNet(path)
    assert not net.empty()

    def run():
        for name in inputs:
            net.setInput(cv2.Mat(inputs[name], wrap_channels=False), name)
        return net.forward([value.name for value in onnx.load(path).graph.output])

    return run


def tract(path, inputs):
    import tract

    plan = tract.onnx().load(path).into_model().into_runnable()
    return lambda: [tensor.to_numpy() for tensor in plan.run(list(inputs.values()))]


def tvm(path, inputs):
    import tvm
    from tvm import relax
    from tvm.relax.frontend.onnx import from_onnx

    built = tvm.compile(relax.transform.DecomposeOpsForInference()(from_onnx(onnx.load(path))), "llvm")

    def run():
        got = relax.VirtualMachine(built, tvm.cpu())["main"](*map(tvm.runtime.tensor, inputs.values()))
        return [tensor.numpy() for tensor in ([got] if hasattr(got, "numpy") else got)]

    return run


def tensorrt_rtx(path, inputs):
    """For the sizes of the inputs."""
    import tensorrt_rtx_bindings as trt

    log = trt.Logger()
    builder = trt.Builder(log)
    network, config = builder.create_network(), builder.create_builder_config()
    parser = trt.OnnxParser(network, log)
    assert parser.parse_from_file(path)
    profile = builder.create_optimization_profile()
    for name, array in inputs.items():
        profile.set_shape(name, array.shape, array.shape, array.shape)
    config.add_optimization_profile(profile)
    assert builder.build_serialized_network(network, config) is not None


TARGETS = {
    target.__name__.replace("_", "-"): target
    for target in (onnxruntime, openvino, opencv, tract, tensorrt_rtx, qnn, tvm, iree)
}


def verdict(target, model, inputs, expected, tolerance=1e-3, timeout=None):
    """`refused`, `hangs`, `fails` when run, `wrong`, `falls back` or `ok`, from a process of its own.

    `model`, `inputs` and `expected` are files.
    """
    with tempfile.TemporaryDirectory() as folder:
        out = Path(folder, "outputs.npz")
        argv = [sys.executable, "-m", "tests.direct", target, *map(str, (model, inputs, out))]
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL, "text": True}
        with psutil.Popen(argv, cwd=Path(__file__).parents[1], **pipes) as child:
            try:
                said, _ = child.communicate(timeout=timeout)
            except subprocess.TimeoutExpired:
                for process in (*child.children(recursive=True), child):
                    process.kill()
                return "hangs"
        if child.returncode:
            return "fails" if "\ncompiled\n" in said else "refused"
        if not out.exists():
            return "ok"
        with np.load(out) as got, np.load(expected) as wanted:
            pairs = zip(got.values(), wanted.values(), strict=True)
            if not all(_close(*pair, tolerance) for pair in pairs):
                return "wrong"
        return "falls back" if _FALLS_BACK in said else "ok"


def _close(got, wanted, tolerance):
    return got.shape == wanted.shape and np.allclose(
        got, wanted, 0, tolerance * np.abs(wanted).max(initial=0)
    )


def main(target, model, inputs, out):
    onnxtool.silence_telemetry()
    given = np.load(inputs)
    feeds = {value.name: given[value.name] for value in onnx.load(model).graph.input if value.name in given}
    run = TARGETS[target](model, feeds)
    print("\ncompiled", flush=True)
    if run:
        np.savez(out, *run())


if __name__ == "__main__":
    main(*sys.argv[1:])
