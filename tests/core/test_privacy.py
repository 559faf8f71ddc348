import json
import os
import subprocess
import sys

import pytest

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
    home = dict.fromkeys(("HOME", "USERPROFILE", "LOCALAPPDATA"), str(tmp_path))
    done = subprocess.run([sys.executable, "-c", SCRIPT], env=env | home, stdout=subprocess.PIPE, check=True)
    in_worker, imported_here = json.loads(done.stdout.splitlines()[-1])
    assert in_worker == ["1", "openvino.tools.ovc.telemetry_stub"]
    assert imported_here == []
    assert list(tmp_path.rglob("*")) == []  # both libraries keep an id in the home folder when they report


@pytest.mark.parametrize("order", ["silence(); import onnxruntime", "import onnxruntime; silence()"])
def test_a_build_that_ignores_the_variable_is_told_to_be_silent(order, tmp_path):
    (tmp_path / "onnxruntime.py").write_text("def disable_telemetry_events(): print('told')")
    script = f"from onnxtool.core.privacy import silence_telemetry as silence; {order}"
    done = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, capture_output=True, check=True)
    assert done.stdout.split() == [b"told"]
