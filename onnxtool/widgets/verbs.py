"""The verbs that the explorer has a button for. A new one is a row of `VERBS`."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from onnxtool.widgets import colors, tabs
from onnxtool.widgets.colors import Colors
from onnxtool.widgets.given import accepted
from onnxtool.widgets.log import Log


@dataclass(frozen=True)
class Verb:
    """Its tab and its colours are there for as long as it has a complete result for the present state."""

    tooltip: str
    doing: str
    run: Callable[..., Any]  # (log, model, backend, **options) -> result
    runs_model: bool = False  # then it gets the session's inputs, and its result depends on them
    meanwhile: str = "Problems"  # the tab to show while it works, and if its result is not ok
    tab: str = ""
    page: Callable[[], Any] | None = None  # makes that tab's widget, which has `show(result)` and `selected`
    colors: Callable[[Any], list[Colors]] = lambda result: []
    explains: Callable[[Any], bool] = lambda result: False  # whether its tab says more than the problems do


def _check(log: Log, *args: Any, **options: Any) -> Any:
    from onnxtool.diagnose.check.verb import check

    return check(*args, **options)


def _compile(log: Log, *args: Any, **options: Any) -> Any:
    from onnxtool.backends.compile import Launch

    launch = Launch(*args, **options)
    log.link = launch.link
    return launch.run()


def _compare(log: Log, *args: Any, **options: Any) -> Any:
    from onnxtool.diagnose.compare.verb import compare
    from onnxtool.widgets.errors import with_errors

    return with_errors(compare(*args, **options))


def _profile(log: Log, *args: Any, **options: Any) -> Any:
    from onnxtool.diagnose.profile.verb import profile

    return profile(*args, **accepted(profile, options))


def _time_page() -> Any:
    from onnxtool.widgets.time_page import TimePage

    return TimePage()


def _times(result: Any) -> list[Colors]:
    nodes = result.nodes[result.nodes["kernel"].notna()].set_index("id")
    milliseconds = Colors("time (ms)", nodes["seconds"] * 1000, choose=False, combine="sum")
    return [colors.shares("share of time", nodes["share"]), milliseconds] if result.ok else []


def _numbers_page() -> Any:
    from onnxtool.widgets.errors import NumbersPage

    return NumbersPage()


def _errors(result: Any) -> list[Colors]:
    return [colors.errors(result), *([colors.effects(result)] if _is_ranked(result) else [])]


def _is_ranked(result: Any) -> bool:
    from onnxtool.widgets.ranking import is_ranked

    return is_ranked(result)


def _devices(result: Any) -> list[Colors]:
    if not len(placement := getattr(result, "placement", ())):
        return []
    devices = placement.set_index("node")["device"].dropna().str.removesuffix("ExecutionProvider")  # type: ignore[union-attr]
    devices.attrs["borders"] = True
    return [Colors("device", devices, choose=devices.nunique() > 1)]


def _fates(result: Any) -> list[Colors]:
    fates = result.placement.set_index("node")["fate"]
    return [Colors("placement", fates, choose=False), *_devices(result)] if len(fates) else []


VERBS = {
    "check": Verb("Find every node that it refuses", "Checking", _check, colors=_devices),
    "compile": Verb(
        "Run its compiler, with a live log",
        "Compiling",
        _compile,
        meanwhile="Log",
        tab="Build",
        page=tabs.BuildPage,
        colors=_fates,
    ),
    "compare": Verb(
        "Run the model and check its numbers",
        "Comparing",
        _compare,
        runs_model=True,
        tab="Numbers",
        page=_numbers_page,
        colors=_errors,
        explains=lambda result: _is_ranked(result) and all(p.cause == "precision" for p in result.findings),
    ),
    "profile": Verb(
        "Measure the time of each node",
        "Profiling",
        _profile,
        runs_model=True,
        tab="Time",
        page=_time_page,
        colors=_times,
    ),
}
