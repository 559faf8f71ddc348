"""Numbers to and from the integers that the program reads and prints."""

from __future__ import annotations

import math
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from onnxtool.converters.ezpc import stored
from onnxtool.converters.ezpc.lowering import ir
from onnxtool.converters.ezpc.seedot import Array, Port
from onnxtool.core import progress
from onnxtool.core.display import count
from onnxtool.core.errors import InputError, did_you_mean
from onnxtool.core.files import PathLike
from onnxtool.graph.types import shape_text

_CHUNK = 1 << 20
_INTEGERS = re.compile(r"(\s*-?[0-9]{1,20}(?![0-9-]))+\s*")


@dataclass(frozen=True)
class Codec:
    """The client's side of a program. It needs `names.json` only: neither the model nor its weights."""

    inputs: list[Port]
    outputs: list[Port]
    scale: int
    bitlength: int

    @classmethod
    def load(cls, path: PathLike) -> Codec:
        """From the `names.json` of a conversion, or the folder that holds it."""

        def build(names: dict[str, Any]) -> Codec:
            inputs, outputs = (
                [Port(**p) for p in stored.frozen(names[key])] for key in ("inputs", "outputs")
            )
            return cls(inputs, outputs, int(names["scale"]), int(names["bitlength"]))

        return stored.read(path, "names", build)

    def encode(self, inputs: Any) -> str:
        """The client's stdin. `inputs` is a dict by name, or the array of an only input."""
        return b"".join(map(_as_text, self.integers(inputs).values())).decode()

    def decode(self, text: str | bytes, *, raw: bool = False) -> dict[str, Array]:
        """The outputs by name, from all that the program printed. With `raw`, its integers."""
        lines = (text.decode(errors="replace") if isinstance(text, bytes) else text).splitlines()
        numbers = [int(word) for line in lines if _INTEGERS.fullmatch(line) for word in line.split()]
        sizes = [math.prod(port.shape) for port in self.outputs if port.variable]
        if len(numbers) != sum(sizes):
            raise InputError(
                f"The text holds {count(len(numbers), 'integer')}, but the program prints {sum(sizes):,}. "
                "Give the whole of what it printed for the client."
            )
        half = 1 << self.bitlength - 1
        if not all(-half <= number < 2 * half for number in numbers):
            raise InputError(f"The text holds a number of over {self.bitlength} bits. Check `--bitlen`.")
        signed = np.array([(number + half) % (2 * half) - half for number in numbers], np.int64)
        return self.results(np.split(signed, np.cumsum(sizes))[:-1], raw=raw)

    def integers(self, inputs: Any) -> dict[str, Array]:
        """The encoded inputs, by the names of their buffers."""
        names = [port.name for port in self.inputs]
        if not isinstance(inputs, Mapping):
            if len(names) != 1:
                raise InputError(f"Give the inputs as a dict by name: {', '.join(names) or 'it has none'}.")
            inputs = {names[0]: inputs}
        for name in inputs:
            if name not in names:
                hint = did_you_mean(str(name), names)
                raise InputError(f"There is no input {name!r}.{hint} It takes: {', '.join(names) or 'none'}.")
        if absent := [name for name in names if name not in inputs]:
            raise InputError(f"No value was given for the input {', '.join(absent)}.")
        return {
            port.variable: self._encoded(port, inputs[port.name]) for port in self.inputs if port.variable
        }

    def _encoded(self, port: Port, given: Any) -> Array:
        try:
            array = np.asarray(given)
        except (ValueError, TypeError, RuntimeError) as error:
            raise InputError(f"The input {port.name} is not an array: {error}") from error
        if array.dtype.kind not in "biuf":
            raise InputError(f"The input {port.name} must hold {port.dtype} numbers, not {array.dtype}.")
        if array.shape != port.shape and not (array.size == 1 == math.prod(port.shape)):
            raise InputError(
                f"The program was compiled for {port.name} of shape {shape_text(port.shape)}, "
                f"not {shape_text(array.shape)}."
            )
        with np.errstate(all="ignore"):
            typed = array.astype(port.dtype)
        if not np.isfinite(typed).all():
            raise InputError(f"The input {port.name} holds NaN or infinity, which fixed point lacks.")
        if typed.dtype.kind != "f" and not np.array_equal(typed, array):
            raise InputError(f"The input {port.name} holds numbers that {port.dtype} does not.")
        peak = max(typed.max().item(), -int(typed.min().item()))
        if peak >= 2 ** (self.bitlength - 1 - self._scale(port)):
            raise InputError(
                f"The input {port.name} reaches {peak:.3g}, which overflows {self.bitlength} bits at scale "
                f"{self.scale}. Lower `scale`, or make the input smaller."
            )
        return fixed_point(typed, self._scale(port))

    def _scale(self, port: Port) -> int:
        return self.scale if port.dtype.startswith("float") else 0

    def results(self, printed: Sequence[Array], *, raw: bool) -> dict[str, Array]:
        """The outputs by name, from the integers of each `output` statement."""
        arrays = iter(printed)
        results = {}
        for port in self.outputs:
            value = next(arrays) if port.variable else np.zeros(0, np.int64)
            if not raw and self._scale(port):
                value = value / 2.0**self.scale
                value = _finished(value, *port.finish) if port.finish else value
            results[port.name] = value.astype(np.int64 if raw else port.dtype).reshape(port.shape)
        return results


