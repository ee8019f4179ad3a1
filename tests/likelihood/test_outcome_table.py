"""The tabulated likelihood of many rows, against each link's own distribution function."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import special

import bayes_links as bl


def simulate_rows(trials=1):
    rng = np.random.default_rng(0)
    dose = rng.lognormal(0, 1.5, 1000) * (np.arange(1000) >= 20)
    risk = 0.05 + 0.9 * special.expit(np.log(dose + 1e-9))
    return pd.DataFrame({"dose": dose, "n": trials, "y": rng.binomial(trials, risk)})


def draw_points(model):
    """Half from the prior, whose curves are often steep or end inside the data."""
    z = model.priors.draw(300, np.random.default_rng(1))
    z[::2, : model.priors.size] /= 5
    return model.priors.evaluate(z)[0]


@pytest.mark.parametrize("link", bl.link_names())
@pytest.mark.parametrize("has_asymptotes", [False, True])
def test_each_row_and_the_total_match_the_exact_likelihood(link, has_asymptotes):
    data = simulate_rows()[0 if has_asymptotes else 20 :]
    options = {"background": has_asymptotes, "maximum": has_asymptotes}
    model = bl.Model("y ~ log(dose)", data, link=link, **options)
    likelihood, points = model.priors.likelihood, draw_points(model)
    cells = np.arange(len(likelihood.partition.multiplicity))
    expected = np.vstack(
        [likelihood.compute_pointwise_loglik(p, cells) for p in np.split(points, 20)]
    )
    found = likelihood.response.approximate_cell_loglik(points, cells)
    assert_allclose(found, expected, rtol=1e-5, atol=1e-5)
    totals = expected @ likelihood.partition.multiplicity
    assert_allclose(likelihood.compute_loglik(points), totals, rtol=1e-6, atol=1e-3)


def test_rows_of_counts_match_the_binomial_density():
    data = simulate_rows(20)[20:]
    model = bl.Model("y | trials(n) ~ log(dose)", data, link="probit")
    likelihood, points = model.priors.likelihood, draw_points(model)[::2].repeat(2, axis=0)
    intercept, slope = likelihood.response.to_reported_scale(points).T[..., None]
    eta, y = intercept + slope * np.log(data["dose"].to_numpy()), data["y"].to_numpy()
    expected = (y * special.log_ndtr(eta) + (20 - y) * special.log_ndtr(-eta)).sum(axis=1)
    assert_allclose(likelihood.compute_loglik(points), expected, rtol=1e-6, atol=0.005)
