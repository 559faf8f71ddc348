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


TARGETS = {"opencv": opencv, "tract": tract, "tvm": tvm, "tensorrt-rtx": tensorrt_rtx}


def verdict(target, model, inputs, expected, tolerance=1e-3):
    """`refused`, `fails` when run, `wrong` or `ok`, from a process of its own. All three are files."""
    with tempfile.TemporaryDirectory() as folder:
        out = Path(folder, "outputs.npz")
        argv = [sys.executable, "-m", "tests.direct", target, *map(str, (model, inputs, out))]
        done = subprocess.run(argv, cwd=Path(__file__).parents[1], capture_output=True, text=True)
        if done.returncode:
            return "fails" if "\ncompiled\n" in done.stdout else "refused"
        if not out.exists():
            return "ok"
        with np.load(out) as got, np.load(expected) as wanted:
            pairs = zip(got.values(), wanted.values(), strict=True)
            return "ok" if all(_close(*pair, tolerance) for pair in pairs) else "wrong"


def _close(got, wanted, tolerance):
    return got.shape == wanted.shape and np.allclose(
        got, wanted, 0, tolerance * np.abs(wanted).max(initial=0)
    )


def main(target, model, inputs, out):
    given = np.load(inputs)
    feeds = {value.name: given[value.name] for value in onnx.load(model).graph.input if value.name in given}
    run = TARGETS[target](model, feeds)
    print("\ncompiled", flush=True)
    if run:
        np.savez(out, *run())


if __name__ == "__main__":
    main(*sys.argv[1:])
