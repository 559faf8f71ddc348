import email.utils
import gc
import time

import huggingface_hub
import numpy as np
import onnx
import pytest
from huggingface_hub import constants, hf_hub_url
from onnx import numpy_helper

import onnxtool as ot
from onnxtool.core import progress
from onnxtool.core.errors import Cancelled
from onnxtool.graph.io import http, hub, rate_limit
from onnxtool.graph.io.read import read
from tests import ir
from tests.support import KOKORO, MINILM, parse
from tests.web import COMMIT, serving

WEIGHTS = np.random.default_rng(0).random((4, 512, 512), np.float32)
OLD_HUB = huggingface_hub.__version__.startswith("0.")
HUB_MODEL = "hf://me/net/onnx/model.onnx"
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
    monkeypatch.setattr(rate_limit, "PAUSES", (0.01, 0.01))


@pytest.fixture
def site():
    with serving({"/model.onnx": DATA}) as served:
        yield served


@pytest.fixture
def hub_site(site, tmp_path, monkeypatch):
    assert site.url.startswith("http://127.0.0.1:")
    site.files[HUB_FILE] = DATA
    monkeypatch.setenv("HF_ENDPOINT", site.url)
    monkeypatch.setenv("HF_TOKEN", "hf_made_up")
    assert hf_hub_url("me/net", "model.onnx", endpoint=site.url).startswith(site.url)
    assert hub.locate(HUB_MODEL).endpoint == site.url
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
        model = ot.load(HUB_MODEL)
        assert model.name == "net" and len(hub_site.seen) == 1 < len(store.seen)
        store.files["/first"], hub_site.files[HUB_FILE] = 403, f"{store.url}/second"  # the address expires
        np.testing.assert_array_equal(model.weight("w1"), WEIGHTS[1])
    assert not any("Authorization" in headers for *_, headers in store.seen)


def test_a_range_is_one_request_though_addresses_are_signed_for_one_range(hub_site):
    with serving({"/blob": DATA}) as store:
        hub_site.files[HUB_FILE], hub_site.signs = f"{store.url}/blob", True
        model = ot.load(HUB_MODEL)
        store.seen.clear()
        for index, weight in enumerate(WEIGHTS):
            np.testing.assert_array_equal(model.weight(f"w{index}"), weight)
    assert (len(hub_site.seen), len(store.seen)) == (1, 4)


def test_a_plain_url_learns_an_address_for_all_ranges(site):
    with serving({"/blob": DATA}) as store:
        site.files["/model.onnx"], site.signs = f"{store.url}/blob", True
        np.testing.assert_array_equal(ot.load(f"{site.url}/model.onnx").weight("w2"), WEIGHTS[2])
    assert len(site.seen) == 2 < len(store.seen)


@pytest.mark.parametrize("trouble", [{}, {"ranges": False}, {"max_range": 300_000}, {"busy": 1}])
def test_mirrors_that_misbehave(hub_site, monkeypatch, trouble):
    monkeypatch.setattr(hub, "PIECE", 1 << 20)
    vars(hub_site).update(trouble)
    assert read(HUB_MODEL, cache=False).weights.source.local().read_bytes() == DATA
    assert hub_site.sent < 1.1 * len(DATA)


@pytest.mark.skipif(OLD_HUB, reason="it reads .netrc itself")
def test_the_token_is_not_replaced_by_netrc(hub_site, tmp_path, monkeypatch):
    (tmp_path / "netrc").write_text("machine 127.0.0.1 login me password other\n")
    monkeypatch.setenv("NETRC", str(tmp_path / "netrc"))
    hub_site.token = "hf_made_up"
    np.testing.assert_array_equal(ot.load(HUB_MODEL).weight("w0"), WEIGHTS[0])


@pytest.fixture(params=["url", "hub"])
def address(request, hub_site):
    return HUB_MODEL if request.param == "hub" else f"{hub_site.url}/model.onnx"


def test_the_rate_limit_is_waited_out(hub_site, address):
    hub_site.limits, steps, start = [None, {"Retry_After": 1}, {}], [], time.monotonic()
    with progress.watching(progress.Watcher(on_progress=lambda step, *_: steps.append(step))):
        assert len(ot.load(address).nodes) == 4
    assert time.monotonic() - start >= 1 and not hub_site.limits
    assert "Waiting 1 s for the server's rate limit" in steps


