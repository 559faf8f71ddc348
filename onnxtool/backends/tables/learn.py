"""Works out, from models that did and did not compile, what a backend refuses."""

from __future__ import annotations

import itertools
import re
from collections import Counter
from collections.abc import Collection, Iterable
from typing import Any, NamedTuple

from onnxtool.backends.tables.traits import Trait, qualified, traits
from onnxtool.graph.graph import Graph

ANY_OP = "*"
# Of explanations that are otherwise equal, the earliest kind wins.
_LIKELIEST = ("constant", "optional", "dtype", "attribute", "op", "opset", "shape")
_FILLERS = {
    "input",
    "output",
    "that",
    "with",
    "rank",
    "attribute",
    "other",
    "than",
    "constant",
    "float",
    "first",
}


class Refusal(NamedTuple):
    """An op is refused when it has all these traits; always, if there are none."""

    op: str
    traits: tuple[Trait, ...]


class Verdict(NamedTuple):
    """What a backend said about a model, which is reduced to its distinct nodes."""

    nodes: frozenset[tuple[str, frozenset[Trait]]]
    ok: bool
    said: str

    @classmethod
    def of(cls, graph: Graph, ok: bool, said: str = "") -> Verdict:
        return cls(frozenset((qualified(node), its) for node, its in traits(graph).items()), ok, said)


def learn(verdicts: Iterable[Verdict], published: Collection[str] = ()) -> tuple[set[str], list[Refusal]]:
    """The ops that were seen to compile, and few refusals that explain the failures.

    A refusal never contradicts a model that compiled. `published` ops are said to work, so a trait of
    theirs is blamed before the op itself.
    """
    verdicts = list(verdicts)
    passed = {node for verdict in verdicts if verdict.ok for node in verdict.nodes}
    cleared = {guess for node in passed for guess in _guesses(*node)}
    working = {op for op, _ in passed}

    failures = [_failure(verdict, cleared) for verdict in verdicts if not verdict.ok]
    refusals: list[Refusal] = []
    # A failure that is one op's for certain speaks most clearly, and one trait is a likelier reason than two.
    for certain, size in ((True, 1), (True, 2), (False, 1)):
        while True:
            open_ = [failure for failure in failures if failure.certain or not certain]
            votes = Counter(guess for failure in open_ for guess in failure.guesses)
            most = max((number for guess, number in votes.items() if len(guess.traits) <= size), default=0)
            if most < (1 if certain else 2):
                break
            best = [guess for guess, number in votes.items() if number == most]
            op = min(guess.op for guess in best if len(guess.traits) <= size)
            ranks = {guess: _rank(guess, open_, published) for guess in best if guess.op == op}
            refusals.append(min(ranks, key=ranks.__getitem__))
            failures = [failure for failure in failures if refusals[-1] not in failure.guesses]
    return working, sorted(refusals)


def _rank(guess: Refusal, failures: list[_Failure], published: Collection[str]) -> tuple[Any, ...]:
    """Sorts guesses that explain equally many failures: first those that the backend's words bear out."""
    said = " ".join(failure.said for failure in failures if guess in failure.guesses)
    words = [set(re.findall(r"[a-z]{4,}", trait.text)) - _FILLERS for trait in guess.traits]
    echoes = {frozenset(word for word in its if word in said) for its in words}
    borne_out = len(words) if all(echoes) and len(echoes) == len(words) else 0
    kinds = sum(_LIKELIEST.index(trait.cause) for trait in guess.traits or [Trait("op", "")])
    never_claimed = not guess.traits and guess.op not in published
    text = "".join(trait.text for trait in guess.traits)
    # The rank of an op's data matters less often than that of its parameters.
    return not never_claimed, -borne_out, len(words) > 1, kinds, "first input" in text, len(text), guess


def _guesses(op: str, its: frozenset[Trait]) -> set[Refusal]:
    guesses = {Refusal(op, ()), *(Refusal(op, (trait,)) for trait in its)}
    guesses |= {
        Refusal(ANY_OP, (trait,)) for trait in its if trait.cause == "dtype" and " " not in trait.text
    }
    paired = sorted(trait for trait in its if trait.cause not in ("opset", "shape"))
    return guesses | {Refusal(op, pair) for pair in itertools.combinations(paired, 2)}


class _Failure(NamedTuple):
    certain: bool  # that one op is at fault
    guesses: set[Refusal]
    said: str


def _failure(verdict: Verdict, cleared: set[Refusal]) -> _Failure:
    words = set(re.findall(r"\w+", verdict.said))
    nodes = [node for node in verdict.nodes if node[0] in words] or list(verdict.nodes)
    certain = len({op for op, _ in nodes} - {"Constant"}) <= 1
    guesses = {guess for node in nodes for guess in _guesses(*node)} - cleared
    # No compiler refuses an op for being float32; that is only what the failing tests happened to use.
    guesses = {guess for guess in guesses if not guess.traits or not all(map(_is_usual, guess.traits))}
    if not certain:  # among many nodes, some rank, pair or type of an op is always new
        kinds = ("constant", "optional", "attribute")
        guesses = {
            guess
            for guess in guesses
            if guess.op == ANY_OP or (len(guess.traits) < 2 and all(t.cause in kinds for t in guess.traits))
        }
    return _Failure(certain, guesses, verdict.said.lower())


def _is_usual(trait: Trait) -> bool:
    return trait.cause == "dtype" and trait.text.startswith("float32")
