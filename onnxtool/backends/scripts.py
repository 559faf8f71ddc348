"""Source code for `reproduce.py`: that of a driver, or of a user's own backend class."""

from __future__ import annotations

import ast
import contextlib
import inspect
import os
import sys
import textwrap
from pathlib import PurePath
from types import FunctionType, ModuleType
from typing import Any

from onnxtool.core.sharing import local_paths, without_paths

_FUTURE = "from __future__ import annotations\n"
_LOCAL = '''import os
import shutil
import sys
import tempfile

scratch = tempfile.TemporaryDirectory()


def local(name, kind):
    """Stands for a path of the reporter's machine. An environment variable can give yours."""
    variable = "".join(c if c.isalnum() else "_" for c in name).upper() + "_PATH"
    if variable in os.environ:
        return os.environ[variable]
    if kind != "file":
        return scratch.name if kind == "folder" else os.path.join(scratch.name, name)
    near = (str(folder / name) for folder in (here, Path.cwd(), here.parent) if (folder / name).is_file())
    if found := next(near, None) or shutil.which(name):
        return found
    print(f"Put {name} beside this script, or set {variable} to its path.", file=sys.stderr)
    sys.exit(2)


'''


def spelt(value: Any) -> str:
    """The expression for plain data, with no path of this machine. It may need the `prelude`."""
    return _public(repr(value), "eval")


def prelude(script: str) -> str:
    """What must stand before `script`, and after `here`, for the paths that were taken out of it."""
    return _LOCAL if "local(" in script or "sys.executable" in script else ""


def _public(source: str, mode: str = "exec") -> str:
    """`source` without comments, doc strings and absolute paths."""
    return ast.unparse(_Public().visit(ast.parse(source, mode=mode)))


class _Public(ast.NodeTransformer):
    def visit_Expr(self, node: ast.Expr) -> ast.AST:
        return ast.Pass() if isinstance(node.value, ast.Constant) else self.generic_visit(node)

    def visit_JoinedStr(self, node: ast.JoinedStr) -> ast.AST:
        parts = map(self.visit, node.values)
        kept = ast.Constant | ast.FormattedValue
        return ast.JoinedStr([p if isinstance(p, kept) else ast.FormattedValue(p, -1) for p in parts])

    def visit_Constant(self, node: ast.Constant) -> ast.AST:
        if not isinstance(rest := node.value, str):
            return node
        terms = []
        for path in local_paths(rest):
            before, found, after = rest.partition(path)
            if found:
                terms += [repr(before), _stand_in(path)]
                rest = after
        source = " + ".join(term for term in (*terms, repr(rest)) if term != "''")
        return ast.parse(source, mode="eval").body if terms else node


def _stand_in(path: str) -> str:
    if path == sys.executable:
        return "sys.executable"
    kind = "file" if os.path.isfile(path) else "folder" if os.path.isdir(path) else "new"
    name = PurePath(without_paths(path)).name
    return f"local({'home' if name == '~' else name!r}, {kind!r})"


def of_module(module: ModuleType) -> str:
    """A module's code, to paste below a script's own `from __future__` line."""
    return inspect.getsource(module).partition(_FUTURE)[2].strip("\n") + "\n\n"


def of_object(item: Any, base: type) -> str | None:
    """Code that makes `backend` a copy of `item`, with a stand-in for the class `base`.

    It goes method by method, since a class from a notebook has no source as a whole. None if some
    source is not to be had, or some value cannot be spelt.
    """
    writer = _Writer(base)
    try:
        made = f"backend = object.__new__({writer.spelt(type(item))})\n"
        # What its code never reads may be a key or a data set, and is of no use.
        code = "\n".join(writer.lines)
        needed = {k: v for k, v in vars(item).items() if k in code or "import onnxtool" in code}
        state = "".join(f"backend.{name} = {writer.spelt(value)}\n" for name, value in needed.items())
    except (OSError, TypeError, SyntaxError):
        return None
    return "\n".join([*writer.lines, made + state])


