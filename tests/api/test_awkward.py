"""Small, separated and otherwise awkward assays, drawn at random."""

import numpy as np
import pandas as pd
import pytest
from scipy import special
from support import mark_slow

import bayes_links as bl
from bayes_links.bayes.log_posterior import compute_log_posterior

LINKS = bl.link_names(compared=True)


def awkward(seed):
    rng = np.random.default_rng(seed)
    doses = np.geomspace(1, rng.choice([8, 100, 1e8]), rng.integers(3, 7))
    x = (np.log(doses) - np.log(doses).mean()) / np.log(doses).std()
    natural, size = rng.choice([0, 0, 0.1, 0.5]), rng.choice([5, 5, 20, 200])
    risk = natural + (1 - natural) * special.expit(
        rng.choice([0, 0, -3, 3]) + rng.choice([0, 1, 3, 12]) * x
    )
    data = pd.DataFrame({"dose": [0, *doses], "y": rng.binomial(size, [natural, *risk]), "n": size})
    term = rng.choice(["log(dose)", "log(dose)", "log(dose)", "boxcox(dose)", "dose"])
    return bl.Model(
        f"y | trials(n) ~ {term}", data, link=LINKS[seed % 15], background=bool(natural)
    )


@pytest.mark.parametrize("seed", mark_slow(range(120), *range(15, 120)))
def test_the_mle_gives_a_result_or_one_of_our_errors(seed):
    try:
        mle = awkward(seed).mle()
    except bl.DataError as error:
        assert "cannot determine" in str(error) or "falls as" in str(error)
        return
    assert mle.deviance > -1e-6
    assert mle.se.drop(list(mle.irregular)).notna().all()
    found = mle.effective_dose(0.5, method="fieller").iloc[0]
    assert found["note"] or found["lower"] < found["estimate"] < found["upper"]


@pytest.mark.parametrize("seed", mark_slow(range(120), *range(5, 120)))
def test_the_batch_route_agrees_with_long_random_walks(seed):
    """Thousands of Metropolis walkers, started at the draws, drift away if those are wrong."""
    try:
        posterior = awkward(seed).fit(seed=1, sampler="batch")
    except bl.DataError as error:
        assert "falls as" in str(error)
        return
    except bl.ConvergenceError:
        # The default route would now try NUTS. Only a straight line over 8 orders needs that.
        model = awkward(seed)
        assert model.formula.endswith("~ dose") and model.design.data["dose"].max() == 1e8
        return
    assert np.isfinite(posterior.loo().elpd)
    rng, priors = np.random.default_rng(0), posterior.estimator.draws.priors
    start = posterior.estimator.draws.points.reshape(4000, -1)[::2]
    walkers, density = start.copy(), compute_log_posterior(priors, start)
    for _ in range(120):
        jumps = (start[rng.permutation(2000)] - start) * rng.choice([0.1, 0.4, 1.0], (2000, 1))
        trial = walkers + jumps[rng.permutation(2000)] * rng.choice([-1, 1], (2000, 1))
        found = compute_log_posterior(priors, trial)
        accepted = found - density > -rng.standard_exponential(2000)
        walkers[accepted], density[accepted] = trial[accepted], found[accepted]
    for level in (0.025, 0.5, 0.975):
        share = (walkers < np.quantile(start, level, axis=0)).mean(axis=0)
        assert np.all(abs(share - level) < 4.5 * np.sqrt(level * (1 - level) * 2 / 1500))
