"""Run onnx-mlir with its own arguments, installed or in a container, and pass on its exit status.

`--pull` is the one addition: it pulls the image anew.
"""

from onnxtool.core.display import printable

RAW = True


def run(words: list[str]) -> int:
    from onnxtool.backends.onnx_mlir import wrapper
    from onnxtool.core import progress

    def echo(text: str) -> None:
        print("\n".join(map(printable, text.expandtabs().splitlines())), flush=True)

    if {"-h", "--help"} & set(words):  # the compiler's own help follows, if there is a compiler
        echo(__doc__ or "")
    with progress.watching(progress.Watcher(on_log=echo)):
        return wrapper.run(words)
