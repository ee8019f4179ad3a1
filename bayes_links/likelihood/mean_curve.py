"""The map from the predictor to the net risk, which runs from 0 to 1 between the asymptotes."""

from abc import ABC, abstractmethod
from dataclasses import dataclass

import numpy as np

from bayes_links.arrays.aliases import Array
from bayes_links.design.rows import Rows
from bayes_links.likelihood.predictor import State
from bayes_links.links.base import Link, Pair


@dataclass(frozen=True)
class MeanCurve(ABC):
    link: Link
    """Gives the predictor its units, its shapes and its support."""

    @abstractmethod
    def compute_tails(self, state: State, eta: Array, rows: Rows) -> Pair:
        """The logs of the net risk and of its complement."""

    def shift_predictor(self, state: State, eta: Array, rows: Rows) -> Array:
        """The argument of the link."""
        return eta

    @abstractmethod
    def invert(self, state: State, rows: Rows, level: np.ndarray) -> np.ndarray:
        """The predictor at which the net risk is `level`."""


@dataclass(frozen=True)
class LinkMean(MeanCurve):
    """The net risk is the link's distribution function of the predictor."""

    def compute_tails(self, state: State, eta: Array, rows: Rows) -> Pair:
        return self.link.log_tails(eta, **state.shapes)

    def invert(self, state: State, rows: Rows, level: np.ndarray) -> np.ndarray:
        return self.link.quantile(level, **state.shapes)
