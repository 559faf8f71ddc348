"""Commands as a user would type them."""

import re
import shlex
import sys
from collections.abc import Iterable


def join(words: Iterable[str]) -> str:
    """One line that this system's shell splits into `words`: `sh`, or `cmd` on Windows."""
    return " ".join(map(_quote_for_cmd if sys.platform == "win32" else shlex.quote, words))


def _quote_for_cmd(word: str) -> str:
    if re.fullmatch(r"[\w+=:./\\~-]+", word):
        return word
    # cmd expands %NAME% even inside quotes, so each percent sign stands outside them, escaped.
    return "^%".join(part and _in_quotes(part) for part in word.split("%")) or '""'


def _in_quotes(text: str) -> str:
    # Backslashes are special only before a quote. A doubled quote keeps cmd inside the quotes; \" does not.
    return '"' + re.sub(r'(\\+)(?="|\Z)', r"\1\1", text).replace('"', '""') + '"'
