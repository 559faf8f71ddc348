import gc

import numpy as np
import onnx
import pytest
from huggingface_hub import constants, hf_hub_url
from onnx import numpy_helper

import onnxtool as ot
from onnxtool.core import progress
from onnxtool.core.errors import Cancelled
from onnxtool.graph.io import http, hub
from onnxtool.graph.io.read import read
from tests import ir
from tests.support import KOKORO, MINILM, parse
from tests.web import COMMIT, serving

WEIGHTS = np.random.default_rng(0).random((4, 512, 512), np.float32)
HUB_FILE = "/me/net/resolve/main/onnx/model.onnx"


def dense():
    model = parse(
        "g (float[1,512] x) => (float[1,512] y)"
        "{a = MatMul(x, w0) b = MatMul(a, w1) c = MatMul(b, w2) y = MatMul(c, w3)}"
    )
    model.graph.initializer.extend(numpy_helper.from_array(w, f"w{i}") for i, w in enumerate(WEIGHTS))
    return model


DATA = dense().SerializeToString()


@pytest.fixture(autouse=True)
def _no_pauses(monkeypatch):
    monkeypatch.setattr(http, "PAUSES", (0, 0, 0))


@pytest.fixture
def site():
    with serving({"/model.onnx": DATA}) as served:
        yield served


@pytest.fixture
def hub_site(site, tmp_path, monkeypatch):
    site.files[HUB_FILE] = DATA
    monkeypatch.setenv("HF_ENDPOINT", site.url)
    monkeypatch.setenv("HF_TOKEN", "hf_made_up")
    # The library made both of these when it was imported; either one alone would lead to the real hub.
    template = constants.HUGGINGFACE_CO_URL_TEMPLATE.replace(constants.ENDPOINT, site.url)
    monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
    monkeypatch.setattr(constants, "ENDPOINT", site.url)
    assert hf_hub_url("me/net", "model.onnx", endpoint=site.url).startswith(site.url)
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
    return site


def split(folder, prefix):
    onnx.save(dense(), folder / "model.onnx", save_as_external_data=True, location="w #1.data")
    return {prefix + name: (folder / name).read_bytes() for name in ("model.onnx", "w #1.data")}


def test_the_structure_comes_without_the_weights(site):
    model = ot.load(f"{site.url}/model.onnx?download=true")
    assert model.text() == ot.load(DATA).text()
    assert model.problems.empty and "MatMul" in str(model.svg()) and len(model.tensors) == 9
    assert model.graph.weights.source.traffic.bytes == site.sent < 0.02 * len(DATA)
    np.testing.assert_array_equal(model.weight("w2"), WEIGHTS[2])
    assert site.sent < 0.3 * len(DATA)


@pytest.mark.hub
@pytest.mark.parametrize(("fixture", "requests"), [("minilm", 60), ("kokoro", 220)])
def test_real_models_cost_little(request, fixture, requests):
    path = request.getfixturevalue(fixture)
    with serving({"/model.onnx": path.read_bytes()}) as site:
        assert ot.load(f"{site.url}/model.onnx").graph.proto == ot.load(path).graph.proto
    assert site.sent < 0.02 * path.stat().st_size
    assert len(site.seen) <= requests


@pytest.mark.hub
@pytest.mark.parametrize("place", [MINILM, KOKORO])
def test_the_real_hub(place):
    source = read("hf://" + "/".join(place), cache=False).weights.source
    assert 0 < source.traffic.bytes < 0.05 * source.size


def test_weights_come_once_with_progress_and_leave_with_the_model(site):
    model, steps = ot.load(f"{site.url}/model.onnx"), []
    with progress.watching(progress.Watcher(on_progress=lambda *step: steps.append(step))):
        assert ot.check(model, "onnxruntime").ok and ot.check(model, "onnxruntime").ok
    assert len(DATA) <= site.sent < 1.02 * len(DATA)
    assert ("Downloading model.onnx (MB)", 5, 5) in steps
    path = model.graph.weights.source.local()
    del model
    gc.collect()
    assert not path.exists()


