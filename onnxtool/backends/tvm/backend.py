"""The TVM backend."""

from __future__ import annotations

import re
import sys
from typing import Any

from onnxtool.backends.base import Named
from onnxtool.backends.build import Build
from onnxtool.backends.exporter import Exporter
from onnxtool.backends.tvm import driver
from onnxtool.core.errors import InputError, did_you_mean
from onnxtool.core.process import Outcome

_UNSUPPORTED = "not supported for frontend ONNX: "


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

    def settings(self) -> dict[str, Any]:
        target: dict[str, Any] = {"kind": "llvm"}
        for flag in self.flags:
            if not (found := re.fullmatch(r"--(mtriple|mcpu|mattr)=(.+)", flag)):
                raise InputError(f"TVM has no flag {flag}. It takes LLVM's --mtriple=, --mcpu= and --mattr=.")
            target[found[1]] = found[2].split(",") if found[1] == "mattr" else found[2]
        return {"target": target}

    def prepare(self) -> None:
        super().prepare()
        if self.flags:
            target = self.settings()["target"]
            known = self.asked("processors", target.get("mtriple", "")).value
            if not (isinstance(known, list) and known):
                raise InputError("LLVM does not know this --mtriple. Give one such as aarch64-linux-gnu.")
            if (cpu := target.get("mcpu")) and cpu not in known:
                raise InputError(f"LLVM has no {cpu} for this --mtriple.{did_you_mean(cpu, known)}")

    @property
    def runs_models(self) -> bool:
        return not self.flags  # each of them builds for another processor

    def products(self, stem: str) -> list[str]:
        """This machine's linker cannot make a library for another, so that one gets the objects."""
        return [f"{stem}.tar"] if "mtriple" in self.settings()["target"] else super().products(stem)

    def reason(self, outcome: Outcome) -> str:
        text = " ".join(outcome.message.split())
        text = re.sub(r'ir\.Op\(.*?name="([\w.]+)".*?support_level=\d+\)', r"\1", text)
        if _UNSUPPORTED in text:  # they come from a set, in any order
            lead, _, ops = text.partition(_UNSUPPORTED)
            return lead + _UNSUPPORTED + ", ".join(sorted(ops.split(", ")))
        return text

    def named(self, build: Build, outcome: Outcome) -> Named:
        """TVM names ops, seldom nodes."""
        lacking = outcome.message.partition(_UNSUPPORTED)[2].strip().split(", ")
        if nodes := [node for node in build.graph.nodes if node.op in lacking]:
            return Named(nodes, nodes)
        surely, perhaps = super().named(build, outcome)
        failed = re.findall(r"Error converting operator (\w+)", outcome.log)
        return Named(surely, [node for node in build.graph.nodes if node.op in failed] or perhaps)
