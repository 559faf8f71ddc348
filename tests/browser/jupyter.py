"""Drives a real JupyterLab, or Notebook 7, in Chromium. Benchmarks and screenshots use it too:

with chromium() as browser, lab(browser) as server, server.notebook() as notebook:
    notebook.run("import onnxtool as ot; ot.explore(...)").screenshot(path="explorer.png")
"""

import contextlib
import itertools
import json
import os
import secrets
import shutil
import sys
import time
from urllib.parse import urlsplit

import nbformat
from playwright.sync_api import expect, sync_playwright

from onnxtool.core import cleanup
from onnxtool.core.process import Child
from tests.support import missing

PATIENCE = 180  # seconds: nothing waits this long unless the machine is very busy

SETTINGS = {
    "@jupyterlab/apputils-extension/notification": {"fetchNews": "false", "checkForUpdates": False},
    "@jupyterlab/notebook-extension/tracker": {"windowingMode": "none"},
    "@jupyterlab/docmanager-extension/plugin": {"autosave": False},
    "@jupyter-notebook/notebook-extension/scroll-output": {"autoScrollOutputs": False},
}
READY = """() => {
    const kernel = window.jupyterapp?.shell.currentWidget?.sessionContext?.session?.kernel;
    return kernel?.connectionStatus === "connected" && kernel.status === "idle";
}"""
RUN = """async (code) => {
    const notebook = jupyterapp.shell.currentWidget.content;
    const index = notebook.widgets.length;
    const cell = {cell_type: "code", source: code, metadata: {trusted: true}};
    notebook.model.sharedModel.insertCell(index, cell);
    notebook.activeCellIndex = index;
    await notebook.widgets[index].ready;
    await jupyterapp.commands.execute("notebook:run-cell");
    return [index, notebook.widgets[index].model.outputs.toJSON()];
}"""
EVALUATE = """async (code) => {
    const kernel = jupyterapp.shell.currentWidget.sessionContext.session.kernel;
    const request = {code: "", silent: true, user_expressions: {value: code}};
    return (await kernel.requestExecute(request).done).content.user_expressions.value;
}"""


@contextlib.contextmanager
def chromium():
    with sync_playwright() as playwright:
        path = (
            shutil.which("chromium") or shutil.which("google-chrome") or playwright.chromium.executable_path
        )
        if not os.path.exists(path):
            missing("Chromium")
        expect.set_options(timeout=PATIENCE * 1000)
        # No name resolves, so not even a request that a test then reports can leave the machine.
        rules = "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"
        with playwright.chromium.launch(executable_path=path, args=[rules, "--no-proxy-server"]) as browser:
            yield browser


@contextlib.contextmanager
def private_page(browser, *, width=1400, height=1000, scale=1):
    """A page that fails if it asks another host for anything, or if a script of ours throws."""
    context = browser.new_context(viewport={"width": width, "height": height}, device_scale_factor=scale)
    context.set_default_timeout(PATIENCE * 1000)
    page = context.new_page()
    urls, errors = [], []
    context.on("request", lambda request: urls.append(request.url))
    page.on("websocket", lambda socket: urls.append(socket.url))
    page.on("pageerror", lambda error: errors.append(error.stack or ""))

    def verify():
        outside = [url for url in urls if urlsplit(url).hostname not in (None, "127.0.0.1")]
        ours = [stack for stack in errors if "blob:" in stack or "file:" in stack]
        urls.clear()
        errors.clear()
        assert not outside, f"The page asked other hosts for {outside}"
        assert not ours, ours

    page.verify = verify
    with context:
        yield page
    verify()


