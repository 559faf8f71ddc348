import importlib.util
import pickle
import socket
import sys

import psutil
import pytest

from onnxtool.converters.ezpc import RunError
from onnxtool.core.process import Child
from tests.converters.ezpc.helpers import assert_same, converted, feeds_for, model_of
from tests.support import missing


@pytest.fixture(autouse=True)
def _mpyc():
    if not importlib.util.find_spec("mpyc"):
        missing("MPyC")


def parties():
    children = psutil.Process().children()
    return [
        p for p in children if p.status() != psutil.STATUS_ZOMBIE and "ezpc.party" in " ".join(p.cmdline())
    ]


@pytest.fixture(scope="module")
def model():
    text = """g (float[1,2,3,3] x) => (float[1,3] y, int64[1,1] best, float[1,2,1,1] mean) {
        c = Conv<group = 2, pads = [1, 0, 0, 1]>(x, w, b)
        r = Relu(c)
        p = MaxPool<kernel_shape = [2, 2]>(r)
        f = Flatten(p)
        g = MatMul(f, m)
        y = Mul(g, g)
        best = ArgMax<axis = 1>(g)
        mean = GlobalAveragePool(c)
    }"""
    return model_of(text, w=(2, 1, 2, 2), b=(2,), m=(8, 3))


def test_three_parties_give_the_same_integers(model):
    result, feeds = converted(model, bitlength=40), feeds_for(model)
    assert_same(result.run_mpc(feeds, raw=True), result.run(feeds, raw=True))
    assert not parties()


def test_no_party_outlives_a_timeout(model):
    with pytest.raises(RunError, match="no answer"):
        converted(model).run_mpc(feeds_for(model), timeout=1e-6)
    assert not parties()


def test_a_party_listens_on_loopback_only(tmp_path):
    """The test stands in for the third party, which the second calls once it is listening itself."""
    (tmp_path / "job1").write_bytes(pickle.dumps((None, {})))
    with socket.create_server(("127.0.0.1", 0)) as third:
        if not any(s.status == psutil.CONN_LISTEN for s in psutil.Process().net_connections()):
            pytest.skip("this system does not tell on which sockets a process listens")
        third.settimeout(300)
        for other in "02":
            (tmp_path / f"port{other}").write_text(str(third.getsockname()[1]))
        party = Child([sys.executable, "-m", "onnxtool.converters.ezpc.running.party", str(tmp_path), "1"])
        try:
            with third.accept()[0]:
                sockets = psutil.Process(party.process.pid).net_connections()
        finally:
            party.kill()
    assert [s.laddr.ip for s in sockets if s.status == psutil.CONN_LISTEN] == ["127.0.0.1"]
