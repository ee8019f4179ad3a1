"""Posterior intervals, against the documented priors and likelihoods integrated on a grid."""

import numpy as np
import pandas as pd
import pytest
from assays import (
    ASSAYS,
    CATEGORIES,
    CONTROLLED,
    LITTERS,
    PAIRS,
    SEPARATE_LINES,
    build_model,
    build_two_groups,
    get_limits,
    simulate_assay,
)
from scipy import special, stats

import bayes_links as bl

EFFECTIVE_DRAWS = 2000
"""Of the 4,000. The error of a percentile is judged as if there were only this many."""


def integrate(compute_loglik, size, shape=None):
    """Nodes and weights for coefficients with the default t prior, by adaptive quasi-Monte Carlo
    from a heavy-tailed density that takes nothing from the package."""
    prior = stats.multivariate_t(shape=9 * (np.eye(size) if shape is None else shape), df=4)
    centre, scale = np.zeros(size), prior.shape
    for exponent in (14, 14, 14, 17):
        uniform = stats.qmc.Sobol(size + 1, seed=0).random_base2(exponent)
        stretch = np.sqrt(3 / stats.chi2.ppf(uniform[:, :1], 3))
        points = centre + stretch * special.ndtri(uniform[:, 1:]) @ np.linalg.cholesky(scale).T
        log_weights = prior.logpdf(points) - stats.multivariate_t(centre, scale, df=3).logpdf(
            points
        )
        weights = special.softmax(log_weights + compute_loglik(points))
        centre, scale = weights @ points, 1.5 * np.cov(points.T, aweights=weights, bias=True)
    return points, weights


def integrate_logit(x, events, trials):
    """For the coefficients of the columns of `x`."""
    rotation = np.linalg.inv(np.linalg.cholesky(x.T @ x / len(x)))

    def compute_loglik(points):
        eta = points @ rotation @ x.T
        return (events * eta - trials * np.logaddexp(0, eta)).sum(axis=1)

    points, weights = integrate(compute_loglik, x.shape[1])
    return (points @ rotation).T, weights


def assert_percentile(value, draws, weights, probability):
    """`value` is that percentile within 4 Monte Carlo errors. It may hold a point mass."""
    effective = EFFECTIVE_DRAWS * weights.sum()
    error = 4 * np.sqrt(probability * (1 - probability) / effective)
    below, up_to = (weights @ mask / weights.sum() for mask in (draws < value, draws <= value))
    assert below - error <= probability <= up_to + error


def assert_interval(table, draws, weights, tail=0.025):
    for name, probability in (("lower", tail), ("estimate", 0.5), ("upper", 1 - tail)):
        assert_percentile(table[name].item(), draws, weights, probability)


def assert_directed_interval(table, consistent, draws, weights):
    """The estimate is the median of the `consistent` draws. Each limit is the outer one of their
    percentile and that of all the draws."""
    assert_percentile(table["estimate"].item(), draws, weights * consistent, 0.5)
    for limit, probability, choose in zip(
        get_limits(table), (0.025, 0.975), (min, max), strict=True
    ):
        options = [weights * consistent, weights]
        ends = [np.quantile(draws, probability, weights=w, method="inverted_cdf") for w in options]
        assert_percentile(limit, draws, options[ends.index(choose(ends))], probability)


@pytest.mark.parametrize("name", ASSAYS)
@np.errstate(over="ignore")
def test_doses_and_risks(name):
    dose, events, trials = map(np.array, ASSAYS[name])
    u, events = np.log(dose[dose > 0]), events[dose > 0]
    (a, b), weights = integrate_logit(np.column_stack([1 + 0 * u, u]), events, trials)
    posterior = build_model(*ASSAYS[name]).fit(seed=1)
    risks = special.expit(a + b * np.log(12))
    assert_interval(posterior.predict({"dose": 12}), risks, weights)
    falling = name == "falling"
    consistent, passed = (b < 0) == falling, (a + b * u[0] > 0) != falling
    doses = np.where(consistent, np.exp(-a / b), np.where(passed, 0, np.inf))
    assert_directed_interval(posterior.effective_dose(), consistent, doses, weights)
    if falling:  # A curve that falls in log dose has no BMD.
        return
    doses = np.exp((special.logit(0.1) - a) / b)
    # The documented weight. The hazard's log-log slope is b * risk / hazard.
    weights = weights * np.clip(b * 0.1 / -np.log(0.9) / 0.75, 0, 1) ** 4
    for limit, probability in zip(
        get_limits(posterior.benchmark_dose()), (0.05, 0.95), strict=True
    ):
        assert_percentile(limit, doses, weights, probability)


@pytest.mark.parametrize("name", ["unequal slopes", "falling", "one partial", "both separated"])
def test_potency(name):
    data = build_two_groups(*PAIRS[name])
    u, second = np.log(data["dose"].to_numpy()), (data["group"] == "B").to_numpy()
    x = np.column_stack([~second, u * ~second, second, u * second])
    (a, b, c, d), weights = integrate_logit(x, data["y"].to_numpy(), 20)
    found = bl.Model(SEPARATE_LINES, data).fit(seed=1).relative_potency("group")
    assert_interval(found, np.exp(np.clip(c / d - a / b, -99, 99)), weights)


