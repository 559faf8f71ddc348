"""The widget that `explore()` of each kind of result gives."""

import pkgutil
from typing import Any

# Named, not imported: each brings its own part of onnxtool with it.
_VIEWS = {
    "NumbersResult": "errors:ErrorsExplorer",
    "ConvertResult": "conversion:ConversionView",
    "Diff": "diff_view:DiffView",
    "EzpcResult": "ezpc:EzpcView",
    "MatrixResult": "matrix:MatrixView",
    "SweepResult": "dashboard:Dashboard",
}


def view_of(result: Any, kind: type | None = None, **options: Any) -> Any:
    """`kind` asks for the view of one of the result's base classes."""
    name = next(base.__name__ for base in (kind or type(result)).__mro__ if base.__name__ in _VIEWS)
    return pkgutil.resolve_name(f"onnxtool.widgets.{_VIEWS[name]}")(result, **options)
