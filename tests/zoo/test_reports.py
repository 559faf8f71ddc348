import csv
import json
import re
from html.parser import HTMLParser

import mistune
import pytest

import onnxtool as ot
from onnxtool.backends.onnxruntime.backend import OnnxRuntime
from tests.platforms import WINDOWS
from tests.zoo.helpers import chain, write

NAMES = [
    "=1+1.onnx",
    ' @SUM(1);-2,"x".onnx',
    "<img src=x onerror=alert(1)>.onnx",
    "[a](b) **c** _d_ `e` ~~f~~ $g$ &lt; www.example.org.onnx",
    "a|b\\|c\nd.onnx",
    "plain_name.onnx",
]
if WINDOWS:
    NAMES = [re.sub(r'[<>"|*\\\n]', "_", name) for name in NAMES]  # what no file there can be called
ERROR = "+cmd | </td></table><script>alert(1)</script> ![x](http://example.org/x.png) me@example.org"


class Rude(OnnxRuntime):
    def load(self, path):
        raise ValueError(ERROR)


class Page(HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.tags, self.tables, self._cell = [], [], False
        self.feed(text)

    def handle_starttag(self, tag, attrs):
        self.tags.append(tag)
        if tag == "table":
            self.tables.append([])
        elif tag == "tr":
            self.tables[-1].append([])
        elif tag in ("td", "th"):
            self.tables[-1][-1].append("")
            self._cell = True

    def handle_endtag(self, tag):
        self._cell = False

    def handle_data(self, data):
        if self._cell:
            self.tables[-1][-1][-1] += data


@pytest.fixture(scope="module")
def result(tmp_path_factory):
    folder = write(tmp_path_factory.mktemp("zoo"), dict.fromkeys(NAMES, chain("Relu")))
    return ot.sweep(folder, Rude(), out=folder / "out")


def report(result, name):
    return next(path for path in result.files if path.name == name).read_text(encoding="utf-8")


@pytest.mark.parametrize("name", ["report.md", "report.html"])
def test_names_and_errors_stay_text(result, name):
    text = report(result, name)
    if name.endswith(".md"):
        assert "plain_name.onnx" in text
        text = mistune.create_markdown(escape=False, plugins=["table", "strikethrough", "url", "math"])(text)
    page = Page(text)
    models, ops = page.tables[-2:]
    assert models[0] == [
        "ONNX model",
        "Ops in the model",
        "Ops not supported in onnxruntime",
        "Compilable with onnxruntime",
    ]
    assert [row[0].strip() for row in models[1:]] == [
        name.replace("\n", "\\n").strip() for name in sorted(NAMES)
    ]
    assert {row[3] for row in models[1:]} == {f"refused: {ERROR}"}
    assert [row[:2] for row in ops] == [["Operator name", "Count"], ["Relu", "6"]]
    assert not {"img", "a", "em", "strong", "code", "del", "span", "link"} & set(page.tags)
    assert page.tags.count("script") == name.endswith(".html")


@pytest.mark.parametrize("delimiter", ",;")
def test_no_cell_is_a_formula(result, delimiter):
    rows = list(csv.reader(report(result, "models.csv").splitlines(), delimiter=delimiter))
    assert len(rows) == 1 + len(NAMES)
    assert not [cell for row in rows for cell in row if cell.strip().startswith(tuple("=+-@"))]


def test_json_holds_it_all_as_it_is(result):
    data = json.loads(report(result, "report.json"))
    assert data == result.to_dict() and data["format_version"] == 1
    assert [row["model"] for row in data["models"]] == sorted(NAMES)
    assert list(data["models"][0]) == list(result.models)
    assert all(list(data[name][0]) == list(getattr(result, name)) for name in ("ops", "totals"))


def test_save_by_suffix(result, tmp_path):
    assert result.save(tmp_path / "x.CSV").read_text("utf-8") == report(result, "models.csv")
    assert "<img" not in result._repr_html_()
    with pytest.raises(ot.InputError, match=r"\.md"):
        result.save(tmp_path / "x.pdf")