def test_a_cancelled_download_can_start_again(site):
    source = read(f"{site.url}/model.onnx").weights.source
    watcher = progress.Watcher(on_progress=lambda *_: watcher.cancel())
    with pytest.raises(Cancelled), progress.watching(watcher):
        source.local()
    assert source.local().read_bytes() == DATA


@pytest.mark.parametrize("ranges", [True, False])
def test_external_data_waits_for_a_backend(tmp_path, ranges):
    with serving(split(tmp_path, "/v1/"), ranges=ranges) as site:
        model = ot.load(f"{site.url}/v1/model.onnx")
        assert model.problems.empty
        traffic = model.graph.weights.source.traffic
        assert traffic.bytes < 2000
        assert ot.check(model, "onnxruntime").ok
        np.testing.assert_array_equal(model.weight("w3"), WEIGHTS[3])
        assert traffic.bytes < 1.01 * WEIGHTS.nbytes


def test_missing_external_data_is_a_problem(tmp_path):
    with serving(split(tmp_path, "/") | {"/w #1.data": 404}) as site:
        model = ot.load(f"{site.url}/model.onnx")
        assert "w #1.data is missing" in model.problems.message[0]
        assert ot.check(model, "onnxruntime").problems.cause.tolist() == ["weights"]


def test_external_data_cannot_name_another_folder(site):
    model = dense()
    onnx.external_data_helper.set_external_data(model.graph.initializer[0], "../secret")
    model.graph.initializer[0].ClearField("raw_data")
    site.files["/v1/model.onnx"] = model.SerializeToString()
    assert "outside" in ot.check(f"{site.url}/v1/model.onnx", "onnxruntime").problems.message[0]
    assert {path for _, path, _ in site.seen} == {"/v1/model.onnx"}


def test_ir(tmp_path):
    path = ir.saved(ir.convnet(), tmp_path, name="net")
    with serving({f"/{file.name}": file.read_bytes() for file in tmp_path.iterdir()}) as site:
        model = ot.load(f"{site.url}/net.xml")
        assert site.sent == path.stat().st_size
        np.testing.assert_array_equal(model.weight("w"), ir.WEIGHT)
        assert ot.check(model, "openvino").ok


@pytest.mark.parametrize(
    "trouble",
    [{"ranges": False}, {"max_range": 300_000}, {"drop_after": 300_000}, {"drop_after": 9000}, {"busy": 2}],
)
def test_servers_that_misbehave(trouble):
    with serving({"/model.onnx": DATA}, **trouble) as site:
        model = ot.load(f"{site.url}/model.onnx")
        assert model.graph.weights.source.local().read_bytes() == DATA
        assert site.sent < 1.1 * len(DATA)


@pytest.mark.parametrize(
    ("options", "content", "said"),
    [
        ({}, 404, "no file .*404"),
        ({}, 403, "refuses .*403"),
        ({}, 500, "answers 500"),
        ({}, b"", "empty"),
        ({}, b"<!DOCTYPE html><html>", "HTML page"),
        ({}, DATA[:100_000], "truncated"),
        ({}, "/model.onnx", "in a circle"),
        ({"drop_after": 0}, DATA, "keeps dropping"),
        ({"drop_after": 100_000, "ranges": False}, DATA, "keeps dropping"),
    ],
    ids=range(9),
)
def test_refusals_name_the_cause_and_no_secret(options, content, said):
    with (
        serving({"/model.onnx": content}, **options) as site,
        pytest.raises(ot.ModelError, match=said) as caught,
    ):
        ot.load(site.url.replace("//", "//me:secret@") + "/model.onnx?key=secret")
    assert "secret" not in str(caught.value)


def test_a_server_that_has_stopped():
    with serving({}) as site:
        pass
    with pytest.raises(ot.ModelError, match="connection fails"):
        ot.load(f"{site.url}/model.onnx")


@pytest.mark.parametrize("url", ["http://", "https://[x", "s3://bucket/model.onnx", "hf://owner/repo"])
def test_addresses_that_lead_nowhere(url):
    with pytest.raises(ot.ModelError, match=r"Give|Write"):
        ot.load(url)


