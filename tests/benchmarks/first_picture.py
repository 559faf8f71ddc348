"""The time to a first picture of a model, and to open a group, beside Netron in the same browser."""

import argparse
import logging
import math
import shutil
import statistics
import subprocess
import sys
import time
from pathlib import Path

import netron.server

from onnxtool.core import cleanup
from tests.browser.jupyter import chromium, lab, private_page
from tests.support import KOKORO, hub_file

GROUPS = 3
# Opens the largest group. Timed inside the page, from the click to the frame after the new picture is in.
OPEN = r"""async (groups) => {
    const size = (group) => Math.max(...[...group.querySelectorAll("text")].map(
        (text) => Number(text.textContent.replaceAll(",", "").match(/(\d+) nodes/)?.[1] ?? 0)));
    const [box] = groups.sort((a, b) => size(b) - size(a));
    const start = performance.now();
    const drawn = new Promise((done) =>
        new MutationObserver(done).observe(box.closest(".ot-canvas"), {childList: true}));
    box.dispatchEvent(new MouseEvent("click", {bubbles: true}));
    await drawn;
    await new Promise((done) => requestAnimationFrame(() => setTimeout(done)));
    return (performance.now() - start) / 1000;
}"""


def time_netron(browser, path):
    """From starting its server, already imported, until the page shows the graph."""
    # Any other version calls analytics, and one over 180 days old refuses to start.
    netron.server.__version__ = "0.0.0"
    with private_page(browser) as page:
        page.set_default_timeout(600_000)
        # Without this cookie it looks up the visitor's country, and then waits for a click.
        page.context.add_cookies([{"name": "consent", "value": "1", "url": "http://127.0.0.1"}])
        start = time.perf_counter()
        host, port = netron.server.start(str(path), address=("127.0.0.1", 0), browse=False)
        try:
            page.goto(f"http://{host}:{port}/")
            page.locator("body.default").wait_for(state="attached")
            return time.perf_counter() - start
        finally:
            netron.server.stop()


def time_explorer(server, path):
    """From running the cell in a new kernel, imports included. Then the slowest of the largest groups."""
    with server.notebook() as notebook:
        notebook.run("pass")
        start = time.perf_counter()
        output = notebook.run(f"import onnxtool as ot\nexplorer = ot.explore({str(path)!r})\nexplorer")
        output.locator(".ot-box").first.wait_for()
        first = time.perf_counter() - start
        notebook.run("explorer.wait()")
        groups = output.locator(".ot-is-group")
        openings = [groups.evaluate_all(OPEN) for _ in range(GROUPS) if groups.count()]
        return first, max(openings, default=math.nan)


def time_show(path):
    with cleanup.scratch() as folder:
        start = time.perf_counter()
        subprocess.run([sys.executable, "-m", "onnxtool", "show", path, "-o", folder / "x.svg"], check=True)
        return time.perf_counter() - start


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", nargs="?", type=Path, help="Kokoro, unless a file is given")
    parser.add_argument("--runs", type=int, default=3)
    args = parser.parse_args()
    logging.disable(logging.INFO)
    with chromium() as browser, lab(browser) as server:
        given = args.model or hub_file(*KOKORO)
        path = shutil.copy(given, server.folder / given.name)  # Netron does not follow the hub cache's links
        runs = [
            (time_netron(server.browser, path), *time_explorer(server, path), time_show(path))
            for _ in range(args.runs)
        ]
    theirs, *ours = map(statistics.median, zip(*runs, strict=True))
    print(f"Netron draws {args.model or 'Kokoro'}: {theirs:.2f} s (wall, median of {len(runs)})")
    names = (
        "cell to first picture (goal 5×)",
        "opening a group (goal 10×)",
        "onnxtool show -o x.svg (goal 5×)",
    )
    for name, seconds in zip(names, ours, strict=True):
        print(f"{name}: {seconds:.2f} s, {theirs / seconds:.1f}× as fast")


if __name__ == "__main__":
    main()
