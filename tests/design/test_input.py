from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose
from support import MOTHS, assay, one_row_each, with_controls

import bayes_links as bl

DATA = bl.datasets.load("moths")


def changed(column, row, value):
    data = DATA.astype({column: object})
    data.loc[row, column] = value
    return data


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (changed("dose", 3, np.nan), r"'dose' is missing or infinite in row 3.*missing=\"drop\""),
        (changed("dose", 3, np.inf), "'dose' is missing or infinite in row 3"),
        (changed("sex", 2, " "), "'sex' is missing or infinite in row 2"),
        (changed("dead", 4, 2.5), "'dead' has a fraction in row 4"),
        (changed("n", 4, -1), "'n' has a negative count in row 4"),
        (changed("dead", 5, 21), "more events than there are trials.*row 5.*swapped"),
        (changed("dose", 1, "2 ug"), "'dose' must hold numbers.*row 1.*'2 ug'"),
        (changed("dose", 1, -2), r"'dose' makes log2\(dose\) undefined.*row 1"),
        (changed("sex", 1, "Male"), "differ from another only in case.*row 1"),
        (DATA.astype({"dead": str}), "'dead' holds numbers stored as text"),
        (DATA.assign(dead=DATA["dead"] / 20), "not their proportion"),
        (DATA.assign(dose=4), "same value for everyone"),
        (DATA.assign(dose=0), "no dose above 0"),
        (DATA.assign(dead=0, n=0), "nothing to fit"),
        (DATA[:0], "no complete rows"),
        (pd.concat([DATA, DATA["dose"]], axis=1), "Several columns match 'dose'"),
        (DATA.to_numpy(), "pandas or polars"),
    ],
)
def test_bad_data(data, message):
    with pytest.raises(bl.DataError, match=message):
        bl.Model(MOTHS, data)


@pytest.mark.parametrize(
    ("formula", "error", "message"),
    [
        ("dead/n ~ dose", bl.FormulaError, r"`dead \| trials\(n\) ~ "),
        ("dead + n ~ dose", bl.FormulaError, r"`dead \| trials\(n\) ~ "),
        ("cbind(dead, n - dead) ~ dose", bl.FormulaError, r"trials\(n\)"),
        ("dead | total(n) ~ dose", bl.FormulaError, r"trials\(n\)"),
        ("dead | trials(n - dead) ~ dose", bl.FormulaError, r"'trials\(n - dead\)'.*sum of"),
        ("dead | trials(n)", bl.FormulaError, "one `~`"),
        ("dead | trials(n) ~", bl.FormulaError, "no terms"),
        ("dead | trials(n) ~ dose +", bl.FormulaError, "Cannot read"),
        ("dead | trials(n) ~ log(dose", bl.FormulaError, "Cannot read"),
        ("dead | trials(n) ~ dos", bl.FormulaError, "Did you mean 'dose'"),
        ("dead | trials(n) ~ ln(dose)", bl.FormulaError, "cannot call ln"),
        ("dead | trials(n) ~ I(dose - dose.mean())", bl.FormulaError, r"center\(\)"),
        ("dead | trials(n) ~ I(dose.values)", bl.FormulaError, "cannot contain"),
        ("dead | trials(n) ~ I(dose^2)", bl.FormulaError, r"power as \*\*"),
        ("dead | trials(n) ~ .", bl.FormulaError, "List the covariates"),
        ("dead | trials(n) ~ dose + dead", bl.FormulaError, "is the response"),
        ("dead ~ dose", bl.DataError, r"neither 0 nor 1.*trials\(n\)"),
        ("share ~ dose", bl.DataError, "proportion without trials"),
        ("sex ~ dose", bl.DataError, "event='male'"),
        ("dead | trials(n) ~ text", bl.DataError, r"stored as text.*C\(text\)"),
        ("dead | trials(n) ~ commas", bl.DataError, "must hold numbers"),
        ("dead | trials(n) ~ day", bl.DataError, "must hold numbers"),
        ("dead | trials(n) ~ dose + I(2 * dose)", bl.DataError, "collinear with dose"),
    ],
)
def test_bad_formulas(formula, error, message):
    text = DATA["dose"].astype(str)
    data = DATA.assign(share=DATA["dead"] / 20, text=text, commas=text + ",5")
    with pytest.raises(error, match=message):
        bl.Model(formula, data.assign(day=pd.date_range("2020", periods=12)))


def test_missing_rows_are_dropped_only_on_request_and_reported():
    with pytest.warns(UserWarning, match="Dropped 1 rows.*: 3"):
        model = bl.Model(MOTHS, changed("dose", 3, None), missing="drop")
    assert "Dropped 1 rows" in repr(model.mle())
    assert_allclose(model.mle().params, bl.Model(MOTHS, DATA.drop(3)).mle().params)


@pytest.mark.parametrize(
    "data",
    [
        pl.from_pandas(DATA),
        pl.from_pandas(DATA).with_columns(pl.col("dose", "dead").cast(pl.Decimal(10, 2))),
        pl.from_pandas(DATA).with_columns(
            pl.col("n").cast(pl.Int128), unused=pl.lit(2**100, pl.Int128)
        ),
        DATA.assign(dose=DATA["dose"].map(Decimal).astype(pd.ArrowDtype(pa.decimal128(10, 2)))),
        DATA.convert_dtypes(),
        DATA.astype(object),
        DATA.rename(columns={"dose": " Dose ", "dead": "DEAD"}),
        DATA.set_axis([7] * 12),
        DATA.set_index(["sex", "dose"], drop=False),
        DATA.assign(sex=pd.Categorical(DATA["sex"], ["female", "unused", "male"]), spare=np.nan),
        pd.concat([DATA, DATA[:1].assign(dead=0, n=0)]),
    ],
)
def test_other_forms_of_the_same_table(data):
    model = bl.Model(MOTHS, data)
    assert_allclose(model.mle().params, assay("moths").mle().params)
    assert_allclose(model.mle().effective_dose(0.5)["estimate"], [9.60368, 4.68894], rtol=1e-5)
    assert model.fit(seed=1).loo().elpd == pytest.approx(-21.06, abs=0.15)
    assert len(model.fit(seed=1).predict()) == len(data)


