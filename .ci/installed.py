"""Uses an installed onnxtool from an empty folder, with neither Node nor `dot` on the PATH."""

import json
import pkgutil
import subprocess
import sys
from pathlib import Path

import onnxtool as ot

checkout = Path(__file__).resolve().parents[1]
package = Path(ot.__file__).parent
assert package.is_relative_to(sys.prefix), package

for folder, installed in (("onnxtool", ""), ("widgets", "_frontend"), ("notebooks", "_notebooks")):
    for file in (checkout / folder).rglob("*.*"):
        inner = file.relative_to(checkout / folder)
        if not any(part.startswith(".") or part == "__pycache__" for part in inner.parts):
            assert (package / installed / inner).exists(), f"{file} is not installed"
for name in ot.__all__:
    pkgutil.resolve_name(f"onnxtool:{name}")

model = ot.samples.path("denoiser", folder=".")
checked = subprocess.run(
    ["onnxtool", "check", model, "-b", "onnxruntime", "-b", "openvino", "--json"], stdout=subprocess.PIPE
)
assert checked.returncode == 1
assert [row["name"] for row in json.loads(checked.stdout)["problems"]] == ["/blur/Conv", "/features/Pad"]

assert ot.fix(ot.samples.load("unet"), "openvino", inputs=ot.samples.inputs("unet")).ok
for target in ("iree", "opencv", "tract", "tvm"):  # Binder's
    assert ot.compare(ot.samples.load("classifier"), target, shapes={"batch": 1}).ok, target

subprocess.run(["onnxtool", "show", model, "-o", "model.svg"], check=True)
assert "Conv" in Path("model.svg").read_text()
subprocess.run(["onnxtool", "lab", "--copy-only"], check=True)
assert list(Path("onnxtool-notebooks").glob("*.ipynb"))
