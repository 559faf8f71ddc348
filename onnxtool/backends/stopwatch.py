"""Times whole runs of a model on a driver. Like a driver, it may run in another interpreter."""

from __future__ import annotations

import functools
import importlib.util
import time
from collections.abc import Callable
from typing import Any

_WARM_UP = 1, 5, 0.5  # the fewest runs, the most, and the seconds after which the fewest will do
_TIMED = 3, 30, 2.0


def latencies(
    file: str, path: str, settings: dict[str, Any], inputs: dict[str, Any], runs: int | None
) -> tuple[int, list[float]]:
    """How many runs warmed up the driver in `file`, and the seconds of each run after those."""
    spec = importlib.util.spec_from_file_location("onnxtool_timed_driver", file)
    assert spec and spec.loader
    driver = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(driver)
    loaded = driver.load(path, **settings)
    if hasattr(driver, "bare_run"):
        run = driver.bare_run(loaded, inputs)
    else:
        run = functools.partial(driver.run, loaded, inputs)
    return len(_repeat(run, *_WARM_UP)), _repeat(run, *((runs, runs, 0) if runs else _TIMED))


def _repeat(run: Callable[[], object], fewest: int, most: int, enough: float) -> list[float]:
    seconds: list[float] = []
    deadline = time.perf_counter() + enough
    while len(seconds) < fewest or (len(seconds) < most and time.perf_counter() < deadline):
        start = time.perf_counter()
        run()
        seconds.append(time.perf_counter() - start)
    return seconds
