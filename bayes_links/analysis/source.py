"""What a table of results is computed from: one fit, or several posteriors with weights."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from bayes_links.bayes.pooling import summarise_mixture
from bayes_links.errors import check_choice
from bayes_links.estimator import Estimator, Quantity, Summary
from bayes_links.specification.options import RegressionOptions
from bayes_links.specification.regression import RegressionSpecification, require_regression

MIN_POOLED_WEIGHT = 1e-4
"""A lighter model cannot move a percentile, and is left out of the pooled draws."""


@dataclass(frozen=True)
class Source:
    """Tables follow `specification`."""

    specification: RegressionSpecification
    estimators: Sequence[Estimator]
    weights: np.ndarray | None = None

    @classmethod
    def from_estimator(cls, estimator: Estimator, method: str = "A dose") -> Self:
        return cls(require_regression(estimator.specification, method), [estimator])

    @property
    def options(self) -> list[RegressionOptions]:
        """Of each estimator."""
        return [require_regression(own.specification, "A dose").options for own in self.estimators]

    def summarise(
        self,
        build: Callable[[Estimator], tuple[Estimator, Quantity]],
        level: float,
        method: str | None,
    ) -> Summary:
        """`build` gives a fit's quantity, and the estimator of all that it depends on."""
        members = list(map(build, self.estimators))
        if self.weights is not None:
            check_choice("method", method or "pooled", ["pooled"])
            return summarise_mixture(members, self.weights, level)
        ((estimator, quantity),) = members
        return estimator.summarise_quantity(quantity, level, method)
