"""The slopes of a logit model, as odds ratios."""

from dataclasses import replace

import numpy as np
import pandas as pd

from bayes_links.analysis.mle_summary import summarise_parameters
from bayes_links.errors import FormulaError, check_level
from bayes_links.estimator import Estimator, ExplicitQuantity
from bayes_links.messages import Option
from bayes_links.mle.estimator import MLEstimator
from bayes_links.specification.regression import require_regression


def tabulate_odds_ratios(estimator: Estimator, level: float, method: str | None) -> pd.DataFrame:
    specification = require_regression(estimator.specification, "odds_ratios()")
    if (link := specification.options.link).name != "logit":
        raise FormulaError(
            t"Coefficients are log odds ratios only under the logit, not {link}. "
            t"Refit with {Option('link', 'logit')}, or use contrast()."
        )
    response = specification.likelihood.response
    indices = response.find_reported_indices(
        np.flatnonzero(np.array(specification.design.terms.names) != "Intercept")
    )
    if isinstance(estimator, MLEstimator):
        table = summarise_parameters(estimator, level, method).iloc[indices]
        ratios = {name: np.exp(table[name]) for name in ("estimate", "lower", "upper")}
        return table.assign(**ratios, se=table["se"] * ratios["estimate"])
    quantity = ExplicitQuantity(
        lambda points, _: response.to_reported_scale(points)[..., indices], 1, has_variance=False
    )
    log_table, table = (
        estimator.summarise_quantity(own, check_level(level), method)
        for own in (quantity, replace(quantity, transform=lambda values, _: np.exp(values)))
    )
    # A quantile interpolates between draws, which must be on the scale of `summary()`.
    table = table.assign(
        **{name: np.exp(log_table[name]) for name in ("estimate", "lower", "upper")}
    )
    return table.set_axis(pd.Index(response.layout.names, name="parameter")[indices])
