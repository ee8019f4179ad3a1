"""The table that ranks models by LOO, and the checks that they can be compared and averaged."""

import warnings
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from itertools import combinations

import arviz_stats
import numpy as np
import pandas as pd

from bayes_links.bayes.loo import LOO
from bayes_links.design.design import Design
from bayes_links.design.groups import Grouping
from bayes_links.design.identity import describe_difference
from bayes_links.design.pairs import BivariateDesign
from bayes_links.errors import DataError

WEIGHT_METHODS = {
    "bb-pseudo-bma": "pseudo-BMA+",
    "pseudo-bma": "pseudo-BMA",
    "stacking": "stacking",
}
MAX_BOOTSTRAPPED_UNITS = 20_000
"""ArviZ's Bayesian bootstrap holds 1,000 numbers for each unit."""
MIN_ELPD_DIFFERENCE = 4.0
"""A smaller difference is unreliable, whatever its standard error (Sivula et al. 2020)."""


@dataclass(frozen=True)
class Ranking:
    table: pd.DataFrame
    weight_method: str
    left_out: str
    contenders: list[str]
    """The best model, and those that the data do not tell apart from it."""


def rank_scores(
    scores: Mapping[str, LOO], failures: Mapping[str, str], weight_method: str | None
) -> Ranking:
    first = next(iter(scores.values()))
    is_small = first.n_data_points <= MAX_BOOTSTRAPPED_UNITS
    weight_method = weight_method or ("bb-pseudo-bma" if is_small else "pseudo-bma")
    # ArviZ warns when the best of many models may lead by chance. The verdict says so too.
    with warnings.catch_warnings(action="ignore", category=UserWarning):
        table = arviz_stats.compare(dict(scores), method=weight_method, round_to="none")
    table = table[["elpd", "se", "p", "elpd_diff", "dse", "weight"]].assign(
        se=pd.Series({name: score.se for name, score in scores.items()}),
        refitted=pd.Series({name: int(score.refitted.sum()) for name, score in scores.items()}),
    )
    is_worse = table["elpd_diff"] < -np.maximum(MIN_ELPD_DIFFERENCE, 2 * table["dse"])
    table["note"] = np.where(is_worse, "worse", "not told apart from the best")
    table.loc[table.index[0], "note"] = "best"
    contenders = list(table.index[~is_worse])
    for name, reason in failures.items():
        table.loc[name, ["weight", "refitted", "note"]] = [0.0, 0, f"failed: {reason}"]
    return Ranking(
        table.astype({"refitted": int}),
        weight_method,
        max((own.left_out for own in scores.values()), key=len),
        contenders,
    )


def find_common_groups(designs: Iterable[Design | BivariateDesign]) -> Grouping | None:
    """If any model has litters, all are scored on them."""
    return next((design.groups[0] for design in designs if design.groups), None)


def validate_same_data(designs: Mapping[str, Design | BivariateDesign]) -> None:
    for (name, design), (other_name, other) in combinations(designs.items(), 2):
        if design is not other and (reason := describe_difference(design, other)):
            raise DataError(
                f"{name!r} and {other_name!r} cannot be compared, because {reason}. "
                "Fit both to the same table, with the same left side of the formula."
            )


def validate_same_grades(
    reference: Design, designs: Mapping[str, Design | BivariateDesign]
) -> None:
    ours = reference.response
    for name, design in designs.items():
        if design.response.levels != ours.levels or not np.array_equal(
            design.response.values, ours.values
        ):
            raise DataError(f"Doses cannot be averaged: {name!r} has other levels than the rest.")


def validate_same_covariates(
    reference: Design, designs: Mapping[str, Design | BivariateDesign]
) -> None:
    for name, design in designs.items():
        if design is reference:
            continue
        for column, values in design.covariates.items():
            theirs = reference.covariates.get(column)
            if theirs is None or not np.array_equal(values, theirs):
                raise DataError(
                    f"Doses cannot be averaged, because {name!r} has {column!r} in other units "
                    "than the rest, or alone has it. Use by_model=True."
                )
