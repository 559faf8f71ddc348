"""`OpTable`: a backend that predicts from a table, which a vendor published or which was measured."""

from __future__ import annotations

import hashlib
import json
import pickle
import uuid
import warnings
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import cloudpickle

from onnxtool.backends.base import Backend
from onnxtool.backends.build import Build
from onnxtool.backends.tables.cells import Key, Range, fold
from onnxtool.backends.tables.learn import ANY_OP, Refusal, Verdict, learn
from onnxtool.backends.tables.limits import Inspector, Limit, NodeFacts
from onnxtool.backends.tables.reader import MAX_BYTES, read_list
from onnxtool.backends.tables.support import Support
from onnxtool.backends.tables.traits import Trait, qualified, traits
from onnxtool.core import files, progress
from onnxtool.core.display import count
from onnxtool.core.errors import BackendError, InputError, did_you_mean
from onnxtool.core.limits import Limits
from onnxtool.core.problems import Cause, Problem
from onnxtool.core.process import Outcome
from onnxtool.graph import schemas
from onnxtool.graph.graph import Graph
from onnxtool.graph.index import Node
from onnxtool.graph.types import dtype_name, dtype_of
from onnxtool.model import load

if TYPE_CHECKING:
    import pandas as pd

FORMAT_VERSION = 2
_NOT_DATA = {"tensor(int32)", "tensor(int64)", "tensor(bool)"}  # indices, sizes and conditions


