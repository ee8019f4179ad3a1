"""Models composed from their parts, and what each analysis must return or raise for them.

An analysis that matches no entry of `REFUSALS` must return a result that passes its check.
"""

import re
from collections.abc import Callable
from dataclasses import dataclass

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from scipy import special, stats
from support import teratology

import bayes_links as bl

KINDS = [
    *(
        "binomial",
        "binomial, litter",
        "beta-binomial",
        "beta-binomial, litter",
        "beta-binomial, cage",
    ),
    *("quasi-binomial", "ordinal", "ordinal, litter", "multinomial", "multinomial, litter"),
]
"""A family, and any key of `GROUP_TERMS`."""
GROUP_TERMS = {
    "litter": "(1 | litter)",
    "cage": "(1 | cage)",
    "slope": "(1 + I(dose / 100) | cage)",
    "nested": "(1 | cage/litter)",
    "crossed": "(1 | litter) + (1 | day)",
}
"""A cage holds two litters."""
EXTENSIONS = {
    None: {},
    "background": {"background": True},
    "background_by": {"background_by": "sex"},
    "maximum": {"maximum": True},
    "offset": {},
}
GROUP_COUNTS = {"litter": 24, "cage": 12}
CATEGORY_COUNT = 3
RISK, BMR = 0.3, 0.1
RISK_TOLERANCES = {"MLE": 1e-5, "posterior": 0.02}
"""For identities between estimates. Posterior medians satisfy them only approximately."""


@dataclass(frozen=True)
class Parts:
    kind: str
    link: str = "logit"
    term: str = "dose"
    extension: str | None = None
    curve: str | None = None

    def __str__(self):
        link = self.curve or self.link * (not self.is_measurement)
        return " / ".join(filter(None, [self.kind, link, self.term, self.extension]))

    @property
    def family(self):
        return self.kind.partition(", ")[0].replace("-", "_")

    @property
    def structure(self):
        """A key of `GROUP_TERMS`, or an empty string."""
        return self.kind.partition(", ")[2]

    @property
    def group(self):
        """The column of the innermost groups."""
        return {"slope": "cage", "nested": "litter", "crossed": "litter"}.get(
            self.structure, self.structure
        )

    @property
    def is_measurement(self):
        return self.family in ("normal", "lognormal", "poisson")

    @property
    def is_categorical(self):
        return self.family in ("ordinal", "multinomial")

    @property
    def is_quasi(self):
        return self.family == "quasi_binomial"

    @property
    def has_background(self):
        return self.extension in ("background", "background_by")

    @property
    def has_power(self):
        return self.term == "boxcox(dose)"

    @property
    def has_shape(self):
        return bool(self.curve or bl.get_link(self.link).free)

    @property
    def is_overparameterised_without_sex(self):
        return self.has_shape and self.has_power and self.has_background and not self.is_categorical

    @property
    def extra_count(self):
        return self.has_shape + self.has_power + self.has_background

    @property
    def has_slow_profile(self):
        """Whether the profile limits of its BMD can take minutes."""
        is_plain = self.kind == "binomial" and self.extra_count < 2
        return (bl.get_link(self.link).bounded and not is_plain) or (
            self.group and self.extra_count > 1
        )

    @property
    def covariates(self):
        """The setting of everything but the dose, at which doses are estimated."""
        return {"sex": "m"} | ({"exposure": 1.25} if self.extension == "offset" else {})

    @property
    def grade_option(self):
        return {"grade": 1} if self.family == "ordinal" else {}


def simulate_fetuses(parts, data):
    """Five measurements in each litter, with every kind of group effect."""
    rng, data = np.random.default_rng(2), data.loc[data.index.repeat(5)].reset_index(drop=True)
    data["day"] = np.arange(len(data)) % 7
    effects = sum(rng.normal(0, 0.06, 24)[data[name]] for name in ("litter", "cage", "day"))
    slopes = rng.normal(-0.4, 0.1, 12)[data["cage"]]
    mean = 40 * np.exp(slopes * data["dose"] / 100 + 0.05 * (data["sex"] == "m") + effects)
    noisy = rng.poisson(mean) if parts.family == "poisson" else mean * rng.lognormal(0, 0.1, 120)
    return data.assign(y=noisy)


