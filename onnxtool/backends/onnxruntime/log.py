"""Reads ONNX Runtime's log for what its API does not tell."""

import re

from onnxtool.backends.placement import Place

_CHATTER = re.compile(r"(?m)^\S+ \S+ \[[IV]:onnxruntime.*\n*")
_REASONS = re.compile(
    r"\] (?P<why>.*kernel not found in registries for Op type: \S+) node name: (?P<name>.*)"
    r"|\] (?P<gain>ORT optimization- Force fallback to CPU execution) for node: (?P<node>.*?) because"
)
_PLACED = re.compile(
    r"(All nodes|Node\(s\)) placed on \[(\w+)\]|VerifyEachNodeIsAssignedToAnEp\]   (\w+) \((.*)\)"
)


def without_chatter(log: str) -> str:
    return _CHATTER.sub("", log)


def reasons(log: str) -> dict[str, str]:
    """Why a provider did not take a node, by the node's name."""
    found = _REASONS.finditer(log)
    return {(said["name"] or said["node"] or "").strip(): said["why"] or said["gain"] for said in found}


def placed(log: str) -> tuple[list[Place], str | None]:
    """The kernels that a verbose log lists, or else the one provider that has them all."""
    kernels, provider = [], None
    for _, heading, op, name in _PLACED.findall(log):
        provider = heading or provider
        if op and provider:
            kernels.append(Place(name, op, provider, ()))
    return kernels, None if kernels else provider