def test_other_forms_of_the_response():
    binary = one_row_each(DATA)
    labelled = binary.assign(dead=binary["dead"].map({1: "yes", 0: "no"}))
    for model in (
        bl.Model("dead ~ log2(dose) + sex", labelled, event="yes"),
        bl.Model("dead ~ log2(dose) + sex", binary.astype({"dead": bool})),
        bl.Model(
            "`no. dead` | trials(20) ~ np.log2(`dose (\N{MICRO SIGN}g)`) + sex",
            DATA.rename(columns={"dead": "no. dead", "dose": "dose (\N{MICRO SIGN}g)"}),
        ),
    ):
        assert_allclose(model.mle().params, assay("moths").mle().params)
    assert "dead = 'yes'" in repr(bl.Model("dead ~ sex", labelled, event="yes"))


def test_the_rules_for_controls():
    formula, data = "dead | trials(n) ~ log(dose)", with_controls()
    with pytest.raises(bl.DataError, match=r"responding controls.*row 0.*background=True"):
        bl.Model(formula, data)
    falling = data.assign(dead=50 - data["dead"])
    with pytest.raises(bl.DataError, match="falls as 'dose' rises"):
        bl.Model(formula, falling, background=True)
    with pytest.raises(bl.DataError, match="falls as 'dose' rises"):
        bl.Model(formula, falling[1:]).mle().predict({"dose": 0})
    assert bl.Model("dead | trials(n) ~ dose", falling).mle().params["dose"] < 0
    with pytest.raises(bl.DataError, match="proportion from 0"):
        bl.Model(formula, data, background=12)


def test_too_few_doses_stop_the_mle_but_not_the_posterior():
    model = bl.Model("dead | trials(n) ~ log(dose)", DATA[:3], link="stukel")
    with pytest.raises(bl.DataError, match="3 distinct doses.*4 parameters"):
        model.mle()
    assert len(model.fit(seed=1).summary()) == 4


def test_bad_new_data():
    mle = assay("moths").mle()
    with pytest.raises(bl.DataError, match=r"'sex' has a level.*row 1.*female, male"):
        mle.predict({"sex": ["male", "other"], "dose": [1, 2]})
    with pytest.raises(bl.DataError, match="no column 'sex'"):
        mle.predict({"dose": [1]})
    assert list(mle.predict({"sex": "male", "dose": [0.5, 2, 40]})["extrapolated"]) == [1, 0, 1]


def test_a_design_too_wide_is_refused():
    data = pd.DataFrame({"y": [0, 1] * 5000, "animal": [f"a{i}" for i in range(10_000)]})
    with pytest.raises(bl.DataError, match="over 500 columns.*animal"):
        bl.Model("y ~ animal", data)


def test_a_model_is_immutable_and_keeps_its_own_data():
    data = DATA.copy()
    model = bl.Model(MOTHS, data)
    data.loc[:, "dead"] = 0
    assert model.mle().deviance == pytest.approx(6.757064)
    with pytest.raises(AttributeError):
        model.link = "probit"


def test_labels_stay_text_in_html():
    data = DATA.assign(sex=DATA["sex"].replace("male", "x<script>"))
    html = bl.Model(MOTHS, data).fit(seed=1)._repr_html_()
    assert "<script>" not in html
    assert "x&lt;script&gt;" in html


@pytest.mark.parametrize(
    "response",
    ["dead | trials(dead + `still + alive`)", "dead | weights(one) + trials(alive+dead)"],
)
def test_trials_can_be_a_sum_of_columns(response):
    alive = DATA["n"] - DATA["dead"]
    data = DATA.assign(alive=alive, one=1, **{"still + alive": alive})
    assert bl.Model(f"{response} ~ log2(dose) + sex", data).mle().deviance == pytest.approx(
        6.757064
    )


def test_each_column_of_a_sum_of_trials_is_validated():
    with pytest.raises(bl.DataError, match="'alive' has a negative count in row 5"):
        bl.Model("dead | trials(dead + alive) ~ dose", DATA.assign(alive=19 - DATA["dead"]))


@pytest.mark.parametrize("arrow", [False, True])
def test_a_model_does_not_share_memory_with_an_array(arrow):
    array, labels = np.array([[1.0, 2, 4], [1, 5, 8], [10, 10, 10]]), np.array([7, 8, 20])
    data = pd.DataFrame(array.T, pd.Index(labels, copy=False), ["dose", "y", "n"], copy=False)
    if arrow:
        data["y"] = pd.arrays.ArrowExtensionArray(pa.array(array[1]))
    model = bl.Model("y | trials(n) ~ dose", data)
    array[:], labels[:] = 0, 0
    assert "30 individuals, 14 events" in repr(model)
    assert model.design.covariates["dose"].to_dict() == {7: 1, 8: 2, 20: 4}


@pytest.mark.parametrize("make_frame", [pd.DataFrame, pl.DataFrame])
def test_a_report_accepts_a_frame_of_covariates(tmp_path, make_frame):
    assay("moths").mle().report(tmp_path / "fit.html", at=make_frame({"sex": ["male"]}))
    page = (tmp_path / "fit.html").read_text()
    assert "4.6889" in page  # The ED50 of the males, and not that of the females.
    assert "9.6037" not in page