@contextlib.contextmanager
def lab(browser):
    """A server under a base URL like JupyterHub's, with settings of its own."""
    with cleanup.scratch() as home:
        for name, values in SETTINGS.items():
            file = home / "settings" / f"{name}.jupyterlab-settings"
            file.parent.mkdir(parents=True, exist_ok=True)
            file.write_text(json.dumps(values))
        folders = {
            "JUPYTER_CONFIG_DIR": "config",
            "JUPYTER_DATA_DIR": "data",
            "JUPYTER_RUNTIME_DIR": "runtime",
            "JUPYTERLAB_SETTINGS_DIR": "settings",
            "JUPYTERLAB_WORKSPACES_DIR": "workspaces",
            "IPYTHONDIR": "ipython",
        }
        (home / "work").mkdir()
        token = secrets.token_hex()
        options = [
            *("--no-browser", "--allow-root", "--ip=127.0.0.1", "--port=0"),
            "--ServerApp.base_url=/user/me/",
            "--ServerApp.jpserver_extensions=jupyter_lsp=False",
            "--LabApp.expose_app_in_browser=True",
            "--JupyterNotebookApp.expose_app_in_browser=True",
            "--LabApp.extension_manager=readonly",
            "--LabApp.check_for_updates_class=jupyterlab.NeverCheckForUpdate",
        ]
        env = {name: str(home / folder) for name, folder in folders.items()} | {"JUPYTER_TOKEN": token}
        child = Child([sys.executable, "-m", "jupyterlab", *options], cwd=home / "work", env=env)
        try:
            yield Lab(browser, _address(child, home / "runtime"), token, home / "work")
        finally:
            child.process.terminate()  # it then ends its kernels, which are in groups of their own
            child.exited(30)
            child.kill()


def _address(child, runtime):
    deadline = time.monotonic() + PATIENCE
    while time.monotonic() < deadline and not child.exited(0.2):
        for file in runtime.glob("jpserver-*.json"):
            with contextlib.suppress(json.JSONDecodeError):  # it is still being written
                return json.loads(file.read_text())["url"]
    raise RuntimeError(f"JupyterLab did not start:\n{child.take_log()}")


class Lab:
    def __init__(self, browser, url, token, folder):
        self.browser, self.url, self.token, self.folder = browser, url, token, folder
        self._numbers = itertools.count()

    @contextlib.contextmanager
    def notebook(self, *, app="lab", **size):
        """An empty notebook with a new kernel that runs in `folder`. `app` is "lab" or "notebook"."""
        name = f"notebook{next(self._numbers)}"
        kernel = {"name": "python3", "display_name": "Python 3"}
        nbformat.write(
            nbformat.v4.new_notebook(metadata={"kernelspec": kernel}), self.folder / f"{name}.ipynb"
        )
        route = {"lab": f"lab/workspaces/{name}/tree", "notebook": "notebooks"}[app]
        with private_page(self.browser, **size) as page:
            page.goto(f"{self.url}{route}/{name}.ipynb?token={self.token}")
            page.wait_for_function(READY, polling=200)
            if app == "lab":
                page.evaluate("jupyterapp.restored.then(() => jupyterapp.shell.collapseLeft())")
            try:
                yield Notebook(page)
            finally:
                page.evaluate("jupyterapp.shell.currentWidget.sessionContext.shutdown()")


class Notebook:
    def __init__(self, page):
        self.page = page

    def run(self, code):
        """Run `code` in a new cell, which must not raise. Returns the locator of its output."""
        index, outputs = self.page.evaluate(RUN, code)
        errors = ["\n".join(output["traceback"]) for output in outputs if output["output_type"] == "error"]
        assert not errors, errors[0]
        return self.page.locator(".jp-Notebook .jp-Cell").nth(index).locator(".jp-OutputArea").first

    def value(self, expression):
        """The value of a Python expression in the kernel, by way of JSON."""
        reply = self.page.evaluate(EVALUATE, f"__import__('json').dumps({expression}).encode().hex()")
        assert reply["status"] == "ok", reply
        return json.loads(bytes.fromhex(reply["data"]["text/plain"].strip("'")))

    def until(self, expression):
        """Wait for a Python expression to be true."""
        deadline = time.monotonic() + PATIENCE
        while not self.value(f"bool({expression})"):
            assert time.monotonic() < deadline, f"{expression} never became true"
            self.page.wait_for_timeout(200)

    def theme(self, name):
        """Switch to "Dark" or "Light". The setting is the server's, so switch back afterwards."""
        self.command("apputils:change-theme", theme=f"JupyterLab {name}")
        expect(self.page.locator("body")).to_have_attribute("data-jp-theme-name", f"JupyterLab {name}")
        expect(self.page.locator("#jupyterlab-splash")).to_have_count(0)

    def command(self, name, **args):
        self.page.evaluate(
            "async ([name, args]) => { await jupyterapp.commands.execute(name, args) }", [name, args]
        )

    def reload(self):
        self.command("docmanager:save")
        self.page.reload()
        self.page.wait_for_function(READY, polling=200)

    def clear(self):
        self.page.evaluate(
            "() => { const cells = jupyterapp.shell.currentWidget.content.model.sharedModel;"
            "cells.deleteCellRange(0, cells.cells.length) }"
        )