def build_model(parts):
    data = teratology(0.7, GROUP_COUNTS["litter"]).assign(
        sex=np.repeat(["f", "m"], 12),
        exposure=np.resize([0.8, 1, 1.25], 24),
        cage=np.arange(24) // 2,
        day=np.arange(24) % 5,
    )
    if parts.structure not in ("", "litter"):
        rng = np.random.default_rng(1)
        risk = special.expit(-2.5 + 0.03 * data["dose"] + rng.normal(0, 1, 12)[data["cage"]])
        data["affected"] = rng.binomial(data["n"], rng.beta(4 * risk, 4 * (1 - risk)))
    response = "affected | trials(n)"
    if parts.is_measurement:
        data, response = simulate_fetuses(parts, data), "y"
    if parts.is_categorical:
        severe = np.random.default_rng(0).binomial(data["affected"], 0.2 + data["dose"] / 200)
        counts = {"0": data["n"] - data["affected"], "1": data["affected"] - severe, "2": severe}
        data = data.assign(**counts).melt(
            ["litter", "dose", "sex", "exposure"], list(counts), var_name="grade"
        )
        data, response = data.astype({"grade": int}), "grade | weights(value)"
    if parts.term == "log(dose)" and not parts.has_background:
        data = data[data["dose"] > 0]
    terms = [parts.term, "sex"]
    terms += ["offset(log(exposure))"] * (parts.extension == "offset")
    terms += [GROUP_TERMS[parts.structure]] if parts.structure else []
    formula, options = f"{response} ~ {' + '.join(terms)}", dict(EXTENSIONS[parts.extension])
    if parts.curve:
        options["curve"] = parts.curve
    elif not parts.is_measurement:
        options["link"] = parts.link
    return bl.Model(formula, data, family=parts.family, **options)


def get_engine(fit):
    return "MLE" if isinstance(fit, bl.MLE) else "posterior"


def select_fast_method(fit):
    """`benchmark_dose` covers the profile, which takes most of the time."""
    return "fieller" if get_engine(fit) == "MLE" else None


def list_irregular(fit):
    """The parameters that have no Wald statistics."""
    return list(fit.irregular) if get_engine(fit) == "MLE" else []


def count_units(fit, parts):
    """The number of rows, or of groups if there are any."""
    data = fit.model.design.data
    return data[parts.group].nunique() if parts.group else len(data)


def predict_risk(fit, parts, dose):
    """Of an event, or of at least grade 1."""
    new, cumulative = {"dose": dose, **parts.covariates}, parts.family == "ordinal"
    method = "delta" if get_engine(fit) == "MLE" else None
    return fit.predict(new, cumulative=cumulative, method=method)["estimate"].iloc[0]


def assert_estimates(table, row_count, bounds=(-np.inf, np.inf)):
    """Each estimate is finite and inside its limits, and those are inside `bounds`."""
    assert len(table) == row_count, table
    assert np.isfinite(table["estimate"]).all(), table
    ordered = table[["lower", "estimate", "upper"]].assign(low=bounds[0], high=bounds[1])
    values = ordered[["low", "lower", "estimate", "upper", "high"]].to_numpy(float)
    assert np.all(values[:, :-1] <= values[:, 1:] + 1e-9), ordered


def assert_test_result(result):
    assert np.isfinite(result.statistic), result
    assert 0 <= result.p_value <= 1, result
    assert result.hypothesis in repr(result)


def assert_test_table(table, labels):
    assert list(table.index) == labels
    assert table["p_value"].between(0, 1).all(), table
    assert (table["df"] >= 1).all(), table


def check_summary(fit, parts):
    table, names = fit.summary(), fit.model.specification.likelihood.layout.names
    assert list(table.index) == names
    assert np.isfinite(table["estimate"]).all(), table
    regular = table.drop(list_irregular(fit))
    assert_estimates(regular, len(regular))


def check_predict(fit, parts):
    table, row_count = fit.predict(), len(fit.model.design.data)
    if parts.is_measurement:
        assert_estimates(table, row_count, (0, np.inf))
        assert table["estimate"].mean() == pytest.approx(fit.model.design.data["y"].mean(), 0.03)
        return
    assert len(table) == row_count * (CATEGORY_COUNT if parts.is_categorical else 1)
    # At a boundary of the link's support the delta method gives no limits for a risk of 0.
    undetermined = (table["interval"] == "not determined") & fit.model.link.bounded
    assert table["estimate"][undetermined].between(0, 1e-5).all(), table
    assert_estimates(table[~undetermined], (~undetermined).sum(), (0, 1))
    if parts.is_categorical:
        totals = table["estimate"].to_numpy().reshape(row_count, -1).sum(axis=1)
        assert totals == pytest.approx(1, abs=2 * RISK_TOLERANCES[get_engine(fit)])


