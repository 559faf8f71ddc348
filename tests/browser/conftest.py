from pathlib import Path

import pytest

from tests.browser import jupyter


def pytest_collection_modifyitems(items):
    for item in items:
        if item.path.is_relative_to(Path(__file__).parent):
            item.add_marker(pytest.mark.browser)


@pytest.fixture(scope="session")
def lab(browser):
    with jupyter.lab(browser) as server:
        yield server


@pytest.fixture(scope="session")
def _shared_notebook(lab):
    with lab.notebook() as opened:
        yield opened


@pytest.fixture
def notebook(_shared_notebook):
    """An empty notebook. Tests share its page and kernel, which cost seconds. See also `lab.notebook()`."""
    yield _shared_notebook
    _shared_notebook.clear()
    _shared_notebook.page.verify()
