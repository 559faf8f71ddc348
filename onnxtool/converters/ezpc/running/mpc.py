"""Runs the IR among three local processes: a client with the data, a server with the weights, a helper."""

from __future__ import annotations

import importlib.util
import os
import pickle
import sys
from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import replace

import numpy as np

from onnxtool.converters.ezpc.codec import weight_integers
from onnxtool.converters.ezpc.lowering import ir
from onnxtool.converters.ezpc.running.interpret import RunError
from onnxtool.converters.ezpc.seedot import Array
from onnxtool.core import cleanup, progress
from onnxtool.core.errors import BackendError
from onnxtool.core.process import Child, describe_exit

ROLES = ("client", "server", "helper")


def run(program: ir.Program, inputs: Mapping[str, Array], *, timeout: float | None) -> list[Array]:
    """What the program prints for the client. Each process is given its own secrets and no others."""
    if importlib.util.find_spec("mpyc") is None:
        raise BackendError("Running among parties needs MPyC. Get it with `pip install mpyc`.")
    weights = {weight.buffer.name: weight_integers(weight) for weight in program.weights}
    bare = [(ir.Input(step.buffer) if isinstance(step, ir.Input) else step, n) for step, n in program.steps]
    progress.report("Computing among three parties")
    with cleanup.scratch() as folder, ExitStack() as stack:
        parties = []
        for index, secrets in enumerate((dict(inputs), weights, {})):
            (folder / f"job{index}").write_bytes(pickle.dumps((replace(program, steps=bare), secrets)))
            argv = [sys.executable, "-m", f"{__package__}.party", str(folder), str(index)]
            parties.append(Child(argv, env={"PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path))}))
            stack.callback(parties[-1].kill)

        def ended(seconds: float) -> bool:
            # The others would wait for ever for a party that has failed.
            return parties[0].exited(seconds) or any(party.process.poll() for party in parties)

        if limit := parties[0].watch(ended, timeout, None):
            raise RunError(f"The parties gave {limit[1]}. Raise `timeout`, or use a smaller model.")
        for role, party in zip(ROLES, parties, strict=True):
            if code := party.process.poll():
                said = party.take_log().strip().rpartition("\n")[2]
                raise RunError(f"The {role} failed ({describe_exit(code)}): {said}")
        with np.load(folder / "printed.npz") as printed:
            return list(printed.values())
