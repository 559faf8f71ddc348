"""Each tutorial runs offline from top to bottom, and its solutions, but not nonsense, earn a pass."""

import importlib.util
import os
import re
from pathlib import Path

import nbformat
import pytest
from nbclient import NotebookClient
from nbformat.v4 import new_code_cell

from onnxtool.course.exercises import EXERCISES
from tests.support import missing

TUTORIALS = sorted((Path(__file__).parents[2] / "notebooks").glob("*.ipynb"))
NPU = TUTORIALS[8]

# A thread that fails does not fail its cell, so each background job's result is asked for.
EXPECTED = {
    "01": "explorer.wait().problems.name.tolist() == ['node_pad'] and fixed.ok and minilm is None",
    "02": "explorer.wait() is None and old.nodes.op[explorer.selected] == 'Softmax'",
    "03": "set(explorer.wait().problems.op) == {'MaxPool', 'Flatten', 'Gemm'}",
    "04": "built.ok and native.ok and explorer.wait().problems.op.tolist() == ['Unsqueeze']",
    "05": "explorer.wait().problems.op.tolist() == ['Resize'] and fixed.ok and len(reduced.model.nodes) == 1",
    "06": "not table_view.result.ok and ot.convert(two_nodes, to='numpy').ok"
    " and 'Tanh' in ot.load(edited).ops.op.tolist()",
    "07": "view.wait().headroom.min() < 0 and accuracy(12) > 0.95 and ot.check(leaky, 'ezpc').ok"
    " and (a > b).all()",
    "08": "len(swept.models) == 18 and swept.totals.compiled.tolist() == [6, 6]"
    " and planned.priorities.op[:2].tolist() == ['Sqrt', 'Clip']"
    " and planned.priorities.compiled_after[5] == 3",
    "09": "explorer.wait().problems.op.tolist() == ['Celu', 'Celu', 'NonZero', 'Transpose']"
    " and fixed.problems.op.tolist() == ['NonZero', 'Transpose']"
    " and before.ok and after.ok and (len(before.stages), len(after.stages)) == (6, 2)",
    "10": "accuracy(int8) < 80 and accuracy(fixed.model) > 98 and len(fixed.kept) == 0"
    " and compared.sensitivity.layer[0] == '/head/Gemm' and compared.sensitivity.snr[1] > 20"
    " and overflowed.problems.op.tolist() == ['Mul', 'ReduceMean', 'Sqrt'] and mixed.ok"
    " and 'clips' in grade('well-calibrated', int8).headline",
}


def exercises(notebook):
    """Each exercise's name, with the solution that the next cell offers."""
    for cell, after in zip(notebook.cells, notebook.cells[1:], strict=False):
        if asked := re.search(r'^grade\("(.*)", answer\)', cell.source, re.MULTILINE):
            assert "<summary>Hint</summary>" in after.source
            yield asked[1], re.search(r"Solution</summary>\s*```python\n(.*?)```", after.source, re.DOTALL)[1]


def run(path, folder, **env):
    """Returns what it printed."""
    notebook = nbformat.read(path, as_version=4)
    checks = [f"assert {EXPECTED[path.name[:2]]}"]
    for name, solution in exercises(notebook):
        checks += [f"{solution}\nassert (verdict := grade({name!r}, answer)).ok, verdict"]
        checks += [
            f"assert not any(grade({name!r}, wrong).ok for wrong in (..., None, 'Abs', 1000, ['Abs']))"
        ]
    notebook.cells += map(new_code_cell, checks)
    offline = {
        "HF_HUB_OFFLINE": "1",
        "HF_HUB_CACHE": str(folder / "hub"),
        "IPYTHONDIR": str(folder / "ipython"),
    }
    NotebookClient(notebook).execute(cwd=folder, env=os.environ | offline | env)
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", [])]
    assert [output.text for output in outputs if output.get("name") == "stderr"] == []
    return "".join(output.get("text", "") for output in outputs)


@pytest.mark.parametrize("path", TUTORIALS, ids=lambda path: path.stem)
def test_a_tutorial_runs(path, tmp_path):
    if path == NPU and not importlib.util.find_spec("onnxruntime_qnn"):
        missing("onnxruntime-qnn")
    assert "stands in" not in run(path, tmp_path)


def test_the_npu_tutorial_teaches_the_same_without_qnn(tmp_path):
    (tmp_path / "hiding").mkdir()
    (tmp_path / "hiding" / "onnxruntime_qnn.py").write_text("raise ImportError('No module named qnn')")
    printed = run(NPU, tmp_path, PYTHONPATH=str(tmp_path / "hiding"))
    assert "stands in for qnn" in printed
    assert "pip install" in printed


def test_links_lead_to_tutorials_and_the_tour_lists_them_all():
    links = {path: set(re.findall(r"\]\(([^)]+)\)", path.read_text("utf-8"))) for path in TUTORIALS}
    names = {path.name for path in TUTORIALS}
    assert set().union(*links.values()) <= names
    assert links[TUTORIALS[0]] == names - {TUTORIALS[0].name}


def test_tutorials_say_what_they_teach_end_with_exercises_and_hold_no_outputs():
    asked = []
    for path in TUTORIALS:
        notebook = nbformat.read(path, as_version=4)
        assert "You will learn" in " ".join(notebook.cells[0].source.split())
        assert not any(cell.get("outputs") or cell.get("execution_count") for cell in notebook.cells)
        assert "widgets" not in notebook.metadata
        names = [name for name, _ in exercises(notebook)]
        assert len(names) >= 2
        asked += names
    assert sorted(asked) == sorted(EXERCISES)
