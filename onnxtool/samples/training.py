"""The drawings that the sample classifier tells apart, and its training.

`python -m onnxtool.samples.training` trains it again and rewrites classifier.npz.
"""

from pathlib import Path
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

Array = np.ndarray[Any, Any]

CLASSES = ("ring", "square", "plus", "cross")
SIDE = 12
WEIGHTS = Path(__file__).with_name("classifier.npz")


def test_data(count: int = 200) -> tuple[Array, Array]:
    """Images (`count`×1×12×12) that the classifier was not trained on, and their indices in `CLASSES`."""
    return _drawings(count, np.random.default_rng(1))


def _drawings(count: int, random: np.random.Generator) -> tuple[Array, Array]:
    labels = random.integers(len(CLASSES), size=count)
    y, x = np.abs(np.mgrid[:SIDE, :SIDE][:, None] - random.uniform(4.5, 6.5, (2, count, 1, 1)))
    radius = random.uniform(2.5, 4.5, (count, 1, 1))
    beyond = np.maximum(np.maximum(x, y) - radius, 0)
    distances = [
        np.hypot(x, y) - radius,
        np.maximum(x, y) - radius,
        np.minimum(x, y) + beyond,
        abs(x - y) + beyond,
    ]
    ink = np.exp(-2 * np.stack(distances)[labels, np.arange(count)] ** 2)
    return (ink + random.normal(0, 0.2, ink.shape))[:, None].astype(np.float32), labels


def _patches(images: Array) -> Array:
    return sliding_window_view(np.pad(images, [(0, 0), (0, 0), (1, 1), (1, 1)]), (3, 3), axis=(2, 3))


def _convolve(images: Array, kernel: Array) -> Array:
    return np.einsum("nchwij,ocij->nohw", _patches(images), kernel, optimize=True)


def _gradients(weights: dict[str, Array], images: Array, labels: Array) -> dict[str, Array]:
    """Of the cross-entropy, for two blocks of Conv, Relu and MaxPool, and a dense layer."""
    trail, x = [], images
    for block in ("block1", "block2"):
        active = np.maximum(
            _convolve(x, weights[f"{block}.weight"]) + weights[f"{block}.bias"][:, None, None], 0
        )
        n, channels, side, _ = active.shape
        pooled = active.reshape(n, channels, side // 2, 2, side // 2, 2).max((3, 5))
        trail.append((block, x, (active == pooled.repeat(2, 2).repeat(2, 3)) & (active > 0)))
        x = pooled
    flat = x.reshape(len(x), -1)
    scores = flat @ weights["head.weight"].T + weights["head.bias"]
    odds = np.exp(scores - scores.max(1, keepdims=True))
    slope = (odds / odds.sum(1, keepdims=True) - np.eye(len(CLASSES))[labels]) / len(x)
    found = {"head.weight": slope.T @ flat, "head.bias": slope.sum(0)}
    slope = (slope @ weights["head.weight"]).reshape(x.shape)
    for block, entering, chosen in reversed(trail):
        slope = slope.repeat(2, 2).repeat(2, 3) * chosen
        found[f"{block}.weight"] = np.einsum("nchwij,nohw->ocij", _patches(entering), slope, optimize=True)
        found[f"{block}.bias"] = slope.sum((0, 2, 3))
        slope = _convolve(slope, weights[f"{block}.weight"][:, :, ::-1, ::-1].swapaxes(0, 1))
    return found


def train(steps: int = 1500) -> dict[str, Array]:
    random = np.random.default_rng(0)
    shapes = {"block1": (6, 1, 3, 3), "block2": (8, 6, 3, 3), "head": (len(CLASSES), 72)}
    weights = {}
    for layer, shape in shapes.items():
        weights[f"{layer}.weight"] = random.normal(0, np.sqrt(2 / np.prod(shape[1:])), shape)
        weights[f"{layer}.bias"] = np.zeros(shape[0])
    speed = {name: np.zeros_like(array) for name, array in weights.items()}
    for step in range(steps):
        for name, slope in _gradients(weights, *_drawings(32, random)).items():
            speed[name] = 0.9 * speed[name] + slope
            weights[name] -= 0.02 * (1 - step / steps) * speed[name]
    return {name: array.astype(np.float32) for name, array in weights.items()}


if __name__ == "__main__":
    np.savez(WEIGHTS, **train())  # type: ignore[arg-type]
