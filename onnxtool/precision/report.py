"""What a study has found, as tables, faults and sentences."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from onnxtool.core.display import count
from onnxtool.experiment.closeness import difference, percent
from onnxtool.experiment.fault import Fault
from onnxtool.graph.index import Node
from onnxtool.graph.source_lines import SourceLine, source_line
from onnxtool.graph.types import dtype_name
from onnxtool.precision.causes import format_name, has_other_weights
from onnxtool.precision.coding import is_quantized
from onnxtool.precision.halves import half_types
from onnxtool.precision.links import snr
from onnxtool.precision.ranking import Effect
from onnxtool.precision.recovery import Recovery
from onnxtool.precision.sites import Site
from onnxtool.precision.study import Study

if TYPE_CHECKING:
    import pandas as pd

Naming = Callable[[Site], Node]

_NUMBERS = ["snr", "error", "agreement", "share"]
_COLUMNS = ["node", "name", "op", "cause", *_NUMBERS, "among", "layer", "source", "reason"]
_STANDS_OUT = 0.1  # of all the noise
_VERBS = {
    "overflow": "has numbers that overflow",
    "underflow": "has numbers that underflow",
    "clipping": "clips",
    "rounding": "loses accuracy",
    "rewrite": "gives other numbers",
}


def sensitivity_table(
    study: Study | None, effects: Sequence[Effect], naming: Naming | None = None
) -> pd.DataFrame:
    import pandas as pd

    rows = []
    for effect, share in zip(effects, _shares(effects), strict=True):
        assert study
        sites, seen = study.sites, effect.accuracy
        node, cause = (naming or sites.node)(effect.site), study.cause(effect)
        layer = naming(effect.site) if naming else sites.owner(effect.site)
        figures = [seen.snr, seen.error, seen.agreement, share, effect.among]
        rows.append(
            [
                node.id,
                node.name,
                node.op,
                cause.kind,
                *figures,
                layer.label,
                source_of(study, effect.site).source,
                cause.reason,
            ]
        )
    return pd.DataFrame(rows, columns=_COLUMNS).astype(
        {"node": int, "among": int} | dict.fromkeys(_NUMBERS, float)
    )


def source_of(study: Study, site: Site) -> SourceLine:
    """Tools drop the stack traces of the nodes that they make, so the original is asked."""
    nodes = [*reversed(site.wide), *filter(None, [study.sites.twin[site.gives[0]].producer])]
    lines = [source_line(node.proto) for node in nodes]
    return next((line for line in lines if line.source), SourceLine())


def _shares(effects: Sequence[Effect]) -> list[float]:
    """Of the noise of all. Those that ruin the outputs divide it among themselves."""
    noises = np.array([effect.noise for effect in effects])
    noises = np.isinf(noises) if np.isinf(noises).any() else noises
    return list(noises / (noises.sum() or 1))


def guilty(study: Study) -> list[Fault]:
    """The sites that spoil the outputs by themselves, or else stand out; and the rest, if it adds up."""
    effects = [effect for effect in study.effects if effect.among == 1]
    shares = dict(zip((effect.site for effect in study.effects), _shares(study.effects), strict=True))
    named = [effect for effect in effects if effect.accuracy.is_bad]
    named = named or [effect for effect in effects if shares[effect.site] >= _STANDS_OUT]
    faults = [_fault(study, effect) for effect in named]
    rest = study.accuracy
    if named:
        (rest,) = study.bench.measure([{e.site for e in named}], study.worst_first(study.samples.all)[:16])
    if not rest.ok:
        others = count(len(study.effects) - len(named), "other node" if named else "node")
        message = f"The errors of {others} add up to too much: {rest}. `sensitivity` ranks them."
        faults.append(Fault("numbers", "precision", message, error=rest.error))
    return faults


def _fault(study: Study, effect: Effect) -> Fault:
    sites, site, seen = study.sites, effect.site, effect.accuracy
    node, cause = sites.node(site), study.cause(effect)
    subject, owner = node.op, sites.owner(site)
    if owner is not node and node.op != "Cast":
        subject = f"The {'quantizer behind' if site.is_quantizer else 'weight of'} {owner.op}"
    formats = format_name(sites, site)
    harm = seen.mismatch or f"the outputs are off by {percent(seen.error)}"
    message = f"{subject} {_VERBS[cause.kind]}{formats and f' in {formats}'}. From that alone, {harm}."
    kind: Any = "wrong-result" if cause.kind == "rewrite" else "precision"
    return Fault("numbers", kind, message, [node], f"{node.label}: {cause.reason}; {seen}.", error=seen.error)


def errors_table(study: Study, blamed: set[Node]) -> pd.DataFrame:
    """A row for each matched tensor of the converted model, with the columns of a plain comparison."""
    import pandas as pd

    rows = []
    sites = study.sites if study.is_traceable else None
    for node in sites.own.nodes if sites else ():
        assert sites
        for value in node.writes:
            actual, expected = sites.both(value)
            if isinstance(expected, np.ndarray) and np.shape(actual) == expected.shape:
                gap, ratio = difference(actual, expected), snr(actual, expected)
                allowed = study.standard.tolerance
                fine = gap.error <= allowed if allowed is not None else ratio >= 20
                verdict = "precision" if node in blamed else "ok" if fine else "off"
                kind = dtype_name(sites.own.dtype(value)), expected.shape
                figures = gap.error, gap.absolute, math.nan, math.nan if allowed is None else allowed
                twin = sites.twin_of(value)
                rows.append(
                    [
                        node.id,
                        node.name,
                        node.op,
                        value.name,
                        *kind,
                        *figures,
                        verdict,
                        twin and twin.name,
                        ratio,
                    ]
                )
    numbers = ["error", "absolute", "own_error", "tolerance"]
    columns = ["node", "name", "op", "tensor", "dtype", "shape", *numbers, "verdict", "original", "snr"]
    return pd.DataFrame(rows, columns=columns).astype({"node": int} | dict.fromkeys([*numbers, "snr"], float))


def circumstances(study: Study) -> list[str]:
    """Notes on how the verdict came about."""
    reference = study.samples.reference
    notes = [
        f"The original ran on {f'{reference.name} {reference.version()}'.strip()}, on "
        f"{count(len(study.samples.all), 'sample')}. Needed: {study.standard}."
    ]
    if any(runner.emulates for runner in study.verdicts) and study.halves:
        halves = " and ".join(study.halves)
        notes.append(
            f"It was also run with each result rounded to {halves}, as such hardware does and a CPU may not."
        )
    return notes + _doubts(study)


def _doubts(study: Study) -> list[str]:
    """Signs that the models are not a conversion and its source."""
    if study.accuracy.ok or not study.is_traceable:
        return []
    own, theirs = (is_quantized(g) or bool(half_types(g)) for g in (study.converted, study.original.graph))
    if theirs and not own:
        return ["The original is the narrower of the two models. If they were swapped, swap them back."]
    if "sites" in vars(study) and has_other_weights(study.sites):
        return ["Most weights differ from the original's by more than rounding. Is it another checkpoint?"]
    return []


def original_name(study: Study) -> str:
    name = study.original.model.name
    return "its original" if name == study.converted.name else name


def made_up(study: Study) -> str:
    """What a headline must add if the inputs are not the user's."""
    if not study.samples.made_up:
        return ""
    which = (
        "inputs"
        if len(study.samples.made_up) == len(study.original.graph.inputs)
        else ", ".join(study.samples.made_up)
    )
    return f"; on made-up {which}, which tell little. Pass real ones as `inputs`"


def account(study: Study, recovery: Recovery) -> list[str]:
    """Notes on what was kept wide, and on what it was tested."""
    if recovery.hopeless or not study.is_traceable:
        return []
    shares = zip(
        study.shares({e.site for e in recovery.kept}), ("weights", "multiply-accumulates"), strict=True
    )
    said = [
        f"{math.floor(share * 1000) / 10:g}% of the {what}" for share, what in shares if share is not None
    ]
    notes = [f"Narrow: {' and '.join(said)}."] if said else []
    if recovery.held_back:
        held = count(recovery.held_back.samples, "sample")
        notes.append(f"On the {held} held back from the search: {recovery.held_back}.")
    elif recovery.kept or recovery.ranges:
        few = "Give several, so that some can be held back"
        why = "Those held back failed at first, so give more" if study.samples.all[1:] else few
        notes.append(f"Not tested: any sample that the search did not see. {why}.")
    return notes
