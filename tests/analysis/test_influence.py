import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import special
from support import BEETLES, assay, reference, teratology, with_controls

import bayes_links as bl

R = reference("glm_tests")


def test_classical_measures_and_deletions_match_r():
    mle = assay("moths").mle()
    table = mle.influence(p=0.5, at={"sex": "female"})
    for ours, theirs in (
        ("leverage", "leverage"),
        ("cooks_distance", "cook"),
        ("std_residual", "std_residual"),
    ):
        assert_allclose(table[ours], R[theirs], rtol=1e-5)
    assert_allclose(table.filter(like="deleted"), R["deleted"], atol=1e-6)
    a, b, _ = np.transpose(R["deleted"])
    assert_allclose(table["shift[ED50]"], 2 ** (-a / b) - 9.603685, atol=1e-4)
    data = mle.model.design.data
    x = np.c_[np.ones(12), np.log2(data["dose"]), data["sex"] == "male"]
    scores = x * (data["dead"] - 20 * mle.fitted).to_numpy()[:, None]
    direction = np.linalg.eigh(scores @ mle.cov.to_numpy() @ scores.T)[1][:, -1]
    assert_allclose(table["local_influence"], abs(direction), atol=1e-5)


def test_the_shift_in_the_bmdl_is_that_of_a_refit():
    formula, data = "dead | trials(n) ~ log(dose)", with_controls()
    table = bl.Model(formula, data, background=True).mle().influence(bmr=0.1)
    whole, less = (
        bl.Model(formula, d, background=True).mle().benchmark_dose() for d in (data, data.drop(2))
    )
    assert table.loc[2, "shift[BMDL]"] == pytest.approx(
        less["lower"][0] - whole["lower"][0], abs=1e-4
    )


def test_litters_are_deleted_whole():
    formula, data = "affected | trials(n) ~ dose + (1 | litter)", teratology(litters=24)
    model = bl.Model(formula, data)
    table = model.mle().influence()
    assert table.index.name == "litter"
    assert table["leverage"].sum() == pytest.approx(3, abs=0.01)
    assert_allclose(
        table.filter(like="deleted").loc[5], bl.Model(formula, data.drop(5)).mle().params, atol=1e-3
    )
    assert list(model.fit(seed=1).influence(bmr=0.05).columns[-3:]) == [
        "shift[BMD]",
        "shift[BMDL]",
        "exact",
    ]


def test_large_data_are_screened_and_the_top_cases_refitted():
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"x": rng.lognormal(0, 0.5, 20_000)})
    data["y"] = rng.random(len(data)) < special.expit(3 * np.log(data["x"]))
    data.loc[7] = [40.0, False]
    table = bl.Model("y ~ boxcox(x)", data).mle().influence()
    assert table["exact"].sum() == 12
    assert table["likelihood_displacement"].idxmax() == 7
    for row in (7, table.loc[~table["exact"], "cooks_distance"].idxmax()):
        refitted = bl.Model("y ~ boxcox(x)", data.drop(row)).mle()
        assert np.all(
            abs(table.filter(like="deleted").loc[row].to_numpy() - refitted.params)
            < 0.01 * refitted.se
        )


@pytest.mark.parametrize("link", ["loglog", "aranda_ordaz_symmetric"])
def test_posterior_shifts_are_those_of_refits(link):
    data, posterior = bl.datasets.load("beetles"), assay("beetles", link).fit(seed=1)
    table, draws = posterior.influence(p=0.9), posterior.values.reshape(4000, -1)
    assert table["exact"].any()
    for row in data.index:
        other = bl.Model(BEETLES, data.drop(row), link=link).fit(seed=2)
        shift = (other.values.mean(axis=(0, 1)) - draws.mean(axis=0)) / draws.std(axis=0)
        assert_allclose(table.filter(like="shift").iloc[row, :-1], shift, atol=0.15)
        moved = (
            other.effective_dose(0.9)["estimate"][0] - posterior.effective_dose(0.9)["estimate"][0]
        )
        assert table.loc[row, "shift[ED90]"] == pytest.approx(moved, abs=0.0015)


def test_the_divergence_is_that_of_exact_integration():
    from exact import grid_for

    posterior = assay("beetles").fit(seed=1)
    grid = grid_for(posterior)
    expected = grid.weights[grid.weights > 0] @ grid.log_lik[grid.weights > 0] - grid.loo()
    assert_allclose(posterior.influence()["kl_divergence"], expected, atol=0.08)
    assert posterior.prior_sensitivity()["prior"].max() < 0.05
