"""The examples in the manual, the docstrings, `models/` and the notebooks all run."""

import doctest
import re
import runpy
import shlex
import shutil
import sys
from importlib import import_module

import nbformat
import numpy as np
import pytest
from nbclient import NotebookClient
from numpy.testing import assert_allclose
from pymc.model.transform.conditioning import remove_value_transforms
from support import ROOT

from bayes_links.bayes.mode import INTERPRETED
from bayes_links.cli import main

PAGES = [
    page
    for page in (ROOT / "README.md", *sorted(ROOT.glob("docs/*.md")))
    if "```python" in page.read_text()
]


def get_stem(path):
    return path.stem


def list_examples(pattern, *quick):
    """All but the `quick` ones are left to `make validate`."""
    return [
        pytest.param(path, marks=() if path.stem in quick else pytest.mark.slow)
        for path in sorted(ROOT.glob(pattern))
    ]


@pytest.mark.parametrize("page", PAGES, ids=get_stem)
def test_the_manual(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    scope = {}
    for block in re.findall(r"```python\n(.*?)```", page.read_text(), re.DOTALL):
        exec(block, scope)
    assert "bl" in scope


COMMANDS = re.findall(r"^bayes-links (.*)", (ROOT / "docs/command-line.md").read_text(), re.M)


@pytest.mark.parametrize("command", COMMANDS, ids=lambda command: command[:24])
def test_the_commands_of_the_manual(command, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(ROOT / "bayes_links" / "datasets", tmp_path / "data"))
    assert main(shlex.split(command)) == 0


@pytest.mark.parametrize(
    "module",
    ["api.model", "api.fit", "api.curve_comparison", "api.bivariate", "api.planning", "links.base"],
)
def test_the_docstrings(module):
    result = doctest.testmod(import_module(f"bayes_links.{module}"))
    assert result.attempted and not result.failed


SCRIPTS = sorted(ROOT.glob("models/*.py"))


def compute_log_density(graph, draw):
    """Of the priors and the likelihood. A vector `a` holds the library's `a[label]`."""
    graph, point = remove_value_transforms(graph), {}
    for name in (variable.name for variable in graph.free_RVs):
        labels = () if name in draw else graph.coords[graph.named_vars_to_dims[name][0]]
        point[name] = np.array([draw[f"{name}[{label}]"] for label in labels] or draw[name])
    with np.errstate(all="ignore"):
        return graph.compile_logp(mode=INTERPRETED)(point)


@pytest.mark.parametrize("script", SCRIPTS, ids=get_stem)
def test_each_factory_has_the_density_of_the_librarys_model(script):
    scope = runpy.run_path(script)
    model = scope["specify"](data := scope["load_data"]())
    draw = model.sample_prior(seed=1, draws=1, chains=1).idata["prior"].to_dataset().squeeze()
    draw = dict(draw.data_vars) | dict(model.mle().params)
    expected = compute_log_density(model.to_pymc(integrate=False), draw)
    assert compute_log_density(scope["factory"](data), draw) == pytest.approx(expected, abs=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize("script", SCRIPTS, ids=get_stem)
def test_the_scripts(script, capsys, monkeypatch):
    monkeypatch.setattr(sys, "argv", [str(script)])
    scope = runpy.run_path(script, run_name="__main__")
    assert not scope["idata"]["sample_stats"]["diverging"].mean() > 0.01
    lines = capsys.readouterr().out.strip().splitlines()
    rows = lines[max(i for i, line in enumerate(lines) if line.endswith("MLE")) + 1 :]
    estimates = np.array([row.split()[-2:] for row in rows], dtype=float)
    assert_allclose(*estimates.T, rtol=0.02, atol=1e-3)


@pytest.mark.slow
def test_the_demo(capsys):
    runpy.run_path(ROOT / "scripts" / "demo.py", run_name="__main__")
    assert capsys.readouterr().out.count("  agree") == 15


@pytest.mark.parametrize("path", list_examples("notebooks/*.ipynb", "which_link"), ids=get_stem)
def test_the_notebooks(path):
    notebook = NotebookClient(nbformat.read(path, as_version=4), timeout=300).execute()
    assert any(
        "image/png" in output.get("data", {})
        for cell in notebook.cells
        for output in cell.get("outputs", [])
    )
