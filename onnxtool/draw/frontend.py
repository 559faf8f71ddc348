"""The browser's files, each joined with those that it imports: a widget or a page takes a single text."""

import re
from importlib import resources

_IMPORT = re.compile(r'^(?:import \{[^}]*\} from|@import) "\./([\w.-]+)";\n', re.MULTILINE)


def bundle(name: str) -> str:
    """An ES module or a style sheet. Modules end up in one scope, so their top-level names must differ."""
    seen = set()

    def text(name: str) -> str:
        if name in seen:
            return ""
        seen.add(name)
        source = (resources.files("onnxtool._frontend") / name).read_text(encoding="utf-8")
        return _IMPORT.sub(lambda match: text(match[1]), source)

    return text(name)
