"""The TVM backend."""

from __future__ import annotations

import copy
import os
import re
import shutil
import sys
from typing import Any, Self

from onnxtool.backends.base import Named
from onnxtool.backends.build import Build
from onnxtool.backends.exporter import Exporter
from onnxtool.backends.tvm import driver
from onnxtool.core.errors import BackendError, InputError, did_you_mean
from onnxtool.core.process import Outcome

_UNSUPPORTED = "not supported for frontend ONNX: "
_IMPORTING = re.compile(r"Cannot import the \w+ that writes '(.*)'")


class Tvm(Exporter):
    name = family = "tvm"
    driver = driver
    install = "pip install apache-tvm"
    suffixes = (".dll" if sys.platform == "win32" else ".so", ".tar")
    prefers_fixed_sizes = True
    causes = (
        (_UNSUPPORTED, "op"),
        (r"(?i)dtype|data ?type", "dtype"),
        (r"(?i)attribute|\bmode\b", "attribute"),
        (r"(?i)shape|ndim|rank|dynamic|symbolic", "shape"),
    )
    _only_imports = _optimises_nothing = False

    def settings(self) -> dict[str, Any]:
        target: dict[str, Any] = (
            {"kind": "llvm", "opt-level": 0} if self._optimises_nothing else {"kind": "llvm"}
        )
        for flag in self.flags:
            if not (found := re.fullmatch(r"--(mtriple|mcpu|mattr)=(.+)", flag)):
                raise InputError(f"TVM has no flag {flag}. It takes LLVM's --mtriple=, --mcpu= and --mattr=.")
            target[found[1]] = found[2].split(",") if found[1] == "mattr" else found[2]
        return {"target": None if self._only_imports else target}

    def prepare(self) -> None:
        super().prepare()
        if self.flags:
            target = self.settings()["target"]
            known = self.asked("processors", target.get("mtriple", "")).value
            if not (isinstance(known, list) and known):
                raise InputError("LLVM does not know this --mtriple. Give one such as aarch64-linux-gnu.")
            if (cpu := target.get("mcpu")) and cpu not in known:
                raise InputError(f"LLVM has no {cpu} for this --mtriple.{did_you_mean(cpu, known)}")
            if found := re.search(r"'(.*)' is not a recognized feature", self.asked("features", target).log):
                raise InputError(f"LLVM has no feature {found[1]} for this --mtriple. Correct --mattr.")

    def as_far_as(self, failed: Outcome) -> Self:
        """Importing takes a hundredth of the time that generating code does."""
        twin = copy.copy(self)
        twin._only_imports = bool(_IMPORTING.search(failed.log))
        return twin

    def trial(self, build: Build) -> Outcome:
        """LLVM's optimiser takes most of the time and refuses nothing, so a verdict does without it."""
        twin = copy.copy(self)
        twin._optimises_nothing = True
        return twin.play(build, [])

    @property
    def runs_models(self) -> bool:
        return not self.flags  # each of them builds for another processor

    def build(self, build: Build) -> Outcome:
        # Without a linker TVM fails as if the model were at fault.
        named = [os.environ[name] for name in ("CXX", "CC") if name in os.environ]
        linkers = ["clang"] if sys.platform == "win32" else [*named, "g++", "gcc", "clang++", "clang", "cc"]
        if self.products(build.stem)[0].endswith(".tar"):
            if not shutil.which("tar"):
                raise BackendError(
                    "TVM packs the objects for another processor with tar. Put it on the PATH."
                )
        elif not any(map(shutil.which, linkers)):
            raise BackendError(f"TVM links its library with a C compiler. Put {linkers[0]} on the PATH.")
        return super().build(build)

    def products(self, stem: str) -> list[str]:
        """This machine's linker cannot make a library for another, so that one gets the objects."""
        return [f"{stem}.tar"] if "mtriple" in self.settings()["target"] else super().products(stem)

    def reason(self, outcome: Outcome) -> str:
        text = " ".join(outcome.message.split())
        text = re.sub(r'ir\.Op\(.*?name="([\w.]+)".*?support_level=\d+\)', r"\1", text)
        if _UNSUPPORTED in text:  # they come from a set, in any order
            lead, _, ops = text.partition(_UNSUPPORTED)
            return lead + _UNSUPPORTED + ", ".join(sorted(ops.split(", ")))
        # A KeyError's whole text is the key.
        return f"the importer finds no attribute {text}" if re.fullmatch(r"'\w+'", text) else text

    def named(self, build: Build, outcome: Outcome) -> Named:
        lacking = outcome.message.partition(_UNSUPPORTED)[2].strip().split(", ")
        outputs = _IMPORTING.findall(outcome.log)
        nodes = [node for node in build.graph.nodes if node.op in lacking or node.output in outputs]
        return Named(nodes, nodes) if nodes else super().named(build, outcome)