class OpTable(Backend):
    """A target that is known by its list of ops: names one a line, CSV, .xlsx, or Markdown tables.

    A node passes only by a row that was wholly understood. `accept(node, remark)` settles the remarks
    that were not: True, False, or None to leave one open. Where a page covers several devices, `column`
    or `section` names yours. A table that `measure` made is read here too.
    """

    _accept: Callable[[NodeFacts, str], bool | None] | None = None

    def __init__(
        self,
        path: files.PathLike,
        *,
        name: str | None = None,
        column: str | None = None,
        section: str | Sequence[str] = (),
        accept: Callable[[NodeFacts, str], bool | None] | None = None,
    ) -> None:
        if accept is not None and not callable(accept):
            raise InputError(f"`accept` is a function of a node and a remark, not {accept!r}.")
        self._accept, self._token = accept, uuid.uuid4().bytes
        path = Path(path).expanduser()
        try:
            with path.open("rb") as file:
                data = file.read(MAX_BYTES + 1)
        except OSError as error:
            raise InputError(f"Cannot read the op table {path}: {error.strerror}. Check the path.") from error
        if len(data) > MAX_BYTES:
            raise InputError(f"{path} is over {MAX_BYTES >> 20} MB, too large for a list of ops.")
        self.name, self._version = path.stem, ""
        self._files = [path.absolute()]
        self._refusals: list[Refusal] | None = None  # None in a vendor's list
        if path.suffix.lower() == ".json":
            self._restore(path, data)
        else:
            found = read_list(path, data, column, [section] if isinstance(section, str) else section or ())
            self._ops, self.notes = found.ops, (*found.notes, *found.warnings)
            if found.warnings:
                warnings.warn("\n".join(found.warnings), stacklevel=2)
        self._unknown = [op for domain, op in self._ops if not domain and not schemas.versions(op)]
        self.name = name or self.name

    @classmethod
    def measure(
        cls,
        backend: Any,
        models: Iterable[Any] | None = None,
        *,
        published: OpTable | None = None,
        timeout: float | None = 90,
    ) -> OpTable:
        """Try `models`, by default the ONNX node suite, on a backend, and learn what it refuses.

        `published`, the backend's own list, speaks for the ops and opsets that no model tries.
        """
        from onnxtool.backends.catalog import resolve

        backend = resolve(backend)
        verdicts = []
        with progress.shown(), progress.unlogged():
            models = list(_node_suite() if models is None else models)
            for done, model in enumerate(models):
                progress.report(f"Measuring {backend.name}", done, len(models))
                graph = load(model).graph
                if backend.predicts:
                    raise BackendError(f"{backend.name} only predicts here, so there is nothing to measure.")
                outcome = backend.attempt(graph, Limits(timeout))
                verdicts.append(Verdict.of(graph, outcome.ok, "" if outcome.ok else backend.reason(outcome)))
        return from_verdicts(verdicts, backend.name, backend.version(), published)

    @property
    def ops(self) -> pd.DataFrame:
        """The table as it was understood: a row for each op and range of opsets.

        `limits` are checked. `remark` is what was not understood; alone, it does not make an op `supported`.
        """
        import pandas as pd

        rows = [
            (
                op,
                domain,
                bool(supports) and (row.affirmed or not row.unread),
                _spans(row.opsets),
                ", ".join(sorted(row.types)),
                "; ".join(limit.text for limit in row.limits),
                "; ".join(row.unread),
            )
            for (domain, op), supports in sorted(self._ops.items())
            for row in supports or [Support()]
        ]
        return pd.DataFrame(
            rows, columns=["op", "domain", "supported", "opsets", "types", "limits", "remark"]
        )

    def save(self, path: files.PathLike) -> Path:
        """Write the table as a `.json` file that `OpTable` reads. `accept` is not saved."""
        if Path(path).suffix.lower() != ".json":
            raise InputError(f"A table is saved as JSON, so its name must end in .json, unlike {path}.")
        return files.write(path, self._serialized(), protect=self._files)

    def sources(self) -> list[Path]:
        return self._files

    def version(self) -> str:
        return self._version

    def identity(self) -> str:
        digest = hashlib.sha256(self._serialized().encode())
        if self._accept:
            # A function may rest on anything, so its verdicts hold only for this object, and only while
            # the variables that it reads stay as they are.
            try:
                digest.update(self._token + cloudpickle.dumps(self._accept))
            except (TypeError, pickle.PicklingError):
                digest.update(uuid.uuid4().bytes)
        return f"{self.name} {digest.hexdigest()}"

    def build(self, build: Build) -> Outcome:
        raise BackendError(f"{self.name} is a table, not a compiler. Use `check`, or give a `Command`.")

    @property
    def predicts(self) -> bool:
        return True

    def predict(self, graph: Graph) -> list[Problem]:
        graph.protect(self._files)
        listed = {(domain, fold(op)): rows for (domain, op), rows in self._ops.items()}
        measured = {} if self._refusals is None else traits(graph)
        refusals: dict[str, list[Refusal]] = {}
        for refusal in self._refusals or ():
            refusals.setdefault(refusal.op, []).append(refusal)

        def rows_of(node: Node) -> list[Support] | None:
            # Vendors list their own ops, and contrib ops, without a domain.
            bare = listed.get(("", fold(node.op))) if node.op.casefold() in unknown else None
            return listed.get((node.domain, fold(node.op)), bare)

        unknown = {name.casefold() for name in self._unknown}
        found, inspector = [], Inspector(graph)
        nodes, entered = list(graph.main.nodes), set()
        for node in nodes:  # grows by the bodies, and by the functions that the target must look into
            rows = rows_of(node)
            nodes += [inner for body in node.bodies for inner in body.nodes]
            if node.function and not rows:
                nodes += [] if node.function in entered else node.function.nodes
                entered.add(node.function)
            elif self._refusals is None or node in measured:
                its = measured.get(node, frozenset())
                rules = [*refusals.get(qualified(node), ()), *refusals.get(ANY_OP, ())]
                fault = self._unlisted(graph, node, rows) or self._refused(node, its, rules)
                if fault := fault or self._restricted(inspector, graph, node, rows or []):
                    remark = " ".join(dict.fromkeys(row.remark for row in rows or () if row.remark))
                    found.append(node.problem("compile", *fault, remark, "table"))
        return sorted(found, key=lambda problem: problem.node or 0)

    def _unlisted(self, graph: Graph, node: Node, rows: list[Support] | None) -> tuple[Cause, str] | None:
        if rows is None and node.is_constant:
            return None  # a stored tensor, which lists do not think of as an op
        if not rows:
            near = did_you_mean(node.op, self._unknown)
            typo = f" The table has {near.split()[-1].rstrip('?')}, which may be a typo." if near else ""
            return "op", f"{self.name} does not support {qualified(node)}.{typo}"
        fitting = [row for row in rows if self._covers(row.opsets, node)]
        if not fitting:
            spans = _spans(span for row in rows for span in row.opsets)
            return "opset", f"{self.name} supports {node.op} at opsets {spans}, not {node.opset}."
        if not all(row.types for row in fitting):
            return None
        types = {name for row in fitting for name in row.types}
        used = _data_types(graph, node)
        wrong = [name for name in used if name not in types]
        # A quantizing op is listed under one of its two types.
        if wrong and (len(wrong) == len(used) or node.op in ("Cast", "CastLike")):
            return "dtype", f"{self.name} supports {node.op} for {', '.join(sorted(types))}, not {wrong[0]}."
        return None

    def _restricted(
        self, inspector: Inspector, graph: Graph, node: Node, rows: list[Support]
    ) -> tuple[Cause, str] | None:
        """Why none of the rows for the node's opset and types lets it pass."""
        if not any(row.limits or row.unread for row in rows):
            return None
        rows = [row for row in rows if self._covers(row.opsets, node)]
        faults = []
        for row in [row for row in rows if not self._unlisted(graph, node, [row])] or rows:
            if not (fault := self._breach(inspector, node, row)):
                return None
            faults.append(fault)
        return faults[0]

    def _breach(self, inspector: Inspector, node: Node, row: Support) -> tuple[Cause, str] | None:
        for limit in row.limits:
            if breach := inspector.breach(node, limit):
                return breach[0], f'{self.name} limits {node.op} to "{limit.text}", but {breach[1]}.'
        for remark in row.unread:
            try:
                verdict = self._accept(inspector.facts(node), remark) if self._accept else None
            except Exception as error:
                raise InputError(f"`accept` failed on {node.label} and {remark!r}: {error!r}") from error
            if not verdict:
                why = (
                    "is not understood; settle it with `accept=`"
                    if verdict is None
                    else "`accept` holds against it"
                )
                return "remark", f'{self.name} says of {node.op} "{remark}", which {why}.'
        return None

    def _covers(self, spans: tuple[Range, ...], node: Node) -> bool:
        opset, schema = node.opset or 1, schemas.schema_of(node)
        if not spans or any(first <= opset <= (last or opset) for first, last in spans):
            return True
        if schema and len(spans) > 1 and (schema.since_version,) * 2 in spans:
            return True  # `1, 11, 13` are the versions of the op, each in force until the next
        # A measured compiler is known to read an older node as the newer op, if that has its attributes.
        oldest = min(first for first, _ in spans)
        later = schemas.schema(node.op, node.domain, oldest)
        if self._refusals is None or later is None or opset > oldest:
            return False
        return all(attribute.name in schemas.attributes(later) for attribute in node.proto.attribute)

    def _refused(self, node: Node, its: frozenset[Trait], rules: list[Refusal]) -> tuple[Cause, str] | None:
        for rule in rules:
            if its.issuperset(rule.traits):
                what = " and ".join(trait.text for trait in rule.traits)
                return rule.traits[0].cause, f"{self.name} does not take {node.op} with {what}."
        return None

    def _serialized(self) -> str:
        """JSON with an op or a refusal on each line, so that two versions can be compared."""

        def lines(items: Iterable[Any]) -> str:
            return "[\n" + ",\n".join(f"  {json.dumps(item)}" for item in items) + "\n ]"

        ops = ([*key, [_stored(row) for row in rows]] for key, rows in sorted(self._ops.items()))
        head = json.dumps({"format_version": FORMAT_VERSION, "name": self.name, "version": self._version})
        refusals = "null" if self._refusals is None else lines(self._refusals)
        return f'{head[:-1]},\n "ops": {lines(ops)},\n "refusals": {refusals}\n}}\n'

    def _restore(self, path: Path, data: bytes) -> None:
        try:
            stored = json.loads(data)
            if stored["format_version"] > FORMAT_VERSION:
                raise InputError(f"{path} was written by a newer onnxtool. Upgrade it to read this table.")
            self.name, self._version = str(stored["name"]), str(stored["version"])
            self._ops = {
                (domain, op): [_restored(*row) for row in rows] for domain, op, rows in stored["ops"]
            }
            if stored["refusals"] is not None:
                self._refusals = [
                    Refusal(op, tuple(Trait(*t) for t in its)) for op, its in stored["refusals"]
                ]
        except InputError:
            raise
        except (ValueError, KeyError, TypeError) as error:
            raise InputError(
                f"{path} is not a table that `OpTable.save` wrote. Give the ops one a line, or as CSV."
            ) from error

    def __repr__(self) -> str:
        return f"<OpTable {self.name}: {count(sum(map(bool, self._ops.values())), 'op')}>"


