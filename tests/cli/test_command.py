"""The command line, and the report that it writes."""

import json
import subprocess
import sys
import time
from html.parser import HTMLParser
from pathlib import Path

import pytest
from support import BEETLES, MINERS, ROOT, SEVERITY, screen

import bayes_links as bl
from bayes_links.cli import main
from bayes_links.progress import progress

LITTERS = "affected | trials(n) ~ group + (1 | litter)"
INTERVALS = "interval(temp_lower, temp_upper) ~ interval(wind_lower, wind_upper)"
PAIR = ["temp_lower ~ wind_lower", "temp_upper ~ wind_upper"]


def data(name):
    return ROOT / "bayes_links" / "datasets" / f"{name}.csv"


@pytest.fixture
def run(capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run(*arguments, status=0):
        assert main([str(argument) for argument in arguments]) == status
        out, err = capsys.readouterr()
        return err if status else json.loads(out) if "--json" in arguments else out

    return run


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.sources, self.text = set(), [], ""
        self.feed(Path(path).read_text("utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.sources += [value for name, value in attributes if name == "src"]

    def handle_data(self, text):
        self.text += text


def test_fit_gives_the_published_estimates_and_saves(run):
    found = run(
        "fit", data("beetles"), BEETLES, "--mle", "--link", "cloglog", "--json", "--save", "a.nc"
    )
    assert found["deviance"] == pytest.approx(3.4464, abs=1e-4)
    assert [row["name"] for row in found["parameters"]] == ["Intercept", "logdose"]
    assert bl.load("a.nc").deviance == found["deviance"]
    found = run(
        "fit",
        data("beetles"),
        BEETLES,
        "--seed",
        4,
        "--p",
        0.1,
        "--json",
        "--prior",
        "logdose=Normal(30, 9)",
    )
    assert found == run(
        "fit",
        data("beetles"),
        BEETLES,
        "--seed",
        4,
        "--p",
        0.1,
        "--json",
        "--prior",
        "logdose=Normal(30,9)",
    )
    assert found["effective_doses"][0]["estimate"] == pytest.approx(1.7076, abs=0.004)


@pytest.mark.parametrize(
    ("name", "arguments", "figure_count"),
    [
        ("beetles", ["compare", BEETLES, "--links", "logit", "stukel:alpha2=0"], 5),
        ("moths", ["fit", "dead | trials(n) ~ boxcox(dose) + sex", "--mle", "--bmr", 0.1], 2),
        ("cars", ["fit", "bought ~ income"], 3),
        ("endometrial", ["fit", "high_grade ~ neovasculation + height", "--mle"], 1),
        (
            "pollen_litters",
            ["compare", LITTERS, "--link", "logit", "--litters", "random", "ignored"],
            4,
        ),
        ("lirat", ["fit", "dead | trials(n) ~ hb", "--family", "quasi_binomial"], 1),
        (
            "pneumo",
            [
                "compare",
                MINERS,
                "--family",
                "ordinal",
                "multinomial",
                "--link",
                "probit",
                "--levels",
                *SEVERITY,
            ],
            4,
        ),
        (
            "housing",
            [
                "fit",
                "satisfaction | weights(count) ~ influence",
                "--family",
                "multinomial",
                "--mle",
            ],
            2,
        ),
        ("interval_airquality", ["compare", INTERVALS, "--family", "normal", "lognormal"], 4),
        ("interval_airquality", ["fit", *PAIR, "--family", "kibble", "--mle"], 2),
    ],
)
def test_every_model_has_a_whole_report(run, name, arguments, figure_count):
    command, *rest = arguments
    run(command, data(name), *rest, "--seed", 1, "--report", "out.html", "--json", "--save", "fit")
    page = Page("out.html")
    for title in ("Model", "Priors", "Estimates", "Diagnostics", "Influence", "Data", "Versions"):
        assert title in page.text
    assert ("Ranking" in page.text) == (command == "compare")
    assert len(page.sources) >= figure_count
    assert all(source.startswith("data:image/png") for source in page.sources)


def test_labels_stay_text(run):
    label = "<script>alert(1)</script> $\\x$ \x1b[31m"
    moths = bl.datasets.load("moths").replace("male", label).rename(columns={"dose": "<i>dose"})
    moths.to_csv("moths.csv", index=False)
    out = run("fit", "moths.csv", "dead | trials(n) ~ `<i>dose` + sex", "--report", "out.html")
    page = Page("out.html")
    assert not page.tags & {"script", "i"}
    assert "<script>alert(1)</script>" in page.text
    assert "\x1b" not in out


def test_many_assays(run):
    screen(5).to_csv("screen.csv", sep=";", decimal=",", index=False)
    out = run(
        "fit",
        "screen.csv",
        "dead | trials(n) ~ log(dose)",
        "--mle",
        "--by",
        "chemical",
        "--table",
        "out.xlsx",
    )
    assert out.strip() == "Assays: 5 converged"
    assert list(bl.read_table("out.xlsx")["quantity"][:3]) == ["Intercept", "log(dose)", "ED50"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["absent.csv", BEETLES], "Cannot read absent.csv"),
        ([data("beetles"), "dead | trials(n) ~ logdos"], "Did you mean 'logdose'"),
        ([data("pneumo"), MINERS, "--family", "ordinal"], "in --levels"),
        ([data("beetles"), BEETLES, "--report", data("beetles")], "would overwrite the data"),
        ([data("beetles"), BEETLES, "--save", "no/such/fit.nc"], "directory that exists"),
        ([data("beetles"), BEETLES, "--prior", "logdose=open('x')"], "Cannot read the prior"),
        ([data("beetles"), BEETLES, "--p", 50], "between 0 and 1"),
        ([data("interval_airquality"), INTERVALS, "--background"], "--background does not apply"),
    ],
)
def test_an_error_is_one_line(run, arguments, message):
    error = run("fit", *arguments, status=2)
    assert message in error
    assert error.count("\n") == 1


def test_the_installed_command_answers_help_without_heavy_imports():
    command = [sys.executable, "-X", "importtime", Path(sys.executable).with_name("bayes-links")]
    done = subprocess.run([*command, "fit", "--help"], capture_output=True, text=True, check=True)
    assert "--report" in done.stdout
    assert "numpy" not in done.stderr


def estimates(printed):
    return [row["estimate"] for row in printed["parameters"]]


def test_each_model_option_reaches_its_model(run):
    miners, weeks = bl.datasets.load("pneumo"), bl.datasets.load("interval_airquality")
    graded = "--family", "ordinal", "--levels", *SEVERITY, "--mle", "--json"
    free = bl.Model(MINERS, miners, family="ordinal", levels=SEVERITY, nonparallel=True).mle()
    for terms in ([], ["years"]):
        printed = run("fit", data("pneumo"), MINERS, "--nonparallel", *terms, *graded)
        assert estimates(printed) == pytest.approx(list(free.params))
    printed = run(
        "fit", data("interval_airquality"), INTERVALS, "--form", "lower_upper", *graded[-2:]
    )
    bounds = bl.IntervalModel(INTERVALS, weeks, form="lower_upper").mle()
    assert estimates(printed) == pytest.approx(list(bounds.params))
    Path("few.csv").write_text("dose,fate\n1,alive\n2,alive\n3,dead\n4,dead\n")
    printed = run("fit", "few.csv", "fate ~ dose", "--event", "dead", "--firth", "--json")
    firth = bl.Model("fate ~ dose", bl.read_table("few.csv"), event="dead").mle(firth=True)
    assert estimates(printed) == pytest.approx(list(firth.params))
    assert estimates(printed)[1] > 0


def test_a_rival_formula_is_ranked(run):
    rival = "--against", "dead | trials(n) ~ 1", "--links", "logit", "--seed", 1, "--json"
    ranking = run("compare", data("beetles"), BEETLES, *rival)["ranking"]
    assert [row["name"] for row in ranking] == [f"logit, {BEETLES}", "logit, dead | trials(n) ~ 1"]
    assert ranking[1]["note"] == "worse"


def test_assays_resume_from_a_checkpoint_on_other_workers(run):
    screen(3).to_csv("screen.csv", index=False)
    command = "fit", "screen.csv", "dead | trials(n) ~ log(dose)", "--by", "chemical", "--json"
    first = run(*command, "--workers", 2, "--checkpoint", "progress")
    written = {path: path.stat().st_mtime_ns for path in Path("progress").iterdir()}
    assert run(*command, "--checkpoint", "progress") == first == run(*command)
    assert written
    assert {path: path.stat().st_mtime_ns for path in Path("progress").iterdir()} == written


def test_no_progress_bar_goes_to_a_redirected_stream(capsys):
    for _ in progress(range(3), "Fitting"):
        time.sleep(0.75)
    assert capsys.readouterr().err == ""
