"""Large data take other routes: thinned starts, blocks, threads and unsorted patterns.

Each estimate is checked as a stationary point of a likelihood that is written here with SciPy.
"""

import numpy as np
import pandas as pd
import pytest
from scipy import optimize, stats
from scipy.special import expit, log_softmax, softmax
from support import mark_slow

import bayes_links as bl
from bayes_links.design.collapse import MAX_SORTED_ROWS, find_unique_rows

ROWS = 90_000
DESIGNS = CONTINUOUS, ROUNDED, REPEATS = "continuous", "no column alone distinct", "repeats"


@pytest.fixture(scope="module", params=DESIGNS)
def data(request):
    rng = np.random.default_rng(5)
    x = rng.normal(size=(ROWS, 3))
    x = {CONTINUOUS: x, REPEATS: x.round(1)}.get(request.param, x.round(3))
    data = pd.DataFrame(x, columns=["u", "v", "w"])
    assert data.duplicated().any() == (request.param == REPEATS)
    eta = x @ [0.8, -0.5, 0.2]
    first, second = rng.multivariate_normal([0, 0], [[1, 1], [1, 4]], ROWS).T
    return data.assign(
        grade=np.digitize(eta + rng.logistic(size=ROWS), [-1, 1]),
        dead=rng.binomial(6, rng.beta(4 * expit(eta), 4 * expit(-eta))),
        a=eta + first,
        b=second - eta,
    ).set_axis(rng.permutation(ROWS))


def assert_maximum(mle, log_likelihood):
    best = mle.params.to_numpy()
    assert mle.loglik == pytest.approx(log_likelihood(best), abs=1e-5)
    for step in np.diag(mle.se) / 10:
        assert log_likelihood(best + step) - log_likelihood(best - step) == pytest.approx(
            0, abs=1e-3
        )


def columns(data):
    return np.c_[np.ones(ROWS), data[["u", "v", "w"]]]


@pytest.mark.parametrize("data", mark_slow(DESIGNS, CONTINUOUS, ROUNDED), indirect=True)
def test_multinomial(data):
    mle, x = bl.Model("grade ~ u + v + w", data, family="multinomial").mle(), columns(data)

    def etas(beta):
        return np.c_[np.zeros(ROWS), x @ beta.reshape(2, 4).T]

    assert_maximum(mle, lambda beta: log_softmax(etas(beta), 1)[range(ROWS), data["grade"]].sum())
    expected = softmax(etas(mle.params.to_numpy()), 1)
    assert mle.predict()["estimate"].to_numpy() == pytest.approx(expected.ravel(), abs=1e-9)


@pytest.mark.parametrize("nonparallel", [False, "w"])
def test_ordinal(data, nonparallel):
    mle = bl.Model("grade ~ u + v + w", data, family="ordinal", nonparallel=nonparallel).mle()
    x, rows, grade = columns(data), np.arange(ROWS), data["grade"].to_numpy()

    def log_likelihood(params):
        lines = params[-2:] - (x[:, 1:3] @ params[:2])[:, None] - x[:, 3:] * params[2:-2]
        below = np.c_[np.zeros(ROWS), expit(lines), np.ones(ROWS)]
        return np.log(below[rows, grade + 1] - below[rows, grade]).sum()

    assert_maximum(mle, log_likelihood)


def test_binomial(data):
    model, x = bl.Model("dead | trials(6) ~ u + v + w", data), columns(data)
    mle = model.mle()
    assert_maximum(mle, lambda beta: stats.binom.logpmf(data["dead"], 6, expit(x @ beta)).sum())
    assert mle.predict()["estimate"].to_numpy() == pytest.approx(expit(x @ mle.params), abs=1e-9)
    cells = model.specification.likelihood.compute_pointwise_loglik(
        mle.estimator.points, model.specification.likelihood.partition.cell
    )[0]
    assert cells == pytest.approx(stats.binom.logpmf(data["dead"], 6, expit(x @ mle.params)))


@pytest.mark.parametrize("data", mark_slow(DESIGNS, CONTINUOUS, ROUNDED), indirect=True)
def test_beta_binomial(data):
    mle, x = (
        bl.Model("dead | trials(6) ~ u + v + w", data, family="beta_binomial").mle(),
        columns(data),
    )

    def log_likelihood(params):
        risk, size = expit(x @ params[:4]), 1 / params[4] - 1
        return stats.betabinom.logpmf(data["dead"], 6, size * risk, size * (1 - risk)).sum()

    assert_maximum(mle, log_likelihood)


def test_bivariate(data):
    mle, x = bl.BivariateModel(("a ~ u + v + w", "b ~ u + v"), data).mle(), columns(data)

    def log_likelihood(params):
        errors = np.c_[data["a"] - x @ params[:4], data["b"] - x[:, :3] @ params[4:7]]
        covariance = np.outer(params[7:9], params[7:9]) * [[1, params[9]], [params[9], 1]]
        return stats.multivariate_normal.logpdf(errors, cov=covariance).sum()

    assert_maximum(mle, log_likelihood)


@pytest.mark.parametrize("data", mark_slow(DESIGNS, ROUNDED, REPEATS), indirect=True)
def test_litters(data):
    """Against Gauss-Hermite quadrature with far more nodes than litters of two rows need."""
    some = data[:24_000].assign(cage=np.arange(24_000) // 2)
    mle = bl.Model("dead | trials(6) ~ u + v + w + (1 | cage)", some).mle()
    nodes, weights = np.polynomial.hermite_e.hermegauss(40)
    eta = columns(data)[:24_000] @ mle.params[:4] + mle.params["sd_cage"] * nodes[:, None]
    cages = stats.binom.pmf(some["dead"], 6, expit(eta)).reshape(40, -1, 2).prod(axis=2)
    assert mle.loglik == pytest.approx(np.log(weights @ cages / weights.sum()).sum(), abs=0.01)


@pytest.mark.parametrize("size", [1, 50, MAX_SORTED_ROWS, MAX_SORTED_ROWS + 1, 30_000])
def test_short_and_long_columns_are_collapsed_alike(size):
    rng = np.random.default_rng(size)
    columns = rng.integers(-2, 3, size), rng.normal(size=size).round(1), rng.permutation(size) // 2
    for chosen in (columns, columns[::-1], columns[:2], (columns[0] > 0,)):
        _, member, group = np.unique(np.column_stack(chosen), True, True, axis=0)
        assert [list(found) for found in find_unique_rows(*chosen)] == [list(group), list(member)]


@pytest.mark.parametrize("options", [{"background": True}, {"curve": "log_logistic"}])
def test_a_background_on_many_distinct_rows(options):
    rng = np.random.default_rng(0)
    dose = np.r_[np.full(20, 1e-300), rng.lognormal(0, 3, 12_000)]
    y = rng.random(len(dose)) < 0.1 + 0.9 * expit(1.5 * np.log(dose) - 1)
    formula = "y ~ dose" if "curve" in options else "y ~ log(dose)"
    mle = bl.Model(formula, {"dose": dose * (dose > 1e-300), "y": y}, **options).mle()

    def compute_loss(x):
        risk = x[2] + (1 - x[2]) * expit(x[0] + x[1] * np.log(dose))
        return -np.log(np.where(y, risk, 1 - risk)).sum()

    expected = optimize.minimize(compute_loss, [-1, 1.5, 0.1], method="Nelder-Mead")
    assert mle.loglik == pytest.approx(-expected.fun, abs=1e-3)
