"""The browser's files, each joined with those that it imports: a widget or a page takes a single text."""

import base64
import hashlib
import html
import re
from collections.abc import Iterable, Iterator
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


def shell(title: str, style: str, script: str, body: Iterable[str]) -> Iterator[str]:
    """A page around `body`, which is safe HTML. It fetches nothing, and runs the named script alone."""
    code = bundle(script)
    allowed = base64.b64encode(hashlib.sha256(code.encode()).digest()).decode()
    policy = f"default-src 'none'; style-src 'unsafe-inline'; script-src 'sha256-{allowed}'"
    yield (
        f'<!doctype html>\n<html lang="en"><meta charset="utf-8"><title>{html.escape(title)}</title>\n'
        f'<meta http-equiv="Content-Security-Policy" content="{policy}">\n'
        f'<meta name="viewport" content="width=device-width"><style>{bundle(style)}</style><body>\n'
    )
    yield from body
    yield f'<script type="module">{code}</script></html>\n'
