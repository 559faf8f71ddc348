"""Stands in for onnx-mlir and for a container client: it checks its arguments and replays recorded runs.

STAND_IN is a folder for its state. It notes each call in `calls`, and replays the run named in `run`.
"""

import csv
import json
import os
import signal
import sys
import time
from pathlib import Path

LOGS = Path(__file__).parents[2] / "data" / "onnx_mlir" / "logs"
STATE = Path(os.environ["STAND_IN"])
TARGETS = ("ONNXBasic", "ONNXIR", "MLIR", "LLVMIR", "Lib", "Obj", "JNI")
DUMP = {"--mlir-print-ir-after-failure", "--mlir-print-debuginfo", "--mlir-print-local-scope"}


def compiler(words, host=Path):
    """`host` gives the file of this machine that a path means."""
    if words == ["--version"]:
        return replay("version", "", "")
    words = [part for word in words for part in (word.split("=", 1) if word.startswith("-o=") else [word])]
    base = words.pop(words.index("-o") + 1) if "-o" in words else None
    (model,) = [word for word in words if not word.startswith("-")]
    (target,) = [word.removeprefix("--Emit") for word in words if word.startswith("--Emit")] or ["Lib"]
    base = base or model.rpartition(".")[0]
    assert target in TARGETS
    if not host(model).is_file():
        return replay("missing_file", model, base)
    assert host(base).parent.is_dir()
    assert "--tag=NONE" in words or all(c.isascii() and (c.isalnum() or c in "_.-") for c in Path(base).name)

    run = (STATE / "run").read_text()
    if run == "hang":
        host(base + ".so").write_text("half")
        print("working", flush=True)
        time.sleep(600)
    if run.startswith(
        "faults/"
    ):  # it fails on the recorded node, or with the recorded flag, and on nothing else
        if _has_fault(LOGS / run, host(model), words, target):
            return replay(run, model, base)
        run = "ok"
    if target == "JNI":  # never recorded
        host(base + ".jar").touch()
        return 0
    run = f"ok_emit_{target.lower()}" if run == "ok" else run
    run = f"{run}_ir_dump" if set(words) >= DUMP and (LOGS / f"{run}_ir_dump").is_dir() else run
    (recorded,) = [
        item for item in json.loads((LOGS / "index.json").read_text())["runs"] if item["run"] == run
    ]
    for name in recorded["files_produced"]:
        made = host(base + name.removeprefix("model"))
        kept = [path for path in (LOGS / run / name, STATE / name) if path.exists()]
        made.write_bytes(kept[0].read_bytes() if kept else b"module {}\n")
    return replay(run, model, base)


def _has_fault(recording, model, words, target):
    if flags := (recording / "command.txt").read_text().split()[2:-1]:
        return set(flags) <= set(words) and target in ("Lib", "Obj")
    return all(
        part.encode("latin-1") in model.read_bytes() for part in json.loads((STATE / "signs").read_text())
    )


def replay(run, model, base):
    for stream in ("stdout", "stderr"):
        text = (LOGS / run / f"{stream}.txt").read_text()
        text = text.replace('Generated "model', f'Generated "{base}').replace(' "model.onnx"', f' "{model}"')
        print(text, end="", file=getattr(sys, stream), flush=True)
    return int((LOGS / run / "exit_code.txt").read_text())


def engine(words):
    if (STATE / "down").exists():
        print((STATE / "down").read_text(), file=sys.stderr)
        return 1
    if words[0] == "info":
        print((STATE / "info").read_text() if (STATE / "info").exists() else "Server:")
    elif words[:2] == ["image", "inspect"]:
        return 0 if (STATE / "image").exists() else 1
    elif words[0] == "pull":
        if (STATE / "offline").exists():
            print("Error response from daemon: no such host", file=sys.stderr)
            return 1
        print("0123456789ab: Pulling fs layer\n0123456789ab: Pull complete")
        (STATE / "image").touch()
    elif words[0] == "run":
        return container(words[1:])
    else:
        assert words[:2] == ["rm", "--force"]
    return 0


def container(words):
    if (STATE / "broken").exists() or not (STATE / "image").exists():
        print("Error response from daemon: invalid mount config", file=sys.stderr)
        return 125
    mounts = {}
    while words[0].startswith("-"):
        option = words.pop(0)
        assert option in ("--rm", "--name", "--pull", "--network", "--user", "--userns", "--env", "--mount")
        value = "" if option == "--rm" else words.pop(0)
        if option == "--mount":
            fields = dict(field.partition("=")[::2] for field in next(csv.reader([value])))
            source = Path(fields["source"])
            assert source.is_dir() != ("readonly" in fields), "inputs are read-only, the output is not"
            assert source.exists()
            mounts[Path(fields["target"])] = source

    def host(path):
        inside = [target for target in mounts if Path(path).is_relative_to(target)]
        return mounts[inside[0]] / Path(path).relative_to(inside[0]) if inside else STATE / "unmounted"

    code = compiler(words[1:], host)
    return 128 - code if code < 0 else code


def main():
    name, *words = sys.argv[1:]
    with (STATE / "calls").open("a") as calls:
        calls.write(json.dumps([name, *words]) + "\n")
    code = compiler(words) if name == "onnx-mlir" else engine(words)
    if code < 0 and sys.platform == "win32":
        code = 0xC0000409 - (1 << 32)  # how an abort ends there
    elif code < 0:
        import resource

        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        os.kill(os.getpid(), signal.Signals(-code))
    sys.exit(code)


if __name__ == "__main__":
    main()
