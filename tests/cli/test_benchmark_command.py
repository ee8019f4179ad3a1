"""`bayes-links bmd`, and its report."""

import json
from html import unescape

import pandas as pd
import pytest

import bayes_links as bl
from bayes_links.cli import main

FORMULA = "y | trials(n) ~ dose"
STUDY = pd.DataFrame({"dose": [0, 750, 1500, 3000], "n": 50, "y": [4, 7, 14, 35]})


@pytest.fixture
def run(capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run_command(data, *arguments, status=0):
        data.to_csv("study.csv", index=False)
        assert main(["bmd", "study.csv", FORMULA, *arguments]) == status
        return capsys.readouterr()

    return run_command


def test_every_output_holds_the_doses(run, tmp_path):
    files = ["--table", "t.csv", "--report", "r.html", "--save", "c.nc"]
    printed = json.loads(run(STUDY, "--risk", "added", "--units", "ppm", "--json", *files).out)
    expected = bl.compare_curves(FORMULA, STUDY).benchmark_dose(risk="added")["lower"][0]
    assert printed["benchmark_doses"][0]["BMDL"] == pytest.approx(expected)
    assert pd.read_csv("t.csv")["BMDL"][0] == pytest.approx(expected)
    assert bl.load("c.nc").benchmark_dose(risk="added")["lower"][0] == pytest.approx(expected)
    result = (tmp_path / "r.html").read_text().split("<section")[1]
    for text in ("dose effect", "BMDL", "BMDU", "BMR", "ppm", "study.csv", f">{expected:.0f}<"):
        assert text in result


def test_many_endpoints_keep_their_labels_and_failures(run, tmp_path):
    endpoints = {"<b>liver</b>": STUDY, "lung": STUDY.assign(y=5), "skin": STUDY.assign(y=60)}
    data = pd.concat(endpoints, names=["organ"]).reset_index(0)
    arguments = "--by", "organ", "--curves", "weibull", "probit", "--mle"
    printed = json.loads(run(data, *arguments, "--json", "--report", "r.html").out)
    verdicts = [row["verdict"] for row in printed["benchmark_doses"]]
    assert verdicts == ["dose effect", "no dose effect", "failed"]
    assert [row["organ"] for row in printed["mles"]] == ["<b>liver</b>"] * 2 + ["lung"] * 2
    page = (tmp_path / "r.html").read_text()
    assert "<b>" not in page and "<b>liver</b>" in unescape(page)
    assert page.count("<img") == 2


def test_the_printed_result_and_an_error(run):
    assert run(STUDY, "--curves", "gamma").out.startswith("The data show a dose effect")
    assert "weibull" in run(STUDY, "--curves", "weibul", status=2).err