def check_effective_dose(fit, parts):
    table = fit.effective_dose(
        RISK, at=parts.covariates, net=False, method=select_fast_method(fit), **parts.grade_option
    )
    assert_estimates(table, 1)
    risk = predict_risk(fit, parts, table["estimate"].item())
    assert risk == pytest.approx(RISK, abs=RISK_TOLERANCES[get_engine(fit)])


def check_benchmark_dose(fit, parts):
    method = select_fast_method(fit) if parts.has_slow_profile else None
    table = fit.benchmark_dose(BMR, at=parts.covariates, method=method, **parts.grade_option)
    assert_estimates(table, 1, (0, np.inf))
    control, risk = (predict_risk(fit, parts, dose) for dose in (0, table["estimate"].item()))
    extra_risk = 1 - risk / control if parts.is_measurement else (risk - control) / (1 - control)
    if discounted := re.search(r"(\d+)% of the posterior is discounted", table["note"].item()):
        # The median of the remaining draws lies within that central share of all the draws.
        new = {"dose": table["estimate"].item(), **parts.covariates}
        level, cumulative = min(int(discounted[1]), 99) / 100, parts.family == "ordinal"
        limits = fit.predict(new, level=level, cumulative=cumulative)[["lower", "upper"]].iloc[0]
        extra_risk = np.clip(BMR, *((limits - control) / (1 - control)))
    assert extra_risk == pytest.approx(BMR, abs=RISK_TOLERANCES[get_engine(fit)])


def check_relative_potency(fit, parts):
    at = {name: value for name, value in parts.covariates.items() if name != "sex"} or None
    options = {"p": RISK, "at": at, "method": select_fast_method(fit), **parts.grade_option}
    table = fit.relative_potency("sex", **options)
    assert_estimates(table, 1, (0, np.inf))
    assert list(table.index) == ["m"]
    female, male = fit.effective_dose(**options)["estimate"]
    tolerance = 3 * RISK_TOLERANCES[get_engine(fit)]
    assert table["estimate"].item() == pytest.approx(female / male, rel=tolerance)


def check_crossing(fit, parts):
    table = fit.crossing(0, 2, at=parts.covariates, method=select_fast_method(fit))
    assert_estimates(table, 1)
    odds = fit.odds(0, 2, {"dose": table["estimate"].item(), **parts.covariates})
    assert odds["estimate"].item() == pytest.approx(1, abs=RISK_TOLERANCES[get_engine(fit)])


def check_odds(fit, parts):
    table = fit.odds(0, 2, new := {"dose": 50, **parts.covariates})
    assert_estimates(table, 1, (0, np.inf))
    first, _, last = fit.predict(new)["estimate"]
    tolerance = 2 * RISK_TOLERANCES[get_engine(fit)]
    assert table["estimate"].item() == pytest.approx(first / last, rel=tolerance)


def check_loo(fit, parts):
    loo, data = fit.loo(), fit.model.design.data
    is_weighted = parts.is_categorical and not parts.group
    assert loo.n_data_points == (data["value"].sum() if is_weighted else count_units(fit, parts))
    scores = loo.elpd_i.values
    assert np.all(np.isfinite(scores) & (scores <= 0))
    assert loo.elpd == pytest.approx(scores.sum())


def check_influence(fit, parts):
    table = fit.influence()
    assert len(table) == count_units(fit, parts)
    distance = table["cooks_distance" if get_engine(fit) == "MLE" else "kl_divergence"]
    assert np.all(np.isfinite(distance) & (distance >= 0)), table
    assert distance.max() > 0


def check_fit_check(fit, parts):
    assert_test_result(fit.fit_check(replicates=50))


