import json
import os
import sys

import psutil
import pytest
from playwright.sync_api import expect

from onnxtool.cli.main import main
from onnxtool.core.process import Child
from tests.browser import jupyter


def test_an_edited_tutorial_is_kept_and_a_deleted_one_comes_back(tmp_path):
    assert main(["lab", str(tmp_path), "--copy-only"]) == 0
    first, second, *others = sorted(tmp_path.iterdir())
    assert (first.name, len(others)) == ("01-tour.ipynb", 8)
    first.write_text("my notes")
    second.unlink()
    main(["lab", str(tmp_path), "--copy-only"])
    assert first.read_text() == "my notes"
    assert json.loads(second.read_bytes())["cells"]


@pytest.mark.browser
def test_the_tour_opens_and_shows_a_red_node_with_its_reason(browser, tmp_path):
    (tmp_path / "my work").mkdir()
    env = {"HOME": str(tmp_path), "JUPYTER_RUNTIME_DIR": str(tmp_path), "JUPYTER_TOKEN": os.urandom(8).hex()}
    argv = [sys.executable, "-m", "onnxtool", "lab", "--no-browser", "--port", "0"]
    server = Child(
        argv, cwd=tmp_path / "my work", env=env | {"HF_HUB_OFFLINE": "1", "HF_HOME": str(tmp_path)}
    )
    try:
        url = jupyter._address(server, tmp_path)
        with jupyter.private_page(browser, height=4000) as page:
            page.goto(f"{url}?token={env['JUPYTER_TOKEN']}")
            expect(page.get_by_role("heading", name="A five-minute tour")).to_be_visible()
            expect(page.locator(".jp-StatusBar-TextItem", has_text="Idle")).to_be_visible()
            page.get_by_role("menuitem", name="Run", exact=True).click()
            page.locator(".lm-Menu-item[data-command='runmenu:run-all']").click()
            expect(page.locator(".ot-box.ot-bad")).to_contain_text("Pad is refused with mode='wrap'")
        listening = [
            c.laddr.ip for c in psutil.Process(server.process.pid).net_connections() if c.status == "LISTEN"
        ]
        assert set(listening) == {"127.0.0.1"}
    finally:
        server.kill()
