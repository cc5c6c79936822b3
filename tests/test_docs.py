"""Run the examples, and the Python blocks of each page in order, as a reader would."""

import re
import runpy
from pathlib import Path

import pytest
from matplotlib import pyplot

import bnn_ppl as bnn

pytestmark = pytest.mark.filterwarnings("error::bnn_ppl.ConvergenceWarning")

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page):
    return re.findall(r"^```python\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)


@pytest.fixture(autouse=True)
def as_a_reader(tmp_path, monkeypatch, rank_promotion):
    monkeypatch.chdir(tmp_path)
    yield
    pyplot.close("all")


@pytest.mark.parametrize("page", [p for p in PAGES if blocks(p)], ids=lambda page: page.name)
def test_page(page, capsys):
    exec(compile("\n".join(blocks(page)), str(page), "exec"), {"__name__": "__main__"})
    printed = capsys.readouterr().out
    assert printed and not re.search(r"\bnan\b", printed)


@pytest.mark.parametrize("script", sorted(ROOT.glob("examples/*.py")), ids=lambda path: path.name)
def test_example(script, capsys):
    runpy.run_path(str(script), run_name="__main__")
    printed = capsys.readouterr().out
    assert printed and not re.search(r"\bnan\b", printed)


def test_the_reference_lists_every_public_name():
    listed = set(re.findall(r"^::: bnn_ppl\.(\S+)", (ROOT / "docs/api.md").read_text(), re.M))
    assert listed >= set(bnn.__all__) - {"__version__"}


def test_the_readmes_links_resolve():
    targets = re.findall(r"\]\(([^)#]+)", (ROOT / "README.md").read_text())
    assert targets and all((ROOT / target).exists() for target in targets)
