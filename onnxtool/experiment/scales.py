"""The size against which the error of each element is measured. `reproduce.py` holds this text."""

from __future__ import annotations

from typing import Any

import numpy as np

MASK = -9e3  # attention masks add -10000 or less
APART = 16  # a slice that is this many times smaller than its tensor has a scale of its own


def scales(expected: Any, parts: bool) -> Any:
    """The largest value; with `parts`, that of each much smaller row, column or channel for its elements."""
    sizes = np.abs(expected)
    if not np.isfinite(sizes.max(initial=0)):
        sizes = np.where(np.isfinite(sizes), sizes, 0)
    top = float(sizes.max(initial=0)) or 1.0
    masked = (expected.real <= MASK) & (sizes > 0) if top >= -MASK else None
    if masked is not None and masked.any() and 0 < sizes[~masked].max(initial=0) < sizes[masked].min() / 100:
        return np.where(masked, sizes, scales(np.where(masked, 0, expected), parts))
    if not parts:
        return top
    scale: Any = top
    least = min(1.0, top / 100)  # kernels for Erf, Sigmoid and the like have an error that does not shrink
    for axis in np.flatnonzero(np.array(sizes.shape) > 1):
        peaks = sizes.max(tuple(np.delete(np.arange(sizes.ndim), axis)), keepdims=True, initial=0)
        few = sizes.size < 8 * peaks.size  # a slice of so few numbers can lie near 0 by chance
        small = peaks < top / (8 * APART if few else APART)
        if small.sum() >= (peaks.size / 8 if few else 1):
            scale = np.minimum(scale, np.where(small, np.maximum(peaks, least), top))
    return scale