def from_verdicts(verdicts: Iterable[Verdict], name: str, version: str, published: OpTable | None) -> OpTable:
    """The table that explains verdicts which were measured earlier, or elsewhere."""
    ops: dict[Key, list[Support]] = {}
    for key, rows in (published._ops if published else {}).items():
        if rows:  # what it says of types is measured instead
            ops[key] = [row._replace(types=frozenset()) for row in rows]
    working, refusals = learn(verdicts, {".".join(filter(None, key)) for key in ops})
    for op in working | {rule.op for rule in refusals if rule.traits} - {ANY_OP}:
        domain, _, bare = op.rpartition(".")
        # What was measured of an op replaces the published remarks on it.
        ops[domain, bare] = [Support(row.opsets) for row in ops.get((domain, bare), [Support()])]
    for rule in refusals:
        if not rule.traits:
            domain, _, bare = rule.op.rpartition(".")
            ops[domain, bare] = []
    table = OpTable.__new__(OpTable)
    table.name, table._version, table._ops, table._unknown = name, version, ops, []
    table._files = published._files if published else []
    table._refusals = [rule for rule in refusals if rule.traits]
    return table


def _stored(row: Support) -> list[Any]:
    understood = [row.limits, row.unread, row.affirmed] if row.limits or row.unread else []
    return [row.opsets, sorted(row.types), row.remark, *understood]