def check_simulate(fit, parts):
    table, data = fit.simulate(3, seed=1), fit.model.design.data
    assert table.shape == (data["value"].sum() if parts.is_categorical else len(data), 3)
    if parts.is_measurement:
        assert table.mean(axis=None) == pytest.approx(data["y"].mean(), rel=0.15)
        return
    outcome_count = CATEGORY_COUNT if parts.is_categorical else data["n"].max() + 1
    assert table.isin(range(outcome_count)).all(axis=None)
    assert table.nunique().min() > 1


def check_cost(fit, parts):
    cost = fit.cost()
    assert len(cost.known) == parts.has_power + len(fit.model.link.free)
    assert len(cost.coefficients) == 3 - bool(parts.curve)
    # These fits have no finite large-sample variances.
    if {"Intercept", *cost.known} & set(list_irregular(fit)) and not np.isfinite(cost.mean):
        assert not cost.mean < 1 - 1e-6
        return
    assert np.all(np.isfinite(cost.coefficients) & (cost.coefficients > 0)), cost
    assert 1 - 1e-6 <= cost.mean < np.inf


def check_test_power(fit, parts):
    assert_test_result(fit.test_power())


def check_vpc(fit, parts):
    assert_estimates(fit.vpc({"dose": 50, **parts.covariates}), 1, (0, 1))


def check_icc(fit, parts):
    at = {"dose": 50, **parts.covariates} if parts.structure == "slope" else None
    try:
        assert_estimates(fit.icc(at), 1, (0, 1))
    except bl.FormulaError as error:  # One tail of this link is heavy, by its fitted shape.
        if parts.link != "guerrero_johnson" or "no finite variance" not in str(error):
            raise


def check_litter_effects(fit, parts):
    term_count = 1 + (parts.structure == "slope")
    table, row_count = fit.litter_effects(), term_count * count_units(fit, parts)
    if any(name.startswith("sd_") for name in list_irregular(fit)) and not table["estimate"].any():
        assert (table["interval"] == "not determined").sum() == row_count
    else:
        assert_estimates(table, row_count)
    assert table.index.name.endswith(parts.group)


def check_plot(fit, parts):
    try:
        axes = fit.plot(at=parts.covariates)
        assert "dose" in axes.get_xlabel()
        assert axes.get_ylabel()
        assert any(np.isfinite(line.get_xydata()).all(axis=1).sum() > 20 for line in axes.lines)
    finally:
        plt.close("all")


def check_anova(fit, parts):
    assert_test_table(fit.anova(), [parts.term, "sex"][bool(parts.curve) :])


def check_compare_groups(fit, parts):
    table = fit.compare_groups("sex")
    assert_test_table(table, ["equal", "parallel", "equal if parallel"])
    total, *components = table["statistic"]
    assert total == pytest.approx(sum(components), abs=1e-9)


def check_link_test(fit, parts):
    assert_test_result(fit.link_test())


def check_lack_of_fit(fit, parts):
    assert_test_result(fit.lack_of_fit())


def check_residuals(fit, parts):
    residuals, data = fit.residuals(), fit.model.design.data
    pd.testing.assert_index_equal(residuals.index, data.index)
    assert np.isfinite(residuals).all()
    observed = data["y"] if parts.is_measurement else data["affected"] / data["n"]
    if parts.family == "lognormal":  # Its residuals are from the median.
        assert np.corrcoef(residuals, observed / fit.fitted)[0, 1] > 0.95
    else:
        assert np.array_equal(np.sign(residuals), np.sign(observed - fit.fitted))


def check_odds_ratios(fit, parts):
    table = fit.odds_ratios(method="wald" if isinstance(fit, bl.MLE) else None)
    assert len(table) == (4 if parts.family == "multinomial" else 2)
    expected = fit.params if isinstance(fit, bl.MLE) else fit.summary()["estimate"]
    assert np.log(table["estimate"]).to_numpy() == pytest.approx(expected[table.index], abs=1e-6)
    regular = table.drop(list_irregular(fit), errors="ignore")
    assert_estimates(regular, len(regular), (0, np.inf))


def check_variance_test(fit, parts):
    assert_test_result(fit.variance_test())


def check_davies_test(fit, parts):
    assert_test_result(result := fit.davies_test())
    assert result.p_value >= stats.chi2.sf(result.statistic, result.df) * (1 - 1e-9)


def check_test_proportional_odds(fit, parts):
    assert_test_result(result := fit.test_proportional_odds())
    assert result.df == 2


