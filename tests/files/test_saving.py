"""Saved fits come back whole, and a file can neither run code nor be half written."""

import json
import subprocess
import sys
from dataclasses import replace

import arviz as az
import h5py
import numpy as np
import pandas as pd
import pymc as pm
import pytest
import xarray as xr
from pandas.testing import assert_frame_equal
from support import BEETLES, ROOT, assay, miners, teratology, with_controls

import bayes_links as bl
from bayes_links import links


def awkward_table():
    """Labels of types that JSON lacks, names that netCDF rejects, and a row to drop."""
    cars = bl.datasets.load("cars").rename(columns={"income": "pay/yr"})
    cars["band"] = pd.cut(cars["pay/yr"], [0, 25, 45, 200])
    cars["day"] = pd.Timestamp("2026-01-01") + pd.to_timedelta(cars["bought"], "D")
    cars["noise"] = np.sin(cars.index)
    cars.loc[3, "noise"] = np.nan
    return cars.set_axis([f"家 {i}" for i in cars.index])


PRIORS = {
    "log2(dose)": pm.Truncated.dist(pm.StudentT.dist(3, sigma=2), lower=0),
    "sex[T.male]": pm.Mixture.dist([0.3, 0.7], [pm.Normal.dist(0, 0.1), pm.Laplace.dist(0, 2)]),
    "Intercept": pm.Normal.dist(-2, tau=0.1),
    "link_lambda": pm.HalfStudentT.dist(3, 1),
}
WEEKS = bl.datasets.load("interval_airquality")
MODELS = {
    "link": lambda: assay("beetles", bl.get_link("stukel", alpha2=0).with_range(alpha1=(-1, 2))),
    "priors": lambda: assay("moths", "aranda_ordaz_asymmetric", priors=PRIORS),
    "background": lambda: bl.Model(
        "dead | trials(n) ~ boxcox(dose)", with_controls(), background=True
    ),
    "litters": lambda: bl.Model(
        "affected | trials(n) ~ dose + (1 | litter)", teratology(litters=16)
    ),
    "beta": lambda: bl.Model(
        "affected | trials(n) ~ dose", teratology(), family="beta_binomial", rho_by="dose"
    ),
    "partial": lambda: miners(nonparallel="years"),
    "dates": lambda: bl.Model(
        "day ~ `pay/yr` + noise", awkward_table(), event=pd.Timestamp("2026-01-02"), missing="drop"
    ),
    "bands": lambda: bl.Model("band ~ bought", awkward_table(), family="ordinal"),
    "pair": lambda: bl.BivariateModel(
        ("temp_lower ~ wind_lower", "temp_upper ~ 1"), WEEKS, family="lognormal"
    ),
    "interval": lambda: bl.IntervalModel("interval(temp_lower, temp_upper) ~ wind_lower", WEEKS),
}


@pytest.mark.filterwarnings("ignore:Dropped")
@pytest.mark.parametrize("name", MODELS)
def test_every_kind_of_fit_comes_back(name, tmp_path):
    model, path = MODELS[name](), tmp_path / "fit.nc"
    for fit in (model.mle(), model.fit(seed=3)):
        fit.save(path)
        loaded = bl.load(path)
        assert repr(loaded.model) == repr(model)
        assert_frame_equal(loaded.model.design.data, model.design.data)
        assert_frame_equal(loaded.predict(), fit.predict(), check_exact=True)
    assert loaded.loo().elpd == fit.loo().elpd
    assert np.array_equal(loaded.model.fit(seed=3).values, fit.values)
    names = model.specification.likelihood.layout.names
    assert list(az.summary(az.from_netcdf(path)).index)[: len(names)] == names


def test_a_new_process_predicts_compares_and_refits_identically(tmp_path):
    fits = {link: assay("beetles", link).fit(seed=1) for link in ("logit", "cauchit")}
    for link, fit in fits.items():
        fit.save(tmp_path / link)
    question = (
        "[bl.compare(fits).table.to_dict(), fits['logit'].effective_dose(0.1).to_dict(), "
        "fits['cauchit'].model.fit(seed=2).summary().to_dict()]"
    )
    code = f"import bayes_links as bl; fits = {{n: bl.load(n) for n in {list(fits)}}}"
    code += f"; print({question})"
    printed = subprocess.check_output([sys.executable, "-c", code], cwd=tmp_path, text=True)
    assert printed.strip() == str(eval(question))