def test_a_file_url(tmp_path):
    (tmp_path / "a b.onnx").write_bytes(DATA)
    assert ot.load((tmp_path / "a b.onnx").as_uri()).name == "a b"


def test_a_file_that_is_replaced(site):
    model = ot.load(f"{site.url}/model.onnx")
    site.files["/model.onnx"] = DATA.replace(b"MatMul", b"MatMup")
    with pytest.raises(ot.ModelError, match="has changed"):
        model.weight("w1")


def test_a_redirect_is_followed_once_and_without_the_token(hub_site):
    with serving({"/first": DATA, "/second": DATA}) as store:
        hub_site.files[HUB_FILE], hub_site.token = f"{store.url}/first", "hf_made_up"
        model = ot.load("hf://me/net/onnx/model.onnx")
        assert model.name == "net" and len(hub_site.seen) == 2 < len(store.seen)
        store.files["/first"], hub_site.files[HUB_FILE] = 403, f"{store.url}/second"  # the address expires
        np.testing.assert_array_equal(model.weight("w1"), WEIGHTS[1])
    assert not any("Authorization" in headers for *_, headers in store.seen)


def test_a_plain_url_gets_no_token(hub_site):
    ot.load(f"{hub_site.url}/model.onnx")
    assert not any("Authorization" in headers for *_, headers in hub_site.seen)


def test_a_gated_repository(hub_site):
    hub_site.token = "another"
    with pytest.raises(ot.ModelError, match="HF_TOKEN"):
        ot.load("hf://me/net/onnx/model.onnx")


def test_the_hub_cache_is_filled_and_used(hub_site, tmp_path, monkeypatch):
    hub_site.files |= split(tmp_path, HUB_FILE.removesuffix("model.onnx"))
    steps = []
    with progress.watching(progress.Watcher(on_progress=lambda *step: steps.append(step))):
        assert ot.check("hf://me/net/onnx/model.onnx", "onnxruntime").ok
    assert ("Downloading w #1.data (MB)", 5, 5) in steps
    assert (tmp_path / "cache/models--me--net/snapshots" / COMMIT / "onnx/w #1.data").exists()
    hub_site.sent = 0
    assert ot.check("hf://me/net/onnx/model.onnx", "onnxruntime").ok
    hub_site.seen.clear()
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    np.testing.assert_array_equal(ot.load("hf://me/net/onnx/model.onnx").weight("w0"), WEIGHTS[0])
    with pytest.raises(ot.ModelError, match="HF_HUB_OFFLINE"):
        ot.load("hf://me/net/other.onnx")
    assert (hub_site.sent, hub_site.seen) == (0, [])


def test_the_hub_cache_serves_when_the_hub_fails(hub_site):
    read("hf://me/net/onnx/model.onnx").weights.source.local()
    hub_site.busy = 1000
    np.testing.assert_array_equal(ot.load("hf://me/net/onnx/model.onnx").weight("w0"), WEIGHTS[0])


def test_the_hub_cache_can_be_left_alone(hub_site, tmp_path):
    assert read("hf://me/net/onnx/model.onnx", cache=False).weights.source.local().read_bytes() == DATA
    assert not (tmp_path / "cache").exists()


@pytest.mark.parametrize(
    ("url", "revision", "kind"),
    [
        ("hf://me/net/a/b.onnx", "main", "model"),
        ("hf://me/net@v1.0/a/b.onnx", "v1.0", "model"),
        ("hf://me/net/a/b.onnx@v1.0", "v1.0", "model"),
        ("hf://me/net@refs/pr/3/a/b.onnx", "refs/pr/3", "model"),
        ("hf://datasets/me/net@one%2Ftwo/a/b.onnx", "one/two", "dataset"),
        ("https://huggingface.co/me/net/blob/dev/a/b.onnx", "dev", "model"),
        ("https://huggingface.co/me/net/resolve/main/a/b.onnx?download=true", "main", "model"),
    ],
)
def test_hub_addresses(url, revision, kind):
    assert hub.locate(url) == hub.Address("me/net", "a/b.onnx", revision, kind)
