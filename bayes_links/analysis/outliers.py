"""Measurements so far from their neighbours that they decide the residual SD."""

import numpy as np
import pandas as pd
from scipy.special import ndtri

from bayes_links.arrays import numpy_ops
from bayes_links.design.values import format_rows
from bayes_links.estimator import Estimator
from bayes_links.likelihood.responses.measurements import NormalResponse

MAX_DEVIATE = 14.0
"""In robust SDs. The runt of `rat_pup_weights` is at 12."""
MIN_GROUP_SIZE, MIN_PATTERN_SIZE, MIN_ROW_COUNT = 5, 8, 20
"""For a median of a group, for a robust SD of a covariate pattern, and for any check."""


def describe_outliers(estimator: Estimator) -> str:
    """Empty if there are none."""
    response = estimator.specification.likelihood.response
    if not isinstance(response, NormalResponse):
        return ""
    design, (_, (eta,)) = (
        response.design,
        response.compute_predictors(estimator.best_point, response.patterns),
    )
    residuals = pd.Series(
        response.transform(numpy_ops, design.response.values) - eta[design.pattern]
    )
    groups = residuals.groupby(design.groups[0].member if design.groups else design.pattern)
    is_centred = groups.transform("size") >= MIN_GROUP_SIZE
    sizes = (residuals - groups.transform("median").where(is_centred, residuals.median())).abs()
    pooled, by_pattern = sizes.groupby(is_centred), sizes.groupby([is_centred, design.pattern])
    scale = np.maximum(
        pooled.transform("median"),
        by_pattern.transform("median") * (by_pattern.transform("size") >= MIN_PATTERN_SIZE),
    ) / ndtri(0.75)
    is_outlier = (
        (sizes > MAX_DEVIATE * scale)
        & (scale > 0)
        & (pooled.transform("size") >= MIN_ROW_COUNT)
        & (design.response.weights > 0)
    )
    if not is_outlier.any():
        return ""
    column = design.data[design.formula.response]
    return (
        f"{column.name} is over {MAX_DEVIATE:g} SDs from similar rows in "
        f"{format_rows(column, is_outlier)}, which may be mistyped and can move a dose many-fold"
    )
