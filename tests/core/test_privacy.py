import json
import os
import subprocess
import sys

SCRIPT = """
import json, os, sys
import onnxtool as ot
from onnxtool.core import worker

def inspect():
    from openvino.tools.ovc import telemetry_utils
    return os.environ.get("ORT_DISABLE_TELEMETRY"), telemetry_utils.tm.__name__

assert ot.check(ot.samples.load("classifier"), ["onnxruntime", "openvino"]).ok
print(json.dumps([worker.call(inspect).value, sorted({"onnxruntime", "openvino"} & set(sys.modules))]))
"""


def test_backends_load_only_in_the_worker_and_with_telemetry_off(tmp_path):
    env = {key: value for key, value in os.environ.items() if key not in ("CI", "ORT_DISABLE_TELEMETRY")}
    done = subprocess.run(
        [sys.executable, "-c", SCRIPT], env=env | {"HOME": str(tmp_path)}, stdout=subprocess.PIPE, check=True
    )
    in_worker, imported_here = json.loads(done.stdout.splitlines()[-1])
    assert in_worker == ["1", "openvino.tools.ovc.telemetry_stub"]
    assert imported_here == []
    assert list(tmp_path.rglob("*")) == []  # both libraries keep an id in the home folder when they report