ANALYSES = {
    "summary": check_summary,
    "predict": check_predict,
    "effective_dose": check_effective_dose,
    "benchmark_dose": check_benchmark_dose,
    "relative_potency": check_relative_potency,
    "crossing": check_crossing,
    "odds": check_odds,
    "loo": check_loo,
    "influence": check_influence,
    "fit_check": check_fit_check,
    "simulate": check_simulate,
    "cost": check_cost,
    "test_power": check_test_power,
    "vpc": check_vpc,
    "icc": check_icc,
    "litter_effects": check_litter_effects,
    "plot": check_plot,
    "anova": check_anova,
    "compare_groups": check_compare_groups,
    "link_test": check_link_test,
    "lack_of_fit": check_lack_of_fit,
    "residuals": check_residuals,
    "odds_ratios": check_odds_ratios,
    "variance_test": check_variance_test,
    "davies_test": check_davies_test,
    "test_proportional_odds": check_test_proportional_odds,
}


@dataclass(frozen=True)
class Refusal:
    operations: tuple[str, ...]
    applies: Callable
    """Takes the parts and the fit, which is None for `Model` and `fit`."""
    pattern: str
    error: type[Exception] = bl.FormulaError


MLE_ANALYSES = (
    *("anova", "compare_groups", "link_test", "lack_of_fit", "residuals"),
    *("variance_test", "davies_test", "test_proportional_odds"),
)
REFUSALS = [
    Refusal(
        ("Model",),
        lambda parts, _: parts.family == "multinomial" and parts.has_background,
        "background= does not apply to the multinomial family",
    ),
    Refusal(
        ("Model",),
        lambda parts, _: parts.is_categorical and parts.extension == "maximum",
        "maximum= does not apply to the (ordinal|multinomial) family",
    ),
    Refusal(
        ("Model",),
        lambda parts, _: (
            parts.family == "multinomial" and (parts.link != "logit" or parts.extension == "offset")
        ),
        "has the logit link and no offset",
    ),
    Refusal(
        ("Model",),
        lambda parts, _: parts.kind == "beta-binomial, litter",
        "a group term only if groups hold several rows",
    ),
    Refusal(("fit",), lambda parts, _: parts.is_quasi, "no likelihood, and so no posterior"),
    Refusal(
        MLE_ANALYSES,
        lambda _, fit: get_engine(fit) == "posterior",
        "'Posterior' object has no attribute",
        AttributeError,
    ),
    Refusal(
        ("loo",),
        lambda _, fit: get_engine(fit) == "MLE",
        "'MLE' object has no attribute 'loo'",
        AttributeError,
    ),
    Refusal(
        ("effective_dose", "relative_potency"),
        lambda parts, _: parts.is_measurement,
        "defined for a risk",
    ),
    Refusal(
        ("icc",), lambda parts, _: parts.family == "poisson" and parts.group, "defined for a risk"
    ),
    Refusal(
        ("cost", "vpc"),
        lambda parts, _: parts.is_measurement,
        "needs a binary or binomial response",
    ),
    Refusal(("compare_groups",), lambda parts, _: parts.curve, "parallelism cannot be tested"),
    Refusal(
        ("odds_ratios",),
        lambda parts, _: parts.curve or parts.is_measurement,
        "only under the logit",
    ),
    Refusal(
        ("effective_dose", "benchmark_dose", "relative_potency"),
        lambda parts, _: parts.family == "multinomial",
        r"crossing\(",
    ),
    Refusal(
        ("crossing",), lambda parts, _: parts.family != "multinomial", "needs family='multinomial'"
    ),
    Refusal(("crossing",), lambda parts, _: parts.group, "a model with groups"),
    Refusal(("odds",), lambda parts, _: not parts.is_categorical, r"odds\(\) needs"),
    Refusal(("cost", "vpc"), lambda parts, _: parts.is_categorical, "needs .* not the .* family"),
    Refusal(("residuals",), lambda parts, _: parts.is_categorical, r"Use lack_of_fit\(\)"),
    Refusal(
        ("cost",),
        lambda parts, _: not (parts.has_shape or parts.has_power),
        "no link shape and no power",
    ),
    Refusal(("test_power", "davies_test"), lambda parts, _: not parts.has_power, "boxcox"),
    Refusal(
        ("vpc", "icc", "litter_effects"), lambda parts, _: not parts.group, "needs a random effect"
    ),
    Refusal(
        ("anova",), lambda parts, _: parts.curve == "flexible", "cannot determine", bl.DataError
    ),
    # Without its term for sex, the model has one covariate pattern for each dose.
    Refusal(
        ("anova", "compare_groups"),
        lambda parts, _: parts.is_overparameterised_without_sex and not parts.is_quasi,
        "4 distinct doses or covariate patterns cannot determine 5",
        bl.DataError,
    ),
    Refusal(
        ("compare_groups",),
        lambda parts, _: parts.is_overparameterised_without_sex,
        "4 distinct doses or covariate patterns cannot determine 5",
        bl.DataError,
    ),
    Refusal(
        ("influence", "test_power", "compare_groups", "link_test"),
        lambda parts, _: parts.is_quasi,
        "no ordinary likelihood ratio",
    ),
    Refusal(("fit_check", "lack_of_fit"), lambda parts, _: parts.is_quasi, "cannot be simulated"),
    Refusal(("simulate",), lambda parts, _: parts.is_quasi, "has no likelihood"),
    Refusal(
        ("anova",),
        lambda parts, fit: parts.is_quasi and {parts.term, "sex[T.m]"} & set(fit.irregular),
        "has no Wald statistics",
        bl.DataError,
    ),
    # Without its dose term, the model has one covariate pattern for each sex.
    Refusal(
        ("anova",),
        lambda parts, _: (
            not (parts.is_quasi or parts.has_power or parts.curve)
            and (
                (parts.has_shape and not parts.is_categorical)
                or parts.extension == "maximum"
                or (parts.has_background and parts.term == "dose")
            )
        ),
        "2 distinct doses or covariate patterns cannot determine",
        bl.DataError,
    ),
    Refusal(
        ("link_test",),
        lambda parts, _: parts.kind != "binomial" or parts.has_shape,
        "needs a binomial fit without litters or estimated shapes",
    ),
    Refusal(
        ("link_test",), lambda _, fit: fit.status != "converged", "a regular fit", bl.DataError
    ),
    Refusal(
        ("link_test",),
        lambda parts, _: parts.link != "logit",
        "family does not contain the .* link",
    ),
    Refusal(("odds_ratios",), lambda parts, _: parts.link != "logit", "only under the logit"),
    Refusal(
        ("variance_test",),
        lambda parts, _: not (parts.group or parts.family == "beta_binomial"),
        "no variance to test",
    ),
    Refusal(
        ("test_proportional_odds",),
        lambda parts, _: parts.family != "ordinal",
        "belong to family='ordinal'",
    ),
]
"""The first entry that applies determines the error."""


