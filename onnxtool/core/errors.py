"""The errors that onnxtool raises. Each message names the cause and the remedy."""

import difflib
from collections.abc import Iterable


class OnnxToolError(Exception):
    """The base of every error that onnxtool raises."""

    def _render_traceback_(self) -> list[str]:
        # IPython's hook: the message says it all, and our stack would only bury it.
        return [f"{type(self).__name__}: {self}"]


class ModelError(OnnxToolError):
    """A model, or its weights, cannot be read."""


class BackendError(OnnxToolError):
    """A backend is unknown or cannot be started. Its refusal of a model is a result, not an error."""


class InputError(OnnxToolError, ValueError):
    """An argument, or a file other than the model, is not usable."""


class OutputError(OnnxToolError):
    """A file cannot be written."""


class Cancelled(OnnxToolError):
    """The user stopped the job."""


def did_you_mean(word: str, choices: Iterable[str]) -> str:
    """A sentence, with a leading space, that offers the nearest choice; empty if none is near."""
    folded = {choice.casefold(): choice for choice in choices}
    near = difflib.get_close_matches(word.casefold(), folded, n=1)
    return f" Did you mean {folded[near[0]]!r}?" if near else ""
