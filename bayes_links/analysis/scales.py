"""Aids to choosing the scale of a covariate."""

import numpy as np
import pandas as pd

from bayes_links.analysis.residuals import compute_deviance
from bayes_links.design.reference_grid import find_dose_column
from bayes_links.errors import DataError, FormulaError, check_choice
from bayes_links.links import get_link
from bayes_links.mle.estimator import MLEstimator, fit_mle
from bayes_links.specification.regression import RegressionSpecification

KAY_LITTLE = {
    "binomial": ["{}"],
    "poisson": ["{}"],
    "normal, equal variances": ["{}"],
    "normal": ["{}", "I({} ** 2)"],
    "gamma": ["{}", "log({})"],
    "beta": ["log({})", "log(1 - {})"],
}


def tabulate_kay_little(
    model: RegressionSpecification, column: str | None, distribution: str | None
) -> pd.DataFrame:
    design = model.design
    x = design.covariates[column := find_dose_column(design, column)]
    counts = bool(np.all((x >= 0) & (x % 1 == 0)))
    possible = {
        "binomial": counts,
        "poisson": counts,
        "gamma": x.min() > 0,
        "beta": x.between(0, 1, "neither").all(),
    }
    chosen = [name for name in KAY_LITTLE if possible.get(name, True)]
    if distribution is not None:
        check_choice(f"distribution for the values of {column}:", distribution, chosen)
    others = [
        design.terms.written[t] for t in design.terms.indices if column not in design.terms.uses[t]
    ]
    name, rows = column if column.isidentifier() else f"`{column}`", {}
    for candidate in [distribution] if distribution else chosen:
        terms = " + ".join(term.format(name) for term in KAY_LITTLE[candidate])
        try:
            logistic = model.with_link(get_link("logit")).with_terms(" + ".join([*others, terms]))
            mle, response = fit_mle(logistic), logistic.likelihood.response
            rows[candidate] = terms, compute_deviance(response, mle), mle.aic, mle.estimate.status
        except DataError as error:
            rows[candidate] = terms, np.nan, np.nan, str(error)
    return pd.DataFrame(
        rows.values(), list(rows), ["terms", "deviance", "aic", "status"]
    ).sort_values("aic")


def fit_morgan_cubic(
    model: RegressionSpecification, column: str | None
) -> tuple[MLEstimator, str, float, bool, bool]:
    """The fit, its term and centre, and whether the cubic increases everywhere and in the data."""
    design, terms = model.design, model.design.terms
    column = find_dose_column(design, column)
    own = [term for term in terms.indices if column in terms.uses[term]]
    if (
        len(own) != 1
        or terms.uses[own[0]] != {column}
        or len(terms.indices[own[0]]) != 1
        or terms.powers
    ):
        raise FormulaError(
            f"The cubic needs {column} in one fixed term, such as {column} or log({column})."
        )
    rows = terms.rows(design.covariates)
    x = rows.matrix[~rows.control, terms.indices[own[0]][0]]
    centre, text = float(x.mean()), terms.written[own[0]]
    added = [f"I(({text} - {centre:.15g}) ** {power})" for power in (1, 2, 3)]
    specification = model.with_terms(
        " + ".join([*(terms.written[t] for t in terms.indices if t != own[0]), *added])
    )
    mle, cubic = fit_mle(specification), specification.design.terms
    b, g, d = (
        mle.estimate.params[cubic.indices[t][0]] for t in cubic.indices if column in cubic.uses[t]
    )
    turning = np.clip(-g / (3 * d), x.min() - centre, x.max() - centre)
    slopes = np.polyval([3 * d, 2 * g, b], np.array([x.min() - centre, turning, x.max() - centre]))
    return mle, own[0], centre, bool(d > 0 and g * g <= 3 * b * d), bool(slopes.min() >= 0)
