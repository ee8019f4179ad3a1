"""Many assays: the same answers as one at a time, however the work is shared or interrupted."""

import os
import signal
import subprocess
import sys
import threading
import time

import joblib
import numpy as np
import pandas as pd
import pytest
from distributed import Client, LocalCluster
from pandas.testing import assert_frame_equal
from support import miners, screen

import bayes_links as bl
from bayes_links.api.screening import batched_mle, many

FORMULA = "dead | trials(n) ~ log(dose)"


@pytest.mark.parametrize(
    ("terms", "link"),
    [
        ("log(dose)", "logit"),
        ("dose", "probit"),
        ("sqrt(dose)", "cloglog"),
        ("I(-log10(dose))", "loglog"),
    ],
)
def test_the_batch_equals_one_at_a_time(terms, link, monkeypatch):
    data = screen(40, size=3).sample(frac=0.9, random_state=0)
    data.loc[data["chemical"] == "C0", "dead"], data.loc[data["chemical"] == "C1", "dead"] = 0, 1
    arguments = f"dead | trials(n) ~ {terms}", data, "chemical"
    alone = []
    monkeypatch.setattr(
        many, "fit_each", lambda job, chunk, f=many.fit_each: alone.extend(chunk) or f(job, chunk)
    )
    batched = bl.fit_many(*arguments, link=link, p=[0.1, 0.5])
    assert len(alone) < 3
    monkeypatch.setattr(many, "fit_assays_batched", lambda *_: batched_mle.NO_RESULTS)
    assert_frame_equal(batched, bl.fit_many(*arguments, link=link, p=[0.1, 0.5]), rtol=2e-3)


def test_a_failed_assay_is_a_row_with_its_reason():
    data = screen(6).astype({"dead": float})
    data.loc[[3, 11], "dead"] = 99, np.nan
    data.loc[16:23, "dead"] = [0, 0, 0, 0, 20, 20, 20, 20]
    data.loc[24, ["dose", "dead"]] = 0, 2
    table = bl.fit_many(FORMULA, data, "chemical").groupby("chemical", sort=False).first()
    assert list(table["status"]) == ["failed", "failed", "separated", "failed", *["converged"] * 2]
    reasons = (
        "more events than there are trials (n) in row 3",
        "infinite in row 11",
        "do not overlap",
        "responding controls",
    )
    assert all(reason in note for reason, note in zip(reasons, table["note"], strict=False))
    own = bl.Model(FORMULA, data[-8:]).mle()
    assert table["estimate"].iloc[-1] == pytest.approx(own.params["Intercept"])
    with pytest.raises(bl.FormulaError, match="no column 'dose'"):
        bl.fit_many(FORMULA, data.drop(columns="dose"), "chemical")
    with pytest.raises(bl.FormulaError, match="Unknown option 'lnik'"):
        bl.fit_many(FORMULA, data, "chemical", lnik="probit")


def test_other_models_and_doses():
    data = pd.concat([miners().design.data.assign(mine=name) for name in "AB"])
    options = {name: miners().options[name] for name in ("formula", "family", "levels")}
    table = bl.fit_many(data=data, by="mine", p=0.1, bmr=0.1, **options)
    assert list(table["quantity"][3:6]) == [
        "ED10 [at_least = mild]",
        "ED10 [at_least = severe]",
        "BMD10 [at_least = mild]",
    ]
    assert table["estimate"][0] == pytest.approx(2.59680647)


@pytest.fixture(scope="module")
def posteriors():
    data = screen(90)
    return data, bl.fit_many(FORMULA, data, "chemical", engine="posterior")


def test_workers_and_order_change_nothing(posteriors):
    data, expected = posteriors
    assert_frame_equal(
        bl.fit_many(FORMULA, data, "chemical", engine="posterior", workers=2),
        expected,
        check_exact=True,
    )
    last = bl.fit_many(FORMULA, data[-8:], "chemical", engine="posterior")
    assert_frame_equal(last, expected[-3:].reset_index(drop=True), check_exact=True)


def wait_for_checkpoint(directory):
    deadline = time.monotonic() + 120
    while not list(directory.glob("[!.]*.arrow")) and time.monotonic() < deadline:
        time.sleep(0.02)


def test_a_killed_run_resumes(posteriors, tmp_path, monkeypatch):
    (data, expected), directory = posteriors, tmp_path / "progress"
    data.to_feather(tmp_path / "data")
    code = (
        f"import bayes_links as bl, pandas as pd; bl.fit_many({FORMULA!r}, "
        "pd.read_feather('data'), 'chemical', engine='posterior', checkpoint='progress')"
    )
    with subprocess.Popen([sys.executable, "-c", code], cwd=tmp_path) as process:
        wait_for_checkpoint(directory)
        process.kill()
    assert process.returncode == -signal.SIGKILL
    fitted = []
    monkeypatch.setattr(
        many, "fit_each", lambda job, chunk, f=many.fit_each: fitted.extend(chunk) or f(job, chunk)
    )
    resumed = bl.fit_many(FORMULA, data, "chemical", engine="posterior", checkpoint=directory)
    assert_frame_equal(resumed, expected, check_exact=True)
    assert 0 < len(fitted) < 90
    other = bl.fit_many(
        FORMULA, data[:160], "chemical", engine="posterior", checkpoint=directory, link="probit"
    )
    assert not np.allclose(other["estimate"], expected["estimate"][:60])


@pytest.mark.slow
def test_a_dask_cluster_survives_the_loss_of_a_worker(posteriors, tmp_path):
    data, expected = posteriors
    options = {
        "n_workers": 2,
        "threads_per_worker": 1,
        "dashboard_address": None,
        "host": "127.0.0.1",
    }
    with LocalCluster(**options) as cluster, Client(cluster), joblib.parallel_config("dask"):
        victim = cluster.workers[0].pid

        def kill():
            wait_for_checkpoint(tmp_path)
            os.kill(victim, signal.SIGKILL)

        killer = threading.Thread(target=kill)
        killer.start()
        table = bl.fit_many(FORMULA, data, "chemical", engine="posterior", checkpoint=tmp_path)
        killer.join()
        assert cluster.workers[0].pid != victim
    assert_frame_equal(table, expected, check_exact=True)
