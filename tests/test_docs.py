"""Run the examples, each page's Python blocks in order, and the docstrings, as a reader would."""

import ast
import doctest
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
    exec(compile("\n".join(blocks(page)), str(page), "exec"), names := {"__name__": "__main__"})
    printed = capsys.readouterr().out
    assert printed and not re.search(r"\bnan\b", printed)
    if page.name == "api.md":
        run_docstrings(names)


def run_docstrings(names):
    runner, parser = doctest.DocTestRunner(verbose=False), doctest.DocTestParser()
    for file in sorted((ROOT / "bnn_ppl").rglob("*.py")):
        for node in ast.walk(ast.parse(file.read_text())):
            if isinstance(node, ast.FunctionDef | ast.ClassDef):
                text = ast.get_docstring(node) or ""
                runner.run(parser.get_doctest(text, dict(names), node.name, str(file), node.lineno))
                pyplot.close("all")
    assert runner.tries > 60 and not runner.failures


@pytest.mark.long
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