@pytest.mark.parametrize(
    "path", sorted(ROOT.glob("tests/stored/format1_*.nc")), ids=lambda path: path.stem
)
def test_files_of_every_format_still_open(path):
    fit, stored = bl.load(path), xr.load_datatree(path)
    if isinstance(fit, bl.MLE):
        assert np.allclose(fit.params, stored["maximum_likelihood"]["estimate"], rtol=1e-6)
    else:
        expected = stored["posterior"].to_dataset()
        xr.testing.assert_allclose(fit.idata["posterior"].dataset[list(expected)], expected)
        xr.testing.assert_allclose(
            fit.idata["log_likelihood"].dataset, stored["log_likelihood"].dataset
        )


@pytest.fixture
def saved(tmp_path):
    assay("beetles").fit(seed=1).save(tmp_path / "fit.nc")
    return tmp_path / "fit.nc"


def test_damaged_newer_and_foreign_files(saved):
    whole = saved.read_bytes()
    with h5py.File(saved, "r+") as file:
        file["bayes_links"].attrs["format_version"] = 99
    with pytest.raises(bl.DataError, match="format 99.*upgrade"):
        bl.load(saved)
    middle = len(whole) // 2
    for content in (
        whole[:middle],
        b"",
        b"dose,dead\n",
        whole[:middle] + bytes(64) + whole[middle + 64 :],
    ):
        saved.write_bytes(content)
        with pytest.raises(bl.DataError, match="cut short, damaged"):
            bl.load(saved)
    xr.Dataset({"x": 1}).to_netcdf(saved, engine="h5netcdf")
    with pytest.raises(bl.DataError, match="not written by save"):
        bl.load(saved)


@pytest.mark.parametrize(
    "term",
    [
        "I(logdose + open('ran', 'w').write('x'))",
        "I(logdose.__class__)",
        "{__import__('os').mkdir('ran')}",
        """C(logdose, levels=['"+str(open(chr(114)+chr(97)+chr(110),chr(119))))#'])""",
        "I(logdose == '`' + str(open('ran', 'w')) + '`')",
        "I(logdose + 9**9**9)",
    ],
)
def test_a_formula_in_a_file_cannot_run_code(saved, term, monkeypatch):
    monkeypatch.chdir(saved.parent)
    with h5py.File(saved, "r+") as file:
        stored = json.loads(file["bayes_links"].attrs["specification"])
        stored["model"]["options"]["formula"] = f"{BEETLES} + {term}"
        file["bayes_links"].attrs["specification"] = json.dumps(stored)
    with pytest.raises(bl.FormulaError):
        bl.load(saved)
    assert list(saved.parent.iterdir()) == [saved]


INDEXES = {
    "categorical": pd.CategoricalIndex(list("hgfedcba"), name="label"),
    "nullable": pd.Index(range(1, 9), dtype="Int64"),
    "arrow": pd.Index(range(1, 9), dtype="int64[pyarrow]"),
    "period": pd.period_range("2026", periods=8, freq="M"),
    "time_zone": pd.date_range("2026", periods=8, tz="Europe/Paris"),
    "date": pd.Index(pd.date_range("2026", periods=8).date),
    "interval": pd.interval_range(0, 8),
    "bins": pd.CategoricalIndex(pd.cut(range(8), 8)),
    "bins_by_label": pd.MultiIndex.from_arrays(
        [pd.cut(range(8), 4), list("abababab")], names=["logdose", None]
    ),
}


