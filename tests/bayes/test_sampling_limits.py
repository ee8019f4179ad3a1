"""Requests that are too large, and runs that are interrupted."""

import signal
import threading
from types import SimpleNamespace

import numpy as np
import pytest
from support import BEETLES, assay

import bayes_links as bl
from bayes_links.bayes import sampling


@pytest.mark.parametrize(
    ("draws", "chains"), [(10**8, 4), (250_001, 4), (1, 10**6), (np.int64(2**62), np.int64(4))]
)
def test_too_many_draws_are_refused_before_sampling(draws, chains, monkeypatch):
    monkeypatch.setattr(
        sampling, "sample_posterior", lambda *_, **__: pytest.fail("Sampling started.")
    )
    weeks = bl.datasets.load("interval_airquality")
    for model in (
        assay("beetles"),
        bl.IntervalModel("interval(temp_lower, temp_upper) ~ 1", weeks),
    ):
        with pytest.raises(bl.DataError, match="limited to 1,000,000"):
            model.fit(draws=draws, chains=chains)
    with pytest.raises(bl.DataError, match="limited to 1,000,000"):
        bl.compare_links(BEETLES, bl.datasets.load("beetles"), draws=draws, chains=chains)


def test_the_limit_itself_is_allowed(monkeypatch):
    monkeypatch.setattr(
        sampling,
        "sample_posterior",
        lambda _, **options: SimpleNamespace(is_prior=False, **options),
    )
    assert assay("beetles").fit(draws=250_000).estimator.draws == 250_000


@pytest.mark.slow
def test_an_interrupt_during_nuts_is_raised(monkeypatch):
    import nutpie

    sample = nutpie.sample
    timer = threading.Timer(0.5, signal.raise_signal, [signal.SIGINT])

    def sample_until_interrupted(*arguments, **options):
        timer.start()
        return sample(*arguments, **options)

    monkeypatch.setattr(nutpie, "sample", sample_until_interrupted)
    # A background job inherits an ignored SIGINT.
    handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            assay("beetles").fit(seed=1, sampler="nuts", draws=250_000)
    finally:
        timer.cancel()
        signal.signal(signal.SIGINT, handler)
