"""Two contracts for import-linter, beside its own on layers."""

import ast
import graphlib
import re
import tomllib
from pathlib import Path

from importlinter import Contract, ContractCheck, output


class _Listing(Contract):
    def check(self, graph, verbose):
        found = list(self.breaches(graph))
        return ContractCheck(kept=not found, metadata={"found": found})

    def render_broken_contract(self, check):
        for breach in check.metadata["found"]:
            output.print_error(breach)


class NoCircles(_Listing):
    """Imports inside functions and those for type checking count too."""

    def breaches(self, graph):
        imports = {module: graph.find_modules_directly_imported_by(module) for module in graph.modules}
        try:
            graphlib.TopologicalSorter(imports).prepare()
        except graphlib.CycleError as error:
            yield " -> ".join(reversed(error.args[1]))


class NoUpwardStrings(_Listing):
    """A module that is named in a string must not stand above the one that names it."""

    def breaches(self, graph):
        contracts = tomllib.loads(Path("pyproject.toml").read_text(encoding="utf-8"))
        layers = contracts["tool"]["importlinter"]["contracts"][0]["layers"]
        for rank, layer in enumerate(layers):
            above = re.compile(rf"onnxtool\.({'|'.join(layers[:rank]) or '(?!)'})\.[\w.]*(:[\w.]*)?")
            for file in [*Path("onnxtool", layer).rglob("*.py"), *Path("onnxtool").glob(f"{layer}.py")]:
                for node in ast.walk(ast.parse(file.read_text(encoding="utf-8"))):
                    if isinstance(node, ast.Constant) and above.fullmatch(str(node.value)):
                        yield f"{file}:{node.lineno} names {node.value}"
