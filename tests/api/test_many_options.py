"""`fit_many` validates options once, refits damaged checkpoints and changes no global state."""

import warnings

import joblib
import numpy as np
import pytest
from pandas.testing import assert_frame_equal
from support import screen

import bayes_links as bl
from bayes_links.api.screening import many

FORMULA = "dead | trials(n) ~ log(dose)"


@pytest.mark.parametrize("link", ["logit", "cauchit"], ids=["batched", "individual"])
@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"missing": "banana"}, bl.FormulaError, "Unknown missing 'banana'"),
        ({"family": "banana"}, bl.FormulaError, "Unknown family 'banana'"),
        ({"levels": []}, bl.FormulaError, "levels= does not apply"),
        ({"background": 12}, bl.DataError, "proportion from 0"),
        ({"dose": "banana"}, bl.DataError, "no column 'banana'"),
        ({"at": {"banana": 1}}, bl.DataError, "no column 'banana'"),
        ({"workers": 0}, bl.DataError, "workers is a number.*got 0"),
        ({"workers": 1.5}, bl.DataError, "workers is a number.*got 1.5"),
    ],
)
def test_invalid_options_raise_on_every_path(link, options, error, message):
    with pytest.raises(error, match=message):
        bl.fit_many(FORMULA, screen(2), "chemical", link=link, **options)


@pytest.mark.parametrize("byte_count", [0, 7, 900])
def test_a_truncated_checkpoint_is_fitted_again(tmp_path, byte_count):
    options = {"by": "chemical", "link": "cauchit", "checkpoint": tmp_path}
    expected = bl.fit_many(FORMULA, screen(2), **options)
    (path,) = tmp_path.iterdir()
    content = path.read_bytes()
    path.write_bytes(content[:byte_count])
    assert_frame_equal(bl.fit_many(FORMULA, screen(2), **options), expected)
    assert path.read_bytes() == content


def test_threads_leave_the_warning_filters_unchanged(monkeypatch, recwarn):
    monkeypatch.setattr(many, "CHUNK_SIZE", 1)
    data = screen(12)
    data.loc[::8, "dead"] = np.nan
    before = list(warnings.filters)
    with joblib.parallel_config("threading"):
        table = bl.fit_many(
            "dead | trials(n) ~ scale(dose)", data, "chemical", missing="drop", workers=4
        )
    assert warnings.filters == before
    assert not recwarn.list
    assert table["note"].str.contains("Dropped 1 rows").all()
