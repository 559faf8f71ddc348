"""Run onnx-mlir with its own arguments, installed or in a container, and pass on its exit status.

`--pull` is the one addition: it pulls the image anew.
"""

from onnxtool.core.display import printable

RAW = True


def run(words: list[str]) -> int:
    from onnxtool.backends.onnx_mlir import wrapper
    from onnxtool.backends.onnx_mlir.launchers import Absent
    from onnxtool.core import progress

    def echo(text: str) -> None:
        print("\n".join(map(printable, text.expandtabs().splitlines())), flush=True)

    if wants_help := {"-h", "--help"} & set(words):  # the compiler's own help follows, if there is one
        echo(__doc__ or "")
    with progress.watching(progress.Watcher(on_log=echo)):
        try:
            return wrapper.run(words)
        except Absent as error:
            if not wants_help:
                raise
            echo(f"\n{error}")
            return 0