@pytest.mark.parametrize("name", CATEGORIES)
def test_crossing_and_odds(name):
    counts, x = np.array(CATEGORIES[name]), np.arange(4.0)
    data = pd.DataFrame({"x": x.repeat(3), "y": list("abc") * 4, "count": counts.ravel()})
    posterior = bl.Model("y | weights(count) ~ x", data, family="multinomial").fit(seed=1)

    def compute_loglik(points):
        eta = np.pad(
            points[:, None, :2] + points[:, None, 2:] * stats.zscore(x)[:, None],
            [(0, 0), (0, 0), (1, 0)],
        )
        return (counts * special.log_softmax(eta, axis=-1)).sum(axis=(1, 2))

    # The odds of any two categories have the prior of a binary logit.
    points, weights = integrate(compute_loglik, 4, np.kron(np.eye(2), [[1, 0.5], [0.5, 1]]))
    slope = points[:, 2] / x.std()
    intercept = points[:, 0] - slope * x.mean()
    log_odds = np.minimum(intercept + 1.2 * slope, 99)
    assert_interval(posterior.odds("b", "a", {"x": 1.2}), np.exp(log_odds), weights)
    crossings = np.where(slope > 0, -intercept / slope, np.where(intercept > 0, -np.inf, np.inf))
    assert_directed_interval(posterior.crossing("b", "a"), slope > 0, crossings, weights)


@pytest.mark.parametrize("name", LITTERS)
def test_variation_between_litters(name):
    events, z = np.array(LITTERS[name]), np.linspace(-6, 6, 121)
    posterior = bl.Model("y | trials(10) ~ (1 | litter)", {"y": events, "litter": range(10)}).fit(
        seed=1
    )
    a, sd = (stats.qmc.Sobol(2, seed=0).random_base2(14) * [20, 1] - [16, 0]).T
    sd, normal = 12 * sd**2, special.softmax(-z * z / 2)
    risk = special.expit(a[:, None] + sd[:, None] * z)
    loglik = sum(np.log(risk**y * (1 - risk) ** (10 - y) @ normal) for y in events)
    log_prior = stats.t(4, scale=3).logpdf(a) + stats.norm(0, 2.5).logpdf(sd)
    weights, mean = special.softmax(loglik + log_prior + np.log(sd) / 2), risk @ normal
    assert_interval(posterior.icc(), sd**2 / (sd**2 + np.pi**2 / 3), weights)
    assert_interval(posterior.vpc(), (risk**2 @ normal - mean**2) / (mean * (1 - mean)), weights)
    assert_interval(posterior.predict().iloc[[0]], mean, weights)


@pytest.mark.parametrize("seed", range(1, 9))
def test_a_harmless_compound_never_ranks_beside_a_lethal_one(seed):
    harmless, lethal = (
        build_model(*ASSAYS[name]).fit(seed=seed).effective_dose().iloc[0]
        for name in ("no events", "all events")
    )
    assert 100 < harmless["lower"] < harmless["estimate"] < harmless["upper"] == np.inf
    assert 0 == lethal["lower"] < lethal["estimate"] < lethal["upper"] < 10
    assert np.isnan([harmless["se"], lethal["se"]]).all()
    assert "the curve falls in" in harmless["note"]


def test_a_screen_and_a_comparison_keep_them_apart_too():
    frames = {name: build_model(*ASSAYS[name]).design.data for name in ("no events", "all events")}
    formula, data = "y | trials(n) ~ log(dose)", pd.concat(frames, names=["assay"]).reset_index(0)
    table = bl.fit_many(formula, data, "assay", engine="posterior").query("quantity == 'ED50'")
    assert table["estimate"].iloc[0] > 100 > 10 > table["estimate"].iloc[1]
    ranking = bl.compare_links(formula, frames["no events"], ["logit", "probit"], seed=1)
    assert ranking.effective_dose()["lower"].item() > 100


@pytest.mark.parametrize("seed", range(8))
def test_two_seeds_agree_and_limits_are_monotone(seed):
    model = build_model(*simulate_assay(seed))
    first, second = model.fit(seed=1), model.fit(seed=2)
    found = first.effective_dose()
    # The other seed's limits at levels about 4 Monte Carlo errors to either side enclose these.
    inner, outer = (get_limits(second.effective_dose(level=level)) for level in (0.9, 0.985))
    lower, upper = get_limits(found)
    assert (
        outer[0] <= lower <= inner[0] <= found["estimate"].item() <= inner[1] <= upper <= outer[1]
    )
    spreads = found["se"].item(), second.effective_dose()["se"].item()
    assert np.isnan(spreads).all() or spreads[0] == pytest.approx(spreads[1], rel=0.3)
    by_p = get_limits(first.effective_dose([0.1, 0.5, 0.9]))
    bounded = by_p[(by_p[:, 0] > 0) & (by_p[:, 1] < np.inf)]
    steps = np.diff(bounded, axis=0) * np.sign(first.summary()["estimate"].iloc[1])
    assert (steps >= 0).all()


def test_the_spread_of_a_heavy_tailed_dose_is_robust():
    model = build_model([1, 2, 4, 8], [2, 4, 5, 9], 20)
    for seed in range(3):
        posterior = model.fit(seed=seed)
        a, b = posterior.values.reshape(-1, 2).T
        lower, upper = np.exp(np.quantile((-a / b)[b > 0], special.ndtr([-1, 1])))
        assert posterior.effective_dose()["se"].item() == pytest.approx(
            (upper - lower) / 2, rel=0.01
        )


@pytest.mark.parametrize("controls", [True, False])
def test_a_stray_animal_does_not_reverse_a_dose(controls):
    first = int(not controls)
    for seed in range(6):
        harmless, lethal = (
            build_model(CONTROLLED[first:], events[first:], 50).fit(seed=seed).effective_dose()
            for events in ([0, 3, 1, 0], [0, 50, 50, 48])
        )
        assert harmless["upper"].item() == np.inf
        assert lethal["lower"].item() == 0
        assert not harmless["estimate"].item() < 100
        assert not lethal["estimate"].item() > 10
