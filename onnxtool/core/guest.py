"""The side of a worker in another interpreter, which has numpy and one runtime but not onnxtool.

It speaks the protocol of `serve`. A job names a driver's file and one of its functions.
"""

import functools
import importlib.util
import os
import pickle
import sys
from typing import Any


@functools.lru_cache(maxsize=None)  # noqa: UP033 - that interpreter may be old
def _module(file: str) -> Any:
    spec = importlib.util.spec_from_file_location("onnxtool_driver", file)
    assert spec and spec.loader
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def _play(driver: Any, path: str, settings: Any, samples: Any) -> Any:
    loaded = driver.load(path, **settings)
    facts = driver.facts(loaded) if hasattr(driver, "facts") else {}
    return facts, [driver.run(loaded, inputs) for inputs in samples]


def main() -> None:
    os.chdir(os.environ["TMPDIR"])
    requests, replies = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)

    def send(reply: bytes) -> None:
        pickle.dump(reply, replies)
        replies.flush()

    while requests.peek(1):
        try:
            file, name, args = pickle.loads(pickle.load(requests))
            send(b"")
            driver = _module(file)
            value = _play(driver, *args) if name == "play" else getattr(driver, name)(*args)
            reply = pickle.dumps(("ok", value, ""))
        except Exception as error:
            reply = pickle.dumps(("error", None, str(error) or type(error).__name__))
        send(reply)


if __name__ == "__main__":
    del sys.path[0]  # or the files beside this one would hide modules of the same names
    main()
