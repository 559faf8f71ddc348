"""Pins what programs may rely on. After an addition: python -m tests.test_public_api"""

import argparse
import importlib
import inspect
import pkgutil
import re

import onnxtool as ot
from onnxtool import cli
from tests.support import DATA

PINNED = DATA / "public_api.txt"
MANUAL = "\n".join(page.read_text() for page in (DATA.parents[1] / "docs").glob("*.md"))
DOCUMENTED = set(re.findall(r"(?:`|(?<=[\w)])\.|def )(\w+)", MANUAL))  # a class's other members may change
PANELS = ["explorer:Explorer", "graph_view:GraphView", "table:Table", "log:Log"]


def signature(function):
    plain = [p.replace(annotation=p.empty) for p in inspect.signature(function).parameters.values()]
    return str(inspect.Signature(plain))


def describe(name, item):
    if inspect.ismodule(item):
        for inner in item.__all__:
            yield from describe(f"{name}.{inner}", getattr(item, inner))
    elif inspect.isclass(item) and issubclass(item, Exception):
        yield f"{name}({', '.join(base.__name__ for base in item.__bases__)})"
    elif inspect.isclass(item):
        yield name + signature(item.__init__)
        for member, value in vars(item).items():
            if member in DOCUMENTED and not member.startswith("_"):
                yield f"{name}.{member}" + (signature(value) if inspect.isfunction(value) else "")
    else:
        yield name + (signature(item) if inspect.isfunction(item) else "")


def columns():
    model = ot.samples.load("classifier")
    swept = ot.sweep([ot.samples.path("classifier")], ["onnxruntime"])
    tables = {
        "Model": (model, "nodes inputs outputs ops weights tensors problems"),
        "check": (ot.check(model, "onnxruntime"), "problems summary"),
        "compile": (ot.compile(model, "onnxruntime"), "problems placement"),
        "compare": (ot.compare(model, "onnxruntime"), "problems errors"),
        "reduce": (ot.reduce(model, "onnxruntime"), "problems"),
        "fix": (ot.fix(model, "onnxruntime"), "problems steps"),
        "convert": (ot.convert(model, to="onnx-text"), "problems ops nodes coverage"),
        "diff": (ot.diff(model, model), "changes"),
        "sweep": (swept, "models ops totals priorities"),
    }
    for verb, (result, names) in tables.items():
        for table in names.split():
            yield from (f"{verb}.{table}[{column}]" for column in getattr(result, table))


def flags():
    for found in pkgutil.iter_modules(cli.__path__):
        module = importlib.import_module(f"onnxtool.cli.{found.name}")
        if hasattr(module, "run"):
            parser = argparse.ArgumentParser()
            getattr(module, "arguments", lambda _: None)(parser)
            for action in parser._actions:
                for flag in action.option_strings or [action.dest.upper()]:
                    yield f"onnxtool {found.name.replace('_', '-')} {flag}"


def surface():
    lines = [*describe("ot", ot), *columns(), *flags()]
    for panel in PANELS:
        lines += describe(panel.replace(":", "."), pkgutil.resolve_name(f"onnxtool.widgets.{panel}"))
    return sorted(set(lines))


def test_the_public_surface_is_as_pinned():
    assert surface() == PINNED.read_text().splitlines()


def test_the_options_of_verbs_are_keyword_only():
    for verb in (
        ot.check,
        ot.compile,
        ot.compare,
        ot.reduce,
        ot.fix,
        ot.convert,
        ot.sweep,
        ot.diff,
        ot.explore,
    ):
        kinds = [parameter.kind.name for parameter in inspect.signature(verb).parameters.values()]
        assert set(kinds[2:]) <= {"KEYWORD_ONLY", "VAR_KEYWORD"}, verb


if __name__ == "__main__":
    PINNED.write_text("\n".join(surface()) + "\n")