def find_refusal(operation, parts, fit=None):
    matches = (own for own in REFUSALS if operation in own.operations and own.applies(parts, fit))
    return next(matches, None)


def assert_refused(refusal, function, *arguments):
    """Returns the error's message."""
    with pytest.raises(refusal.error, match=refusal.pattern) as caught:
        function(*arguments)
        # Unlike the failure that pytest would raise, `check_analyses` can collect this one.
        raise AssertionError(f"Expected {refusal.error.__name__} matching {refusal.pattern!r}.")
    return str(caught.value)


def check_analysis(name, fit, parts):
    """Whether the analysis gave a result, as opposed to its expected refusal."""
    if refusal := find_refusal(name, parts, fit):
        assert_refused(refusal, ANALYSES[name], fit, parts)
    else:
        ANALYSES[name](fit, parts)
    return not refusal


def check_analyses(parts, skipped=()):
    """The engines under which each analysis gave a result. Raises every failure together."""
    model, engines, failures = build_model(parts), {name: [] for name in ANALYSES}, []
    fits = [model.mle()]
    if refusal := find_refusal("fit", parts):
        assert_refused(refusal, model.fit)
    else:
        fits.append(model.fit(seed=1))
    for fit in fits:
        for name in (name for name in ANALYSES if name not in skipped):
            try:
                engines[name] += [get_engine(fit)] * check_analysis(name, fit, parts)
            except Exception as error:
                error.add_note(f"In {name} of the {get_engine(fit)} of {parts}")
                failures.append(error)
    if failures:
        raise ExceptionGroup(f"Analyses of {parts} failed", failures)
    return engines