def _finished(logits: Array, op: str, *sizes: int) -> Array:
    logits = logits.reshape(sizes)
    logits = logits - logits.max(1, keepdims=True)
    logs = logits - np.log(np.exp(logits).sum(1, keepdims=True))
    return np.exp(logs) if op == "Softmax" else logs


def fixed_point(array: Array, scale: int) -> Array:
    """`array` × 2^scale, rounded toward zero."""
    scaled = np.multiply(array, 2.0**scale, dtype=np.float64) if array.dtype.kind == "f" else array
    return np.asarray(scaled).astype(np.int64, order="C")


def weight_integers(weight: ir.Input, array: Array | None = None) -> Array:
    """The encoding of a weight, or of `array` if that is a part of it."""
    given = weight.array if array is None else array
    return fixed_point(np.asarray(given), weight.buffer.scale - weight.shift) << weight.shift


def weights_text(program: ir.Program) -> Iterator[bytes]:
    """The server's stdin, in pieces, since it is several times the size of the model."""
    weights = program.weights
    for done, weight in enumerate(weights):
        flags: Any = ["external_loop", "buffered"]
        for part in np.nditer(np.asarray(weight.array), flags, buffersize=_CHUNK, order="C"):
            progress.report("Encoding weights", done, len(weights))
            yield _as_text(weight_integers(weight, np.asarray(part)))


def _as_text(numbers: Array) -> bytes:
    """A line for each number. Weights take few distinct values, so each is spelt only once."""
    numbers = numbers.ravel()
    low, high = int(numbers.min()), int(numbers.max())
    if high - low >= len(numbers):
        return "".join(f"{number}\n" for number in numbers.tolist()).encode()
    spelt = np.array([b"%d\n" % number for number in range(low, high + 1)])
    return spelt[numbers - low].tobytes().translate(None, b"\0")


def names_json(program: ir.Program) -> str:
    """The map from generated names back to the model's, and all that `Codec` needs."""
    buffers = [
        {key: getattr(buffer, key) for key in ("name", "tensor", "node", "shape", "axes", "scale")}
        for buffer in program.buffers
    ]
    inputs, outputs = (list(map(vars, ports)) for ports in (program.inputs, program.outputs))
    ring = {"scale": program.scale, "bitlength": program.bitlength}
    return stored.dumps("names", ring | {"inputs": inputs, "outputs": outputs, "buffers": buffers})
