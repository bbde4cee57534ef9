"""Every code example in the docs runs, and prints what the docs say."""

import re
import shlex

import pytest
from support import ROOT

import tinygrad_lite as tg
from tinygrad_lite import nn
from tinygrad_lite.cli import main

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
EXAMPLE_PATTERN = re.compile(r"```python\n(.*?)```\n(?:```text\n(.*?)```)?", re.DOTALL)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_page_examples_run_and_links_resolve(page, in_temporary_directory, capsys):
    text = page.read_text("utf-8")
    namespace = {"__name__": "__main__"}
    for target in re.findall(r"\]\((?!https:)([^)#]+)", EXAMPLE_PATTERN.sub("", text)):
        assert (page.parent / target).exists()
    for code, expected_output in EXAMPLE_PATTERN.findall(text):
        if "import torch" in code:
            pytest.importorskip("torch")
        if ".reason" in code:
            pytest.importorskip("llvmlite")
        exec(compile(code, page.name, "exec"), namespace)
        assert capsys.readouterr().out == expected_output
    for line in re.findall(r"^tinygrad-lite\b(.*)", text, re.MULTILINE):
        assert main(shlex.split(line)) == 0


def test_api_reference_lists_every_public_name():
    documented_names = set(re.findall(r"\w+", (ROOT / "docs/api.md").read_text("utf-8")))
    assert {*tg.__all__, *nn.__all__} <= documented_names
    assert all(hasattr(tg, name) for name in tg.__all__)


@pytest.mark.parametrize("path", sorted((ROOT / "notebooks").glob("*.ipynb")), ids=lambda path: path.stem)
def test_notebook_runs_without_warnings(path, tmp_path, monkeypatch, capfd):
    monkeypatch.delenv("MPLBACKEND")
    nbclient = pytest.importorskip("nbclient")
    nbformat = pytest.importorskip("nbformat")
    notebook = nbclient.execute(nbformat.read(path, as_version=4), cwd=tmp_path)
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", ())]
    stored_outputs = [
        output for cell in nbformat.read(path, as_version=4).cells for output in cell.get("outputs", ())
    ]
    stderr = [output.text for output in outputs + stored_outputs if output.get("name") == "stderr"]
    # A progress bar is the only expected text, and it redraws itself with carriage returns.
    assert [line for line in "".join(stderr).split("\n") if line.strip() and "\r" not in line] == []
    assert "Fontconfig" not in capfd.readouterr().err  # C libraries bypass sys.stderr
    assert any("image/png" in output.get("data", {}) for output in outputs)
