import json

import onnx
import pytest

import onnxtool as ot
from onnxtool.draw.facts import node_facts
from onnxtool.graph import source_lines
from onnxtool.graph.source_lines import source_line
from tests.support import CASES

DETECTOR = CASES.parent / "field" / "detector.onnx"
TORCH = "/home/ann/env/lib/python3.12/site-packages/torch"


def traced(**texts):
    node = onnx.NodeProto()
    for key, text in texts.items():
        node.metadata_props.add(key=f"pkg.torch.onnx.{key}", value=text)
    return node


def trace(*paths):
    frames = (
        f'File "{path}", line {n}, in forward\n    call{n}(x)\n    ^^^^' for n, path in enumerate(paths, 1)
    )
    return "\n  ".join(frames)


@pytest.mark.parametrize(
    ("text", "source", "code"),
    [
        (
            trace("/home/ann/net.py", "/home/ann/block.py", f"{TORCH}/nn/modules/conv.py"),
            "block.py:2",
            "call2(x)",
        ),
        (
            trace(f"{TORCH}/amp/autocast_mode.py", "/a/net.py", f"{TORCH}/functional.py"),
            "net.py:2",
            "call2(x)",
        ),
        (trace(r"C:\Users\ann\net.py", r"C:\env\Lib\site-packages\torch\nn\x.py"), "net.py:1", "call1(x)"),
        (trace("/home/ann/torch/net.py", "/src/pytorch/torch/_refs/x.py"), "net.py:1", "call1(x)"),
        (trace("/a/net.py", "/env/site-packages/torchvision/resnet.py"), "resnet.py:2", "call2(x)"),
        (trace("/a/net.py", "<eval_with_key>.3"), "net.py:1", "call1(x)"),
        (f'File "<stdin>", line 4, in forward\n  {trace(f"{TORCH}/nn/x.py")}', "<stdin>:4", None),
        (trace(f"{TORCH}/nn/x.py"), None, None),
        ("", None, None),
    ],
)
def test_the_line_is_the_innermost_outside_torch(text, source, code):
    assert source_line(traced(stack_trace=text)) == (source, None, code)


@pytest.mark.parametrize(
    ("scopes", "classes", "module"),
    [
        (["", "a", "a.0.1.b2", "add"], ["m.Net", "m.A", "m.Block", "aten.add"], "self.a[0][1].b2 (Block)"),
        (["", "add"], ["m.Net", "aten.add"], "self (Net)"),
        (["", "a", "add"], ["m.Net"], None),
    ],
)
def test_the_module_is_named_as_in_the_code(scopes, classes, module):
    assert source_line(traced(name_scopes=repr(scopes), class_hierarchy=repr(classes))).module == module


class NoNorms(ot.Backend):
    name = "no-norms"

    def load(self, path):
        if any(node.op_type == "InstanceNormalization" for node in onnx.load(path).graph.node):
            raise ValueError("unsupported")


def test_the_line_shows_wherever_the_node_does_but_not_in_what_is_shared(tmp_path):
    model, place = ot.load(DETECTOR), ["export_field.py:70", "self.norm (GroupNorm)"]
    result = ot.check(model, NoNorms())
    (problem,) = result.findings
    assert result.problems[["source", "module"]].values.tolist() == [place]
    assert model.nodes.loc[problem.node, ["source", "module"]].tolist() == place
    assert result.by_source.values.tolist() == [[*place, 1, "InstanceNormalization", problem.cause]]
    assert all(words in repr(result) for words in place)
    facts = node_facts(model.graph, {}, model.graph.nodes[problem.node])
    assert "self.norm(self.stem(image))" in facts["origin"]["code"]

    for suffix in ("html", "svg", "dot"):
        model.save_picture(tmp_path / f"picture.{suffix}", problems=result)
    assert ot.reduce(model, NoNorms(), out=tmp_path / "report").files
    for file in filter(lambda path: path.is_file(), tmp_path.rglob("*")):
        assert not any(words in file.read_bytes() for words in (b"export_field", b"GroupNorm", b"F.silu")), (
            file
        )


def test_a_report_from_before_the_column_still_paints():
    import pandas as pd

    model = ot.load(DETECTOR)
    result = ot.check(model, NoNorms())
    rows = json.loads(json.dumps(result.to_dict()))["problems"]
    older = pd.DataFrame(rows).drop(columns=["source", "module"])
    assert model.svg(problems=older) == model.svg(problems=result.problems) != model.svg()


def test_opening_and_drawing_parse_no_trace():
    source_lines._line.cache_clear()
    model = ot.load(DETECTOR)
    model.svg()
    assert source_lines._line.cache_info().misses == 0
    assert ot.samples.load("denoiser").nodes["source"].isna().all()
