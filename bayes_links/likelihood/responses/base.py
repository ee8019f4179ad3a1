"""What the likelihood needs of a response's distribution."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar, Self

import numpy as np

from bayes_links.arrays.aliases import Array
from bayes_links.design.collapse import sum_by
from bayes_links.design.design import Design
from bayes_links.design.pairs import BivariateDesign
from bayes_links.design.teratology import TeratologyDesign
from bayes_links.errors import DataError
from bayes_links.likelihood.layout import ParameterLayout
from bayes_links.likelihood.partition import Partition
from bayes_links.numerics.optimiser import Scoring
from bayes_links.parameters import Role

type Margins = tuple[np.ndarray, np.ndarray, np.ndarray]
"""Linear functions of the first coordinates, as rows, with masks of those whose rise improves the
fit and of those whose fall does."""


MIN_SUBSAMPLE_RATIO = 4
"""A subsample saves time only if the data are this many times as large."""


@dataclass(frozen=True)
class Geometry:
    """What a search may assume of a log-likelihood."""

    concave: bool = False
    """In the coefficients, at any fixed auxiliary parameters."""
    unimodal: bool = False
    bounded: bool = False
    """Whether some parameters make an observation impossible."""
    expected_information: bool = False
    """Whether `compute_score` gives the information from which errors are reported."""
    ordered_starts: bool = False
    """Whether the starts run along one parameter, so that their profile shows each maximum."""


class Response(ABC):
    """The distribution of independent rows, given any group effects. It is never modified."""

    description: ClassVar[str]
    """For messages that say what an analysis needs."""
    design: Design | BivariateDesign | TeratologyDesign
    layout: ParameterLayout
    geometry: Geometry
    observed_name: str
    counts: np.ndarray
    """The data, as `compute_score` takes them."""
    depth: int = 1
    """About how many evaluations of the link one cell takes."""
    dimension: int = 1
    """How many parameters one covariate pattern can determine."""

    @abstractmethod
    def to_reported_scale(self, points: Array) -> Array:
        """The parameters as they are reported, in the order of `layout.names`."""

    @cached_property
    @abstractmethod
    def partition(self) -> Partition:
        """The occurrences of the rows."""

    @property
    @abstractmethod
    def informative_count(self) -> int:
        """How many covariate patterns say something about the parameters."""

    @property
    @abstractmethod
    def residual_df(self) -> int: ...

    @property
    @abstractmethod
    def outcomes(self) -> np.ndarray:
        """What was observed in each occurrence of a row."""

    @abstractmethod
    def compute_cell_loglik(self, points: Array, cells: np.ndarray) -> Array:
        """The log-likelihood of one unit of each of these cells, constants included."""

    @abstractmethod
    def draw_outcomes(
        self, points: np.ndarray, rng: np.random.Generator, shift: np.ndarray | None = None
    ) -> np.ndarray:
        """New `outcomes` for each point. `shift` is what groups add to each one's predictor."""

    @abstractmethod
    def compute_check_statistics(
        self, outcomes: np.ndarray, by: str, centre: np.ndarray
    ) -> np.ndarray:
        """The statistics that a check of fit compares. `centre` is a typical point."""

    def approximate_cell_loglik(self, points: np.ndarray, cells: np.ndarray) -> np.ndarray | None:
        """`compute_cell_loglik` for draws, if there is a faster way that need not be smooth."""
        return None

    def compute_loglik(self, points: np.ndarray, counts: np.ndarray) -> np.ndarray | None:
        """As `Likelihood.compute_loglik`, if there is a faster way than the sum of the cells."""
        return None

    def compute_score(self, points: np.ndarray, counts: np.ndarray) -> Scoring | None:
        """As `Likelihood.compute_score`, if there is a faster way than differences of the cells."""
        return None

    def subsample_rows(self) -> Self | None:
        """For large data, a sample of them, whose maximum is a start for the whole."""
        return None

    def build_margins(self, point: np.ndarray, counts: np.ndarray) -> Margins | None:
        """What `find_separation` needs, if the data can be separated."""
        return None

    def find_nonsmooth_parameters(self, point: np.ndarray, counts: np.ndarray) -> dict[str, str]:
        """The parameters in which the likelihood is not smooth here, each with the reason."""
        return {}

    def sum_by_unit(self, outcomes: np.ndarray) -> np.ndarray:
        if not (groups := self.design.groups):
            return outcomes
        return sum_by(outcomes, groups[0].member[self.partition.expansion])

    def label_outcomes(self, outcomes: np.ndarray) -> dict[str, np.ndarray]:
        """The `outcomes` as ArviZ's variables, each with one value for each unit."""
        return {self.observed_name: self.sum_by_unit(outcomes)}

    def decode_outcomes(self, outcomes: np.ndarray) -> np.ndarray:
        """The `outcomes` as the user's table would hold them."""
        return outcomes

    def to_internal_scale(self, reported: np.ndarray) -> np.ndarray:
        """The inverse of `to_reported_scale`, which is linear in all but absolute parameters."""
        layout, start = self.layout, np.zeros(len(reported))
        linear = ~layout.build_mask(lambda parameter: not parameter.is_relative)
        for j, parameter in layout.indexed.items():
            lower, upper = parameter.domain
            if parameter.role is not Role.THRESHOLD and not lower <= reported[j] <= upper:
                raise DataError(f"{layout.names[j]} lies between {lower:g} and {upper:g}.")
            start[j] = 1.0 if parameter.is_relative else reported[j]

        def encode(x: np.ndarray) -> np.ndarray:
            columns = [p.scale.forward(np, x[..., j, None]) for j, p in layout.indexed.items()]
            return np.concatenate([x[..., : layout.coefficient_count], *columns], axis=-1)

        base = self.to_reported_scale(encode(start))
        slopes = self.to_reported_scale(encode(start + np.eye(len(start))[linear])) - base
        start[linear] += np.linalg.solve(slopes[:, linear].T, (reported - base)[linear])
        return np.pad(encode(start), (0, layout.latent_count))
