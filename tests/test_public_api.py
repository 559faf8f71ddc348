"""Pins what the manual promises: the names in the index of docs/api.md, table columns, and flags.

After an addition: python -m tests.test_public_api
"""

import contextlib
import functools
import inspect
import io
import pkgutil
import re

import onnx

import onnxtool as ot
from onnxtool import cli
from onnxtool.cli.main import main
from tests.support import DATA

PINNED = DATA / "public_api.txt"
ROOT = DATA.parents[1]
MANUAL = {page.name: page.read_text(encoding="utf-8") for page in (ROOT / "docs").glob("*.md")}
WORDS = set(re.findall(r"\w+", " ".join(re.findall(r"`[^`\n]+`", " ".join(MANUAL.values())))))


@functools.cache
def index():
    """The members of each thing in the manual's index."""
    section = MANUAL["api.md"].partition("## Index")[2].partition("\n## ")[0]
    rows = re.findall(r"(?m)^\| [^|`]*`([^`]+)`[^|]* \| (.*) \|$", section)
    return {owner: re.findall(r"`(\w+)`", members) for owner, members in rows}


@functools.cache
def examples():
    """An object for each row of the index whose members only an instance has."""
    from onnxtool.rewrite.builder import Builder
    from onnxtool.rewrite.tensor import Call, Tensor
    from onnxtool.widgets.graph_view import GraphView
    from onnxtool.widgets.log import Log
    from onnxtool.widgets.table import Table

    model, broken = ot.samples.load("classifier"), ot.samples.load("denoiser")
    converted, reduced = ot.convert(model, to="onnx-text"), ot.reduce(broken, "onnxruntime")
    builder = Builder(model.graph, 17, lambda _: ())
    return {
        "Model": model,
        "check(…)": ot.check(model, "onnxruntime"),
        "check(…, [several])": ot.check(model, ["onnxruntime"]),
        "compile(…)": ot.compile(model, "onnxruntime"),
        "compare(…)": ot.compare(model, "onnxruntime"),
        "compare(…, original=…)": ot.compare(model, "onnxruntime", original=model),
        "fix(…, original=…)": ot.fix(model, "onnxruntime", original=model),
        "profile(…)": ot.profile(model, "onnxruntime", runs=1),
        "reduce(…)": reduced,
        "reproducer": reduced.reproducers[0],
        "fix(…)": ot.fix(model, "onnxruntime"),
        "split(…)": ot.split(model, "onnxruntime"),
        "stage": ot.split(model, "onnxruntime").stages[0],
        "Repair": ot.Repair(model, "onnxruntime"),
        "convert(…)": converted,
        'convert(…, to="ezpc")': ot.convert(model, to="ezpc", shapes={"image": (1, 1, 12, 12)}),
        "job": converted.job,
        "diff(…)": ot.diff(model, model),
        "sweep(…)": ot.sweep([ot.samples.path("classifier")], ["onnxruntime"]),
        "explore(…)": ot.explore(model),
        "GraphView": GraphView(model),
        "Table": Table(),
        "Log": Log(),
        "op": builder,
        "node": Call("Relu", "", 17, [], [], builder),
        "x": Tensor(builder, "x", onnx.TypeProto()),
    }


def owner(name):
    if name in examples():
        return examples()[name]
    late = {
        "matrix(…)": "onnxtool.zoo.matrix:MatrixResult",
        "dashboard(…)": "onnxtool.widgets.dashboard:Dashboard",
    }
    return pkgutil.resolve_name(late.get(name) or ("onnxtool" if name == "ot" else f"onnxtool.{name}"))


def signature(item):
    item = getattr(item, "__func__", item)
    if inspect.isclass(item) and issubclass(item, Exception):
        return f"({', '.join(base.__name__ for base in item.__bases__)})"
    if not (inspect.isfunction(item) or inspect.isclass(item)):
        return ""
    plain = [p.replace(annotation=p.empty) for p in inspect.signature(item).parameters.values()]
    return str(inspect.Signature([p for p in plain if p.name not in ("self", "cls")]))


def names():
    for name, members in index().items():
        item = owner(name)
        get = getattr if inspect.ismodule(item) else inspect.getattr_static  # a property need not be run
        yield from (f"{name}.{member}{signature(get(item, member))}" for member in members)
    yield from (f"{name}{signature(type(owner(name)).__init__)}" for name in ("GraphView", "Table", "Log"))


def columns():
    for name, item in examples().items():
        for member in index()[name] if name.endswith(")") or name == "Model" else ():
            table = getattr(item, member)
            if hasattr(table, "columns"):
                yield from (f"{name}.{member}[{column}]" for column in table if column in WORDS)


def flags():
    for module in pkgutil.iter_modules(cli.__path__):
        if module.name not in ("main", "common", "onnx_mlir"):  # the last one takes a compiler's own
            with contextlib.redirect_stdout(io.StringIO()) as shown, contextlib.suppress(SystemExit):
                main([module.name, "--help"])
            listed = " ".join(re.findall(r"(?m)^  (-.*?)(?:  |$)", shown.getvalue()))
            yield from (
                f"onnxtool {module.name} {flag}" for flag in re.findall(r"(?<![\w-])--?[\w-]+", listed)
            )


def surface():
    return sorted({*names(), *columns(), *flags()})


def test_the_public_surface_is_as_pinned():
    assert surface() == PINNED.read_text(encoding="utf-8").splitlines()


def test_the_index_has_every_name_that_the_package_exports_or_the_manual_uses():
    assert set(ot.__all__) == set(index()["ot"])
    for module, name in re.findall(r"\bot\.(?:(converters|samples)\.)?(\w+)", " ".join(MANUAL.values())):
        assert name in index()[module or "ot"], name


def test_the_options_of_verbs_are_keyword_only():
    for verb in (getattr(ot, name) for name in ot.__all__ if inspect.isfunction(getattr(ot, name))):
        kinds = [parameter.kind.name for parameter in inspect.signature(verb).parameters.values()]
        assert set(kinds[2:]) <= {"KEYWORD_ONLY", "VAR_KEYWORD"}, verb


if __name__ == "__main__":
    PINNED.write_text("\n".join(surface()) + "\n", encoding="utf-8")
