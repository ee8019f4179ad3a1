"""Combinations of model parts. `validation/study_composition.py` analyses many more."""

from itertools import product

import pytest
from composition import (
    EXTENSIONS,
    KINDS,
    Parts,
    assert_refused,
    build_model,
    check_analyses,
    find_refusal,
)

pytestmark = pytest.mark.filterwarnings("ignore:The control litters")

FAST_PARTS = [
    Parts("binomial", "logit", "boxcox(dose)"),
    Parts("binomial", "logit", "dose", "offset"),
    Parts("beta-binomial", "logit", "log(dose)", "background"),
    Parts("quasi-binomial", "logit", "dose", "offset"),
    Parts("ordinal", "cloglog", "log(dose)"),
    Parts("ordinal", "logit", "log(dose)", "background"),
    Parts("multinomial"),
    Parts("normal", curve="hill"),
]
SLOW_GROUP_ANALYSES = ("benchmark_dose", "relative_potency", "plot")
SLOW_ANALYSES = {
    Parts("binomial", "probit", "log(dose)", "maximum"): ("plot",),
    Parts("binomial", "logit", "log(dose)", "background_by"): ("plot",),
    Parts("binomial, litter"): SLOW_GROUP_ANALYSES,
    Parts("beta-binomial, cage"): (*SLOW_GROUP_ANALYSES, "influence", "litter_effects"),
}
"""The default run checks the other analyses of these models."""
SLOW_PARTS = [
    *SLOW_ANALYSES,
    Parts("quasi-binomial", "guerrero_johnson", "dose", "background"),
    Parts("binomial", "prentice_m1"),
    Parts("binomial, litter", "logit", "log(dose)", "background"),
    Parts("binomial, litter", "cloglog", "dose", "offset"),
    Parts("beta-binomial", "logit", "dose", "maximum"),
    Parts("quasi-binomial", "logit", "boxcox(dose)"),
    Parts("ordinal", "logit", "dose", "offset"),
    Parts("ordinal, litter"),
    Parts("multinomial", "logit", "boxcox(dose)"),
]


@pytest.mark.parametrize(
    "parts",
    [*FAST_PARTS, *(pytest.param(parts, marks=pytest.mark.slow) for parts in SLOW_PARTS)],
    ids=str,
)
def test_each_analysis_gives_a_valid_result_or_its_listed_refusal(parts):
    assert check_analyses(parts)["summary"] == ["MLE", *["posterior"] * (not parts.is_quasi)]


@pytest.mark.parametrize("parts", SLOW_ANALYSES, ids=str)
def test_the_fast_analyses_of_slow_models(parts):
    engines = check_analyses(parts, skipped=SLOW_ANALYSES[parts])
    assert engines["effective_dose"] == ["MLE", "posterior"]


@pytest.mark.parametrize("kind", KINDS)
def test_each_model_is_built_or_gives_its_listed_refusal(kind):
    for link, term, extension in product(
        ["logit", "guerrero_johnson"], ["dose", "boxcox(dose)"], EXTENSIONS
    ):
        parts = Parts(kind, link, term, extension)
        if refusal := find_refusal("Model", parts):
            assert_refused(refusal, build_model, parts)
            continue
        names = build_model(parts).specification.likelihood.layout.names
        assert any(name.startswith("background") for name in names) == parts.has_background, parts
        assert ("maximum" in names) == (extension == "maximum"), parts
        assert ("lambda_dose" in names) == parts.has_power, parts
        assert ("link_lambda" in names) == parts.has_shape, parts
        assert (f"sd_{parts.group}" in names) == bool(parts.group), parts
