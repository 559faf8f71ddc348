"""Fourier transforms, as products with a table of sines and cosines, and mel filters."""

import numpy as np

from onnxtool.rewrite.builder import Builder
from onnxtool.rewrite.rules.base import cut, moved, rules
from onnxtool.rewrite.tensor import Array, Call, Tensor

MAX_LENGTH = 4096  # the table grows with its square


def _basis(node: Call, length: int, parts: int) -> Array:
    """bins × (real, imaginary) × the input's `parts` × samples."""
    if length > MAX_LENGTH:
        node.decline(f"it is longer than {MAX_LENGTH} samples")
    turns = np.outer(np.arange(length // 2 + 1 if node["onesided"] else length), np.arange(length)) % length
    angles = np.arange(length) * (2 if node["inverse"] else -2) * np.pi / length
    # Rounded so that what should be zero is, or the phase of the first and last bins would be noise.
    cos, sin = (np.round(wave(angles), 14)[turns] for wave in (np.cos, np.sin))
    table = np.stack([np.stack([cos, -sin][:parts], 1), np.stack([sin, cos][:parts], 1)], 1)
    return table / length if node["inverse"] else table


@rules.register("STFT")
def strided_conv(node: Call, op: Builder) -> Tensor:
    """A Conv with a filter for each frequency."""
    signal, step, window, given = map(node.input, range(4))
    if not window and not given:
        node.decline("it has neither a window nor a frame length")
    signal = op.Unsqueeze(signal, [2]) if signal.rank == 2 else signal
    length, parts = int(given.value.item()) if given else window.length(0), signal.length(2)
    basis = _basis(node, length, parts)
    filters = op.constant(basis.reshape(-1, parts, length), signal.dtype)
    if window:
        filters = op.constant(filters.value * window.value) if window.is_constant else filters * window
    y = op.Conv(moved(op, signal, 2, 1), filters, strides=[step.value.item()], kernel_shape=[length])
    return op.Reshape(moved(op, y, 1, 2, 3), [0, 0, len(basis), 2])


@rules.register("DFT")
def fourier_matrix(node: Call, op: Builder) -> Tensor:
    """A MatMul with the Fourier matrix."""
    x, given, axis = node.inputs[0], node.input(1), node.input("axis")
    if node["inverse"] and node["onesided"]:
        node.decline("it is the inverse of a one-sided transform")
    axis = int(axis.value.item() if axis else node.get("axis", -2)) % x.rank
    size, parts = x.length(axis), x.length(-1)
    # A longer input is cut short, and a shorter one is padded with zeros.
    basis = _basis(node, int(given.value.item()) if given else size, parts)[..., :size]
    basis = np.pad(basis, [(0, 0)] * 3 + [(0, size - basis.shape[3])])
    outer = [0] * (x.rank - 2)
    y = op.Reshape(moved(op, x, axis, -2), [*outer, size * parts])
    y @= basis.transpose(3, 2, 0, 1).reshape(size * parts, -1)
    return moved(op, op.Reshape(y, [*outer, len(basis), 2]), -2, axis, x.rank)


@rules.register("MelWeightMatrix")
def mel_triangles(node: Call, op: Builder) -> Tensor:
    """Compute the corners of the filters, and the triangles between them."""
    count, length, rate, low, high = (op.cast(op.Reshape(x, []), np.float32) for x in node.inputs)
    node.warn("A corner that lies almost on the edge of a bin can fall into the next.")
    low, high = (op.Log(hertz / 700 + 1) for hertz in (low, high))
    hertz = (op.Exp(op.Range(0, count + 2, 1) * ((high - low) / (count + 2)) + low) - 1) * 700
    corners = op.Floor(hertz * (length + 1) / rate)
    left, middle, right = (cut(op, corners, 0, *ends) for ends in ((0, -2), (1, -1), (2, 2**31 - 1)))
    away = op.Unsqueeze(op.Range(0, op.Floor(length * 0.5) + 1, 1), [1]) - middle
    fall = op.Relu(-away) / op.Max(middle - left, 1) + op.Relu(away) / op.Max(right - middle, 1)
    return op.cast(op.Relu(1 - fall), node.outputs[0].dtype)