def cancelled_at(word, steps):
    def follow(step, *_):
        steps.append(step)
        if word in step:
            watcher.cancel()

    watcher = progress.Watcher(on_progress=follow)
    return progress.watching(watcher)


@pytest.mark.parametrize("header", ["RateLimit", "Retry-After", "date"])
def test_the_wait_is_shown_and_can_be_cancelled(hub_site, address, header):
    limit = {
        "RateLimit": {"RateLimit": '"resolvers";r=0;t=294'},
        "Retry-After": {"Retry_After": 295},
        "date": {"Retry_After": email.utils.formatdate(time.time() + 299, usegmt=True)},
    }
    hub_site.limits, steps = [limit[header]], []
    with pytest.raises(Cancelled), cancelled_at("Waiting", steps):
        ot.load(address)
    assert steps[-1].startswith("Waiting 29") and len(hub_site.seen) == 1 and rate_limit.notice() is None


def test_a_wait_inside_the_library_is_shown_and_can_be_cancelled(hub_site):
    source, steps = read(HUB_MODEL).weights.source, []
    hub_site.limits = [None, {"RateLimit": '"resolvers";r=0;t=294'}]
    with pytest.raises(Cancelled), cancelled_at("Waiting 295", steps):
        source.local()
    assert not any("127.0.0.1" in step for step in steps)


@pytest.mark.parametrize(
    ("limits", "when"), [([{"Retry_After": 7200}], "in 120 min"), ([{}, {}, {}], "later")]
)
def test_a_rate_limit_that_lasts(hub_site, address, limits, when):
    hub_site.limits = limits.copy()
    with pytest.raises(ot.ModelError, match=f"rate limit.*Try again {when}"):
        ot.load(address)


def test_the_hub_cache_spares_the_wait(hub_site):
    read(HUB_MODEL).weights.source.local()
    hub_site.limits = [{"Retry_After": 7200}]
    np.testing.assert_array_equal(ot.load(HUB_MODEL).weight("w0"), WEIGHTS[0])


def test_stamps_are_equal_only_for_equal_bytes(hub_site, address):
    def stamp():
        return read(address).weights.source.stamp

    first = stamp()
    assert first == stamp()
    hub_site.files |= dict.fromkeys(hub_site.files, DATA.replace(b"MatMul", b"MatMup"))
    assert first != stamp()
    hub_site.etag = 'W/"weak"'
    assert stamp() != stamp()


def test_a_plain_url_gets_no_token(hub_site):
    ot.load(f"{hub_site.url}/model.onnx")
    assert not any("Authorization" in headers for *_, headers in hub_site.seen)


def test_a_gated_repository(hub_site):
    hub_site.token = "another"
    with pytest.raises(ot.ModelError, match="HF_TOKEN"):
        ot.load(HUB_MODEL)


def test_the_hub_cache_is_filled_and_used(hub_site, tmp_path, monkeypatch):
    hub_site.files |= split(tmp_path, HUB_FILE.removesuffix("model.onnx"))
    steps = []
    with progress.watching(progress.Watcher(on_progress=lambda *step: steps.append(step))):
        assert ot.check(HUB_MODEL, "onnxruntime").ok
    assert ("Downloading w #1.data (MB)", 5, 5) in steps or OLD_HUB  # which draws its own bar
    assert (tmp_path / "cache/models--me--net/snapshots" / COMMIT / "onnx/w #1.data").exists()
    hub_site.sent = 0
    assert ot.check(HUB_MODEL, "onnxruntime").ok
    hub_site.seen.clear()
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    np.testing.assert_array_equal(ot.load(HUB_MODEL).weight("w0"), WEIGHTS[0])
    with pytest.raises(ot.ModelError, match="HF_HUB_OFFLINE"):
        ot.load("hf://me/net/other.onnx")
    assert (hub_site.sent, hub_site.seen) == (0, [])


def test_the_hub_cache_serves_when_the_hub_fails(hub_site):
    read(HUB_MODEL).weights.source.local()
    hub_site.busy = 1000
    np.testing.assert_array_equal(ot.load(HUB_MODEL).weight("w0"), WEIGHTS[0])


def test_the_hub_cache_can_be_left_alone(hub_site, tmp_path):
    assert read(HUB_MODEL, cache=False).weights.source.local().read_bytes() == DATA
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
