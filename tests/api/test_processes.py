"""Sharing fits between processes changes no result, and loses none."""

import os
import threading
import time
from dataclasses import replace

import numpy as np
import pytest
from pandas.testing import assert_frame_equal

import bayes_links as bl
from bayes_links.api import ranking
from bayes_links.numerics import processes


@pytest.fixture
def worker(monkeypatch):
    """One that has started, and can import this module."""
    monkeypatch.setattr(ranking, "count_workers", lambda: 1)
    processes._get_executor(0).submit(get_pid, 0).result()


def get_pid(job):
    time.sleep(0.05)
    return os.getpid()


def exit_if_worker(pid):
    time.sleep(0.05)
    return pid if os.getpid() == pid else os._exit(1)


def test_both_processes_take_jobs(worker):
    results = dict(processes.map_in_processes(get_pid, range(10), 1))
    assert sorted(results) == list(range(10))
    assert len(set(results.values())) == 2


def test_a_comparison_is_the_same_in_one_process_and_in_two(worker, monkeypatch):
    arguments = "dead | trials(n) ~ logdose", bl.datasets.load("beetles")
    shared = bl.compare_links(*arguments, seed=1)
    monkeypatch.setattr(ranking, "count_workers", lambda: 0)
    serial = bl.compare_links(*arguments, seed=1)
    assert list(shared.fits) == list(serial.fits) == bl.link_names(compared=True)
    assert_frame_equal(shared.table, serial.table, check_exact=True)
    assert_frame_equal(shared.effective_dose(), serial.effective_dose(), check_exact=True)
    assert all(
        np.array_equal(fit.values, serial.fits[name].values) for name, fit in shared.fits.items()
    )


IS_MIRRORED = False


def compute_tails(xp, eta):
    return bl.get_link("loglog" if IS_MIRRORED else "cloglog").tails(xp, eta)


def test_a_users_link_sees_the_state_of_its_module_in_this_process(worker, monkeypatch):
    monkeypatch.setitem(globals(), "IS_MIRRORED", True)
    link = replace(bl.get_link("loglog"), tails=compute_tails)
    arguments = "dead | trials(n) ~ logdose", bl.datasets.load("beetles")
    table = bl.compare_links(*arguments, dict.fromkeys("abcdef", link), seed=1).table
    expected = bl.Model(*arguments, link="loglog").fit(seed=1).loo().elpd
    assert table["elpd"].tolist() == pytest.approx([expected] * 6)


def test_a_job_that_cannot_be_pickled_runs_in_the_parent(worker):
    results = dict(processes.map_in_processes(get_pid, [threading.Lock()] * 4, 1))
    assert results == dict.fromkeys(range(4), os.getpid())


def test_the_job_of_a_worker_that_dies_runs_in_the_parent(worker):
    results = dict(processes.map_in_processes(exit_if_worker, [os.getpid()] * 6, 1))
    assert results == dict.fromkeys(range(6), os.getpid())