@pytest.mark.parametrize("name", INDEXES)
def test_any_row_index_is_saved(name, tmp_path):
    fit = bl.Model(BEETLES, bl.datasets.load("beetles").set_axis(INDEXES[name])).fit(seed=1)
    fit.save(tmp_path / "fit.nc")
    loaded = bl.load(tmp_path / "fit.nc")
    pd.testing.assert_index_equal(loaded.model.design.data.index, INDEXES[name], check_freq=False)
    assert loaded.loo().elpd == fit.loo().elpd


def test_litters_labelled_by_date_are_saved(tmp_path):
    days = pd.date_range("2026", periods=16, tz="UTC")
    data = teratology(litters=16).assign(litter=days)
    bl.Model("affected | trials(n) ~ dose + (1 | litter)", data).fit(seed=1).save(tmp_path / "fit")
    assert list(bl.load(tmp_path / "fit").model.design.data["litter"]) == list(days)


def test_a_link_of_ones_own_must_be_supplied(tmp_path):
    own = replace(bl.get_link("probit"), name="mine")
    fit = assay("beetles", own).fit(seed=1)
    fit.save(tmp_path / "fit.nc")
    with pytest.raises(bl.DataError, match="link=..."):
        bl.load(tmp_path / "fit.nc")
    with pytest.raises(bl.DataError, match="do not give back"):
        bl.load(tmp_path / "fit.nc", link=bl.get_link("logit"))
    assert_frame_equal(bl.load(tmp_path / "fit.nc", link=own).summary(), fit.summary())


def test_the_corner_tolerance_applies_only_to_files_of_older_releases(tmp_path):
    formula, data = (
        "affected | trials(n) ~ group + (1 | litter)",
        bl.datasets.load("pollen_litters"),
    )
    posterior = bl.Model(formula, data, link="prentice_m1").fit(seed=1)
    posterior.save(path := tmp_path / "fit.nc")
    tree = xr.load_datatree(path)
    tree["bayes_links"]["check"].values[0] += 0.1
    tree.to_netcdf(path)
    with pytest.raises(bl.DataError, match="do not give back"):
        bl.load(path)
    tree["bayes_links"].attrs["written_by"] = "0.10.0"
    tree.to_netcdf(path)
    assert_frame_equal(bl.load(path).summary(), posterior.summary())


def test_an_mle_that_was_saved_at_a_lower_maximum_loads_at_the_highest(tmp_path):
    """The file holds study 65 of `few_groups.csv`, as commit 0a1e7a2 fitted it."""
    path = ROOT / "tests" / "stored" / "lower_maximum.nc"
    studies = pd.read_csv(ROOT / "tests" / "reference" / "few_groups.csv", index_col="study")
    with pytest.warns(UserWarning, match="lower maximum, with a log-likelihood of -57.70"):
        assert bl.load(path).loglik == pytest.approx(studies.loc[65, "loglik"].max(), abs=2e-3)
    with pytest.warns(UserWarning, match="lower maximum"):
        bl.load(path, link=bl.get_link("logit"))
    tree = xr.load_datatree(path)
    tree["bayes_links"].attrs["written_by"] = "0.11.2"
    tree.to_netcdf(tmp_path / "fit.nc")
    with pytest.raises(bl.DataError, match="do not give back"):
        bl.load(tmp_path / "fit.nc")


def test_an_old_mle_is_refused_under_another_link_that_fits_better(tmp_path, monkeypatch):
    def build_link(name):
        return replace(bl.get_link(name), name="mine")

    data = bl.datasets.load("moths")
    model = bl.Model("dead | trials(n) ~ log(dose) + (1 | sex)", data, link=build_link("cauchit"))
    (mle := model.mle()).save(path := tmp_path / "fit.nc")
    assert model.with_link(build_link("probit")).mle().loglik > mle.loglik + 0.1
    tree = xr.load_datatree(path)
    tree["bayes_links"].attrs["written_by"] = "0.11.1"
    tree.to_netcdf(path)
    with pytest.raises(bl.DataError, match="do not give back"):
        bl.load(path, link=build_link("probit"))
    monkeypatch.setitem(links._REGISTRY, "mine", build_link("probit"))
    with pytest.raises(bl.DataError, match="do not give back"):
        bl.load(path)
