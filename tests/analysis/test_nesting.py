"""Which pairs of fits `test_nested` accepts."""

import numpy as np
import pandas as pd
import pytest
from scipy import optimize, special, stats
from support import assay, miners, teratology, with_controls

import bayes_links as bl

STUKEL = bl.get_link("stukel")
MOTHS = bl.datasets.load("moths")
LITTERS = teratology().assign(x=np.arange(60) % 3, sex=np.arange(60) // 30)
PAIRS = pd.concat([teratology(litters=16, seed=seed).assign(x=seed) for seed in range(3)])
GRADES = pd.DataFrame(
    [(grade, x, z) for grade in range(3) for x in range(3) for z in range(2)],
    columns=["y", "x", "z"],
).assign(k=[20, 14, 12, 10, 6, 3, 8, 9, 10, 12, 9, 7, 3, 5, 7, 9, 15, 21])


def build_moths(terms, **options):
    return bl.Model(f"dead | trials(n) ~ {terms}", MOTHS, **options)


def build_controlled(terms="log(dose)", **options):
    return bl.Model(f"dead | trials(n) ~ {terms}", with_controls(), **options)


def build_litters(terms, data=LITTERS, **options):
    return bl.Model(f"affected | trials(n) ~ {terms}", data, same_litter=True, **options)


def build_beta(terms, **options):
    return build_litters(terms, family="beta_binomial", **options)


def build_grades(terms, levels=(0, 1, 2), family="ordinal", **options):
    formula = f"y | weights(k) ~ {terms}"
    return bl.Model(formula, GRADES, family=family, levels=list(levels), **options)


def build_links(full, reduced):
    return assay("beetles", full), assay("beetles", reduced)


# Each pair is (larger, smaller), with the degrees of freedom and whether the null is on a bound.
NESTED = {
    "logit in Stukel": (build_links("stukel", "logit"), 2, False),
    "logit in a rescaled family": (build_links("omega", "logit"), 1, False),
    "cloglog in Aranda-Ordaz": (build_links("aranda_ordaz_asymmetric", "cloglog"), 1, False),
    "one shape fixed": (build_links("stukel", STUKEL.fix(alpha2=0.3)), 1, False),
    "a subfamily": (build_links("prentice", "prentice_m1"), 1, False),
    "a shifted member": (
        build_links("prentice_m2", bl.get_link("aranda_ordaz_asymmetric", lambda_=0.4)),
        1,
        False,
    ),
    "a limit": (build_links("prentice", "probit"), 2, True),
    "an end of the range": (build_links("morgan_cubic", "logit"), 1, True),
    "fixed background": (
        (build_controlled(background=True), build_controlled(background=0.2)),
        1,
        False,
    ),
    "no background": (
        (build_controlled("dose", background=True), build_controlled("dose")),
        1,
        True,
    ),
    "log in Box-Cox": ((build_moths("boxcox(dose)"), build_moths("log(dose)")), 1, False),
    "a fixed power": ((build_moths("boxcox(dose) + sex"), build_moths("I(dose**0.37)")), 2, False),
    "a shared power": ((build_moths("boxcox(dose) * sex"), build_moths("boxcox(dose)")), 2, False),
    "a saturated model": ((build_moths("C(dose)"), build_moths("dose", link="probit")), 4, False),
    "a common rho": ((build_beta("dose", rho_by="sex"), build_beta("dose")), 1, False),
    "the same litters": (
        (build_litters("dose + x + (1 | litter)"), build_litters("dose + (1 | litter)")),
        1,
        False,
    ),
    "parallel lines": ((build_grades("x + z", nonparallel="x"), build_grades("x + z")), 1, False),
    "reversed levels": (
        (build_grades("x + z", link="cloglog"), build_grades("x", (2, 1, 0), link="loglog")),
        1,
        False,
    ),
    "another baseline": (
        (build_grades("x + z", family="multinomial"), build_grades("x", (1, 0, 2), "multinomial")),
        2,
        False,
    ),
}
NOT_NESTED = {
    "cauchit": (build_links("stukel", "cauchit"), "does not contain"),
    "a close approximation": (build_links("pregibon", "probit"), "does not contain"),
    "the mirror image": (build_links("aranda_ordaz_asymmetric", "loglog"), "does not contain"),
    "another family": (build_links("stukel", "omega"), "does not contain"),
    "another fixed shape": (build_links(STUKEL.fix(alpha2=0.5), "logit"), "does not contain"),
    "outside the range": (
        build_links(STUKEL.with_range(alpha1=(0.1, 2)), "logit"),
        "does not contain",
    ),
    "a shift without an intercept": (
        (
            build_moths("0 + log(dose)", link="prentice_m2"),
            build_moths("0 + log(dose)", link=bl.get_link("aranda_ordaz_asymmetric", lambda_=0.4)),
        ),
        "does not contain",
    ),
    "two fixed backgrounds": (
        (build_controlled("log(dose) + dose", background=0.1), build_controlled(background=0.3)),
        "background",
    ),
    "a background in the smaller": (
        (
            build_controlled(link="stukel", background=0.1),
            build_controlled(background=True),
        ),
        "background",
    ),
    "another term": ((build_moths("boxcox(dose)"), build_moths("log1p(dose)")), "terms"),
    "a term that is missing": (
        (build_moths("boxcox(dose)", link="omega"), build_moths("dose + sex")),
        "terms",
    ),
    "a power out of range": (
        (build_moths("boxcox(dose, bounds=(-1, 0.5))"), build_moths("dose")),
        "terms",
    ),
    "a power off the grid": (
        (build_moths("boxcox(dose, grid=[0, 1])"), build_moths("sqrt(dose)")),
        "terms",
    ),
    "a power in the smaller": (
        (build_moths("log(dose) * sex"), build_moths("boxcox(dose)")),
        "terms",
    ),
    "a vanishing power": ((build_moths("boxcox(dose) + dose"), build_moths("dose")), "davies_test"),
    "rho in the smaller": ((build_litters("dose + x + sex"), build_beta("dose")), "variation"),
    "rho and an SD": ((build_litters("dose + x + (1 | litter)"), build_beta("dose")), "variation"),
    "crossed groups of rho": (
        (build_beta("dose", rho_by="x"), build_beta("dose", rho_by="sex")),
        "rho_by",
    ),
    "a variance of zero": ((build_beta("dose"), build_litters("dose")), "variance_test"),
    "a slope in the smaller": (
        (
            build_litters("C(dose) + x + (1 | litter)", PAIRS),
            build_litters("x + (1 + x | litter)", PAIRS),
        ),
        "random slope",
    ),
    "other nonparallel terms": (
        (build_grades("x * z", nonparallel="x"), build_grades("x + z", nonparallel="z")),
        "terms",
    ),
    "another order": ((build_grades("x + z"), build_grades("x", (1, 0, 2))), "order the levels"),
    "reversed under a skewed link": (
        (build_grades("x + z", link="cloglog"), build_grades("x", (2, 1, 0), link="cloglog")),
        "does not contain",
    ),
    "ordinal and multinomial": ((miners("multinomial"), miners()), "ordinal"),
}


@pytest.mark.parametrize("name", NESTED)
def test_nested_pairs_are_tested_in_either_order(name):
    models, df, at_bound = NESTED[name]
    full, reduced = (model.mle() for model in models)
    expected = stats.chi2.sf(2 * (full.loglik - reduced.loglik), df)
    for result in (full.test_nested(reduced), reduced.test_nested(full)):
        assert (result.df, result.p_value) == (df, pytest.approx(expected))
        assert ("conservative" in result.note) == at_bound


@pytest.mark.parametrize("name", NOT_NESTED)
def test_other_pairs_are_refused(name):
    models, message = NOT_NESTED[name]
    full, reduced = (model.mle() for model in models)
    with pytest.raises(bl.FormulaError, match=message):
        full.test_nested(reduced)


def test_the_statistic_of_a_fixed_background_matches_scipy():
    dose, dead, n = with_controls().to_numpy().T

    def compute_deviance(point, background):
        net = np.r_[0, special.expit(point[0] + point[1] * np.log(dose[1:]))]
        return -2 * stats.binom.logpmf(dead, n, background + (1 - background) * net).sum()

    def profile(background):
        return optimize.minimize(compute_deviance, [-3, 2], (background,)).fun

    expected = profile(0.2) - optimize.minimize_scalar(profile, bounds=(0.01, 0.5)).fun
    full, reduced = (build_controlled(background=value).mle() for value in (True, 0.2))
    assert full.test_nested(reduced).statistic == pytest.approx(expected, abs=1e-5)
