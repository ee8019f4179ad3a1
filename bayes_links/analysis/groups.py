"""Whose risk a litter model's result describes: the population's, or one litter's."""

from collections.abc import Hashable, Iterable, Sequence
from dataclasses import replace
from itertools import compress
from typing import cast

import numpy as np
from pandas.api.types import is_list_like

from bayes_links.design.groups import is_nested
from bayes_links.errors import DataError, suggest_choice
from bayes_links.estimator import Estimator
from bayes_links.likelihood.curve import Curve
from bayes_links.likelihood.likelihood import Likelihood
from bayes_links.likelihood.responses.curve_response import CurveResponse

type Litters = Hashable | Sequence[Hashable]
"""`"population"`, `"typical"`, `"each"` or a litter's label, or a list of these."""


def is_keyword(litter: Litters, keyword: str, likelihood: Likelihood) -> bool:
    """Whether `litter` is this keyword. A group that is so labelled takes precedence."""
    is_same = isinstance(litter, str) and litter == keyword
    return is_same and keyword not in likelihood.require_integrator().partition.labels


def list_litters(litter: Litters, likelihood: Likelihood) -> list[Hashable]:
    """A `litter` argument as a list. A tuple is one label."""
    if is_keyword(litter, "each", likelihood):
        return likelihood.require_integrator().partition.labels.tolist()
    if not is_list_like(litter) or isinstance(litter, tuple):
        return [litter]
    if not len(labels := list(cast(Iterable[Hashable], litter))) or any(map(is_list_like, labels)):
        raise DataError(f"litter is a label, or a list of one or more labels; got {litter!r}.")
    return labels


def _find_litter(likelihood: Likelihood, litter: Hashable) -> int:
    labels = likelihood.require_integrator().partition.labels
    if litter not in labels:
        choices = ["population", "typical", "each", *labels]
        raise DataError(f"There is no litter {litter!r}. {suggest_choice(litter, choices)}")
    return int(labels.get_loc(litter))


def describe_scope(likelihood: Likelihood, litter: Hashable) -> dict[str, str]:
    """The column that says whose risk a table gives. A model without litters needs none."""
    if litter == "population":
        return {"scope": "population"} if likelihood.integrator else {}
    group = likelihood.require_integrator().response.design.groups[0]
    return {"scope": "typical litter" if litter == "typical" else f"{group.name} {litter}"}


def get_population_curve(likelihood: Likelihood[CurveResponse]) -> Curve:
    return (
        likelihood.integrator.population_curve
        if likelihood.integrator
        else likelihood.response.curve
    )


def select_curve(estimator: Estimator, litter: Hashable) -> tuple[Estimator, Curve]:
    """The curve that `litter` names, and the estimator of all that it depends on."""
    likelihood = estimator.specification.likelihood
    if litter == "population":
        return estimator, get_population_curve(likelihood)
    integrator, curve = likelihood.require_integrator(), likelihood.response.curve
    if litter == "typical":
        return estimator, curve
    index = _find_litter(likelihood, litter)
    conditional, get_effects = estimator.condition_on_groups(np.array([index]))
    inner, *outer = (design := integrator.response.design).groups
    row, axes = np.flatnonzero(inner.member == index)[:1], np.eye(1 + len(design.terms.slopes))
    # A grouping that is crossed with the innermost has no one group here, and stays typical.
    has_parent = [is_nested(inner, group) for group in outer]
    maps = [
        axes[[0 if j is None else j + 1 for j in term.columns]] for term in integrator.effects.terms
    ]

    def compute_effects(points: np.ndarray) -> np.ndarray:
        effects = get_effects(points)[..., 0, :] @ maps[0]
        if any(has_parent):
            values, z = (
                curve.decode(points).values,
                integrator.split_outer_effects(likelihood.complete_points(points), row),
            )
            for term, own, to_columns in compress(
                zip(integrator.effects.outer, z, maps[1:], strict=True), has_parent
            ):
                effects = (
                    effects + np.concatenate(term.scale_effects(values, own), axis=-1) @ to_columns
                )
        return effects

    return conditional, replace(curve, get_group_effects=compute_effects)