class _Writer:
    def __init__(self, base: type) -> None:
        self.base = base
        self.lines: list[str] = []
        self._names: set[str] = set()

    def _define(self, name: str) -> bool:
        """Whether `name` is yet to be defined; from now on it counts as defined."""
        fresh = name not in self._names
        self._names.add(name)
        return fresh

    def _import(self, line: str) -> None:
        if self._define(line):
            self.lines.insert(0, line)

    def spelt(self, value: Any) -> str:
        """An expression for `value`, after defining what that needs."""
        if isinstance(value, PurePath):
            return f"Path({spelt(str(value))})"
        if isinstance(value, dict):
            return "{" + ", ".join(f"{self.spelt(k)}: {self.spelt(v)}" for k, v in value.items()) + "}"
        if type(value) in (list, tuple, set, frozenset):
            return f"{type(value).__name__}([{', '.join(map(self.spelt, value))}])"
        if isinstance(value, ModuleType):
            self._import(f"import {value.__name__}")
            return value.__name__
        if isinstance(value, type | FunctionType) or inspect.isbuiltin(value):
            return self._code(value)
        with contextlib.suppress(ValueError, SyntaxError):
            ast.literal_eval(repr(value))
            return spelt(value)
        raise TypeError(f"{type(value).__name__} has no spelling")

    def _code(self, value: Any) -> str:
        name = value.__name__
        if value is self.base:
            if self._define(name):
                self.lines.append(f"class {name}:\n    flags = ()\n\n")
        elif _is_installed(value):
            self._import(f"import {value.__module__}")
            return f"{value.__module__}.{value.__qualname__}"
        elif self._define(name):
            source = self._class(value) if isinstance(value, type) else self._function(value)
            self.lines.append(f"{source}\n")
        return name

    def _class(self, kind: type) -> str:
        bases = ", ".join(self.spelt(base) for base in kind.__bases__ if base is not object)
        members = []
        for name, member in vars(kind).items():
            function = getattr(member, "__func__", None) or getattr(member, "fget", None) or member
            if name == "__init__" and issubclass(kind, self.base):
                continue  # the copy gets the state that came of it
            if isinstance(function, FunctionType):
                members.append(self._function(function))
            elif not name.startswith("__"):
                members.append(f"{name} = {self.spelt(member)}\n")
        return f"class {kind.__name__}({bases}):\n" + textwrap.indent("\n".join(members) or "pass\n", "    ")

    def _function(self, function: FunctionType) -> str:
        source = textwrap.dedent(inspect.getsource(function))
        tree = ast.parse(source)
        if not isinstance(tree.body[0], ast.FunctionDef):
            raise TypeError("a lambda has no source of its own")
        cells = dict(zip(function.__code__.co_freevars, function.__closure__ or (), strict=True))
        around = function.__globals__ | {name: cell.cell_contents for name, cell in cells.items()}
        own = set(function.__code__.co_varnames)
        for name in dict.fromkeys(node.id for node in ast.walk(tree) if isinstance(node, ast.Name)):
            if name in around and name not in own and name not in self._names:
                self._bind(name, around[name])
        return f"{_public(source)}\n"

    def _bind(self, name: str, value: Any) -> None:
        if isinstance(value, ModuleType):
            alias = "" if name == value.__name__ else f" as {name}"
            self._import(f"import {value.__name__}{alias}")
        elif (text := self.spelt(value)) != name and self._define(name):
            self.lines.append(f"{name} = {text}\n")


def _is_installed(value: Any) -> bool:
    """Whether a report's reader can import it: it is Python's, onnxtool's or an installed package's."""
    package = value.__module__.partition(".")[0]
    file = getattr(sys.modules.get(package), "__file__", None) or ""
    return package != "__main__" and (
        package in (*sys.stdlib_module_names, "onnxtool") or "-packages" in file
    )
