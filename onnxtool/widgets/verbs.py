"""The verbs that the explorer has a button for. A new one is a row of `VERBS`."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Protocol

from onnxtool.widgets import tabs


class Stage(Protocol):
    """Where a verb shows its result."""

    def page(self, name: str, make: Callable[[], Any]) -> Any: ...
    def turn_to(self, name: str) -> None: ...
    def offer_colors(self, title: str, values: Any, *, choose: bool = True) -> None: ...


@dataclass(frozen=True)
class Verb:
    tooltip: str
    doing: str
    page: str  # the tab to show meanwhile
    run: Callable[..., Any]  # (log page, model, backend, **options) -> result
    show: Callable[[Stage, Any], None] = lambda stage, result: None


def _compile(
    logs: tabs.LogPage, model: Any, backend: Any, *, flags: Any = None, out: Any = None, **options: Any
) -> Any:
    from onnxtool.backends.compile import Launch

    flags = logs.typed_flags() if flags is None else flags
    launch = Launch(model, backend, out=out or logs.out.value.strip() or None, flags=flags or (), **options)
    logs.text.link = launch.link
    return launch.run()


def _show_build(stage: Stage, result: Any) -> None:
    stage.page("Build", tabs.BuildPage).show(result)
    if len(result.placement):
        stage.offer_colors("placement", result.placement.set_index("node")["fate"], choose=False)
    stage.turn_to("Build" if result.ok else "Log")


def _show_numbers(stage: Stage, result: Any) -> None:
    from onnxtool.widgets.errors import ErrorsView

    stage.page("Numbers", ErrorsView).show(result)
    stage.offer_colors("error", result.node_errors)
    stage.turn_to("Numbers" if result.ok else "Problems")


def _check(logs: tabs.LogPage, *args: Any, **options: Any) -> Any:
    from onnxtool.diagnose.check.verb import check

    return check(*args, **options)


def _compare(logs: tabs.LogPage, *args: Any, **options: Any) -> Any:
    from onnxtool.diagnose.compare.verb import compare
    from onnxtool.widgets.errors import with_errors

    return with_errors(compare(*args, **options))


VERBS = {
    "check": Verb("Find every node that it refuses", "Checking", "Problems", _check),
    "compile": Verb("Run its compiler, with a live log", "Compiling", "Log", _compile, _show_build),
    "compare": Verb("Run the model and check its numbers", "Comparing", "Problems", _compare, _show_numbers),
}
