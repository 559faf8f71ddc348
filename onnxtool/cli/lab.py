"""Copy the tutorials into a folder of yours, and open the first one in JupyterLab.

A tutorial that is already there is never overwritten. Delete it to get a fresh copy.
"""

import argparse
import importlib.resources
import os
from pathlib import Path
from urllib.parse import quote

from onnxtool.core import files
from onnxtool.core.privacy import QUIET_ENVIRONMENT


def arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("folder", nargs="?", default="onnxtool-notebooks", help="default: ./%(default)s")
    parser.add_argument("--port", type=int, help="default: the first free one from 8888")
    parser.add_argument("--no-browser", action="store_true", help="only print the address")
    parser.add_argument("--copy-only", action="store_true", help="copy the tutorials and stop")


def run(args: argparse.Namespace) -> int:
    folder = Path(args.folder).expanduser().absolute()
    first = _copy_tutorials(folder)
    print(f"The tutorials are in {folder}", flush=True)
    if args.copy_only:
        return 0
    # From the working folder, the file browser reaches the user's models too.
    root = Path.cwd() if folder.is_relative_to(Path.cwd()) and ".." not in folder.parts else folder
    options = [
        "--ip=127.0.0.1",
        f"--ServerApp.root_dir={root}",
        f"--LabApp.default_url=/lab/tree/{quote(first.relative_to(root).as_posix())}",
        # Left alone, JupyterLab asks the internet for news, updates and extensions.
        "--LabApp.news_url=None",
        "--LabApp.check_for_updates_class=jupyterlab.NeverCheckForUpdate",
        "--LabApp.extension_manager=readonly",
        "--allow-root",
    ]
    if args.port is not None:
        options.append(f"--port={args.port}")
    if args.no_browser:
        options.append("--no-browser")
    os.environ.update(QUIET_ENVIRONMENT)  # for the kernels

    from jupyterlab.labapp import LabApp

    LabApp.launch_instance(options)
    return 0


def _copy_tutorials(folder: Path) -> Path:
    """Returns the copy of the first one."""
    shipped = importlib.resources.files("onnxtool._notebooks").iterdir()
    tutorials = sorted((item for item in shipped if item.name.endswith(".ipynb")), key=lambda item: item.name)
    for tutorial in tutorials:
        if not os.path.lexists(folder / tutorial.name):
            files.write(folder / tutorial.name, tutorial.read_bytes())
    return folder / tutorials[0].name
