import os
import sys
from traceback import walk_tb

import pytest
from hypothesis import HealthCheck, settings

from onnxtool.core.privacy import silence_telemetry
from tests import support

silence_telemetry()
os.environ["ONNXTOOL_CONTAINER_ENGINE"] = "none"  # no test may reach a real container engine

settings.register_profile(
    "quick",
    derandomize=True,
    deadline=None,
    database=None,
    max_examples=60,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("quick")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call():
    """Skip a test that Windows refuses a symbolic link of its own. If it refuses onnxtool, the test fails."""
    try:
        return (yield)
    except OSError as error:
        modules = [frame.f_globals.get("__name__", "") for frame, _ in walk_tb(error.__traceback__)]
        ours = any(name.startswith("onnxtool.") for name in modules)
        if getattr(error, "winerror", 0) == 1314 and not ours:
            pytest.skip("symbolic links cannot be made here")
        raise


@pytest.fixture(scope="session", autouse=True)
def _own_ledger(tmp_path_factory):
    os.environ["XDG_STATE_HOME"] = str(tmp_path_factory.mktemp("state"))


@pytest.fixture(autouse=True)
def _nothing_remembered():
    """A test may patch what the memory of verdicts cannot see."""
    yield
    if memory := sys.modules.get("onnxtool.experiment.memory"):
        memory.SHARED.clear()


@pytest.fixture(scope="session")
def browser():
    """Shared, since a process can have only one Playwright running."""
    from tests.browser.jupyter import chromium

    with chromium() as launched:
        yield launched


@pytest.fixture(scope="session")
def minilm():
    return support.hub_file(*support.MINILM)


@pytest.fixture(scope="session")
def minilm_quantized():
    return support.hub_file(support.MINILM[0], "onnx/model_quantized.onnx")


@pytest.fixture(scope="session")
def kokoro():
    return support.hub_file(*support.KOKORO)
