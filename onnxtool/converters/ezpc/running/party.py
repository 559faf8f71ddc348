"""One party of `mpc.run`, as a process: the IR's machine, on Shamir shares with MPyC."""

from __future__ import annotations

import asyncio
import functools
import pickle
import socket
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from onnxtool.converters.ezpc.lowering import ir
from onnxtool.converters.ezpc.running.interpret import Machine
from onnxtool.converters.ezpc.seedot import Array

HOST = "127.0.0.1"
CLIENT, SERVER = 0, 1


class Shares:
    """This party's shares, as plain arrays, so that copies and sums need nothing from the others."""

    dtype = object

    def __init__(self, runtime: Any, bitlength: int, *, wide: bool) -> None:
        self._runtime = runtime
        self._bits = bitlength + 1
        self._type = runtime.SecInt(self._bits * (2 if wide else 1))

    def _secure(self, x: Array) -> Any:
        return self._type.array(self._type.field.array(np.array(x, object)))

    def _wait(self, secure: Any) -> Array:
        async def gathered() -> Any:
            return await self._runtime.gather(secure)

        return self._runtime.run(gathered()).value

    def share(self, x: Array, sender: int) -> Array:
        return self._wait(self._runtime.input(self._secure(x), senders=sender))

    def reveal(self, x: Array, receiver: int) -> Array | None:
        return self._runtime.run(self._runtime.output(self._secure(x), receivers=receiver))

    def linear(self, function: Callable[..., Array], *operands: Array) -> Array:
        return function(*operands) % self._type.field.modulus

    def product(self, function: Callable[[Array, Array], Array], a: Array, b: Array) -> Array:
        multiply = self._runtime.np_matmul if function is np.matmul else self._runtime.np_multiply
        return self._wait(multiply(self._secure(a), self._secure(b)))

    def _negative(self, x: Array, bits: int) -> Array:
        return self._wait(self._runtime.np_sgn(self._secure(x), l=bits, LT=True))

    def positive(self, x: Array) -> Array:
        return self._negative(-x, self._bits)

    def divide(self, x: Array, divisor: int) -> Array:
        """MPyC rounds up or down by chance. Comparisons of the small remainder make that exact."""
        if divisor == 1:
            return x
        if _is_power_of_two(divisor):
            near = self._runtime.np_trunc(self._secure(x), f=divisor.bit_length() - 1, l=self._bits)
            offsets = [0]  # it is the floor, or one more
        else:
            scaled = self._secure(x * ((1 << self._bits) // divisor))
            near = self._runtime.np_trunc(scaled, f=self._bits, l=2 * self._bits)
            offsets = [-1, 0, 1]  # it is between one less and two more
        quotient = self._wait(near)
        rests = np.stack([x - (quotient + offset) * divisor for offset in offsets])
        too_high = self._negative(rests, divisor.bit_length() + 3).sum(0)
        return (quotient + offsets[-1] - too_high) % self._type.field.modulus


def _is_power_of_two(number: int) -> bool:
    return number & (number - 1) == 0


def connect(folder: Path, index: int) -> Any:
    """Start MPyC's runtime. The parties learn each other's ports from files."""
    listener = socket.create_server((HOST, 0))
    (folder / f"new{index}").write_text(str(listener.getsockname()[1]))
    (folder / f"new{index}").replace(folder / f"port{index}")
    ports = [folder / f"port{party}" for party in range(3)]
    while not all(port.exists() for port in ports):
        time.sleep(0.02)
    # MPyC reads its options as it is imported.
    sys.argv[1:] = ["--no-log", "--no-uvloop", f"-I{index}", *(f"-P{HOST}:{p.read_text()}" for p in ports)]
    loop = asyncio.new_event_loop()
    asyncio.set_event_loop(loop)
    from mpyc.runtime import mpc

    # It would listen on every interface, and has no option for that. So its loop gets our socket.
    serve = functools.partial(loop.create_server, sock=listener)
    loop.create_server = lambda factory, **_: serve(factory)  # type: ignore[method-assign, assignment]
    if mpc._loop is not loop:
        raise RuntimeError(f"this version of MPyC cannot be kept to {HOST}")
    mpc.run(mpc.start())
    listener.close()
    return mpc


def main(folder: Path, index: int) -> None:
    program, secrets = pickle.loads((folder / f"job{index}").read_bytes())
    runtime = connect(folder, index)
    calls = (step for step, _ in program.steps if isinstance(step, ir.Call))
    divisors = (call.args[4] * call.args[5] for call in calls if call.function == "AvgPool")
    shares = Shares(runtime, program.bitlength, wide=not all(map(_is_power_of_two, divisors)))
    clients = {port.variable for port in program.inputs}

    def supply(given: ir.Input) -> Array:
        buffer = given.buffer
        own = secrets.get(buffer.name, np.zeros(buffer.size, np.int64))  # only the sender's numbers count
        return shares.share(own.ravel(), CLIENT if buffer.name in clients else SERVER)

    printed = [shares.reveal(array, CLIENT) for array in Machine(shares, supply).run(program)]
    runtime.run(runtime.shutdown())
    if index == CLIENT:
        np.savez(folder / "printed.npz", *(np.array(array, np.int64) for array in printed))


if __name__ == "__main__":
    main(Path(sys.argv[1]), int(sys.argv[2]))
