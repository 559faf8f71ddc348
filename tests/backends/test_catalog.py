import json

import pytest

import onnxtool as ot
from onnxtool.backends import catalog
from onnxtool.cli.main import main
from tests.platforms import python


@pytest.fixture
def package(tmp_path, monkeypatch):
    """An installed package with a backend that works and one that does not load."""
    info = tmp_path / "acme-1.dist-info"
    info.mkdir()
    (info / "METADATA").write_text("Metadata-Version: 2.1\nName: acme\nVersion: 1\n")
    (info / "entry_points.txt").write_text(
        "[onnxtool.backends]\nacme = acme_npu:npu\nbroken = acme_npu:gone\n"
    )
    (tmp_path / "acme_npu.py").write_text(
        "import onnxtool, sys\nnpu = onnxtool.Command([sys.executable, '-V', '{model}'], name='acme')"
    )
    monkeypatch.syspath_prepend(tmp_path)


def test_a_package_adds_a_backend(package):
    assert ot.check(ot.samples.load("fusion"), "Acme").ok


def test_the_listing_has_versions_and_remedies(package, machine_without_compiler, capsys):
    assert main(["backends", "--json"]) == 0
    rows = {row["backend"]: row for row in json.loads(capsys.readouterr().out)["backends"]}
    assert rows["onnxruntime"]["version"][0].isdigit()
    assert "predicts" in rows["onnx-mlir"]["note"]
    assert rows["acme"]["available"]
    assert not rows["broken"]["available"]
    assert "Reinstall" in rows["broken"]["note"]


@pytest.fixture
def machine_without_compiler(monkeypatch):
    monkeypatch.delenv("ONNX_MLIR_HOME", raising=False)
    monkeypatch.setenv("PATH", "/usr/bin:/bin")


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ("openvion", "Did you mean 'openvino'"),
        ("iree:GPU", "no devices"),
        ("gone/ops.csv", "Cannot read the op table"),
        ("mycc -O3", r"such as .mycc \{model\}"),
        ("float.onnx", "is a model.*`original`"),
        (3, "A backend is a name"),
    ],
)
def test_what_is_no_backend_is_refused(given, message):
    with pytest.raises(ot.OnnxToolError, match=message):
        catalog.resolve(given)


def test_flags_are_part_of_a_backends_identity():
    plain = ot.Command(python("pass", "{model}"))
    assert (
        plain.with_flags("-O3").identity()
        != plain.identity()
        == ot.Command(python("pass", "{model}")).identity()
    )