def _restored(
    spans: Any, types: Any, remark: str, limits: Any = (), unread: Any = (), affirmed: bool = False
) -> Support:
    """Version 1 has only the first three fields, so its remarks are quoted but not checked."""
    limits = tuple(Limit._make(tuple(x) if isinstance(x, list) else x for x in limit) for limit in limits)
    opsets = tuple((first, last) for first, last in spans)
    return Support(opsets, frozenset(types), remark, limits, tuple(unread), affirmed)


def _spans(spans: Iterable[Range]) -> str:
    texts = (f"{a}+" if b is None else str(a) if a == b else f"{a}-{b}" for a, b in spans)
    return ", ".join(dict.fromkeys(texts))


def _data_types(graph: Graph, node: Node) -> list[str]:
    """The types that a node computes with; not those of its indices, sizes or conditions."""
    values = node.reads[:1]
    if schema := schemas.schema_of(node):
        choices = {rule.type_param_str: set(rule.allowed_type_strs) for rule in schema.type_constraints}
        typed = [
            (formal.type_str, value)
            for formals, given in ((schema.inputs, node.inputs), (schema.outputs, node.outputs))
            for position, value in enumerate(given)
            if value and (formal := schemas.parameter(list(formals), position))
        ]
        data = [(name, value) for name, value in typed if choices.get(name, set()) - _NOT_DATA]
        values = [value for name, value in data if name == "T"] or [value for _, value in data]
    dtypes = dict.fromkeys(dtype_of(graph.types.get(value)) for value in values)
    return [dtype_name(dtype) for dtype in dtypes if dtype]


def _node_suite() -> list[Any]:
    from onnx.backend.test.case.node import collect_testcases

    with warnings.catch_warnings(action="ignore"):
        return [case.model for case in collect_testcases(None)]
