"""The risks of an implant from the population of litters, at one dose for each point."""

from dataclasses import dataclass
from functools import cache, cached_property

import numpy as np
from scipy.special import ndtr, ndtri, roots_hermitenorm

from bayes_links.design.teratology import TeratologyDesign
from bayes_links.likelihood.teratology.curves import (
    COUNT_ENDPOINTS,
    ParameterValues,
    compute_log_odds,
    compute_weight_curve,
    correlate_effects,
)
from bayes_links.links.base import Pair

ENDPOINTS = ("death", "malformation", "low_weight", "mean_weight", "any")
"""The second to fourth are among the living. `any` is death, malformation or low weight."""
POPULATION_ORDER, MIN_NODE_WEIGHT, CUTOFF_STEPS = 15, 1e-7, 4


def list_endpoints(design: TeratologyDesign) -> list[str]:
    return [name for name in ENDPOINTS if design.has_weights or "weight" not in name]


@cache
def _get_nodes() -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    nodes, weights = roots_hermitenorm(POPULATION_ORDER)
    i, j = np.nonzero(
        (products := np.outer(weights, weights) / weights.sum() ** 2) > MIN_NODE_WEIGHT
    )
    return nodes[i], nodes[j], products[i, j] / products[i, j].sum()


@dataclass(frozen=True)
class Population:
    """Arrays have the nodes of a litter's effects on death and malformation as their last axis."""

    design: TeratologyDesign
    values: ParameterValues
    dose: np.ndarray

    def compute_endpoint(self, name: str, cutoff: np.ndarray) -> np.ndarray:
        """`cutoff` is from `find_cutoff`."""
        if name == "death":
            return self._death @ _get_nodes()[2]
        if name == "malformation":
            return np.vecdot(self._live, self._malformation)
        if name == "mean_weight":
            return np.vecdot(self._live, self._weight[0]) * self.values["weight_mean"][..., 0]
        if name == "low_weight":
            p, normal, malformed = (
                self._malformation,
                *(self._compute_low(cutoff, m) for m in (0, 1)),
            )
            return np.vecdot(self._live, normal + p * (malformed - normal))
        unaffected = (1 - self._death) * (1 - self._malformation)
        if self.design.has_weights:
            unaffected *= 1 - self._compute_low(cutoff, 0)
        return 1 - unaffected @ _get_nodes()[2]

    def find_cutoff(self, tail: float) -> np.ndarray:
        """The weight below which this fraction of the living falls, over `weight_mean`."""
        if not self.design.has_weights:
            return np.zeros_like(self.values["death_sd"])
        means, sds = self._weight
        mean = np.vecdot(self._live, means)[..., None]
        cutoff = mean + ndtri(tail) * (
            sd := np.sqrt(np.vecdot(self._live, (means - mean) ** 2 + sds**2))[..., None]
        )
        for _ in range(CUTOFF_STEPS):  # The distribution is nearly normal.
            cutoff = (
                cutoff
                + sd * (ndtri(tail) - ndtri(self.compute_endpoint("low_weight", cutoff)))[..., None]
            )
        return cutoff

    def _compute_low(self, cutoff: np.ndarray, malformed: int) -> np.ndarray:
        means, sds = self._weight
        shift = (
            self.values["weight_if_malformed"]
            * (1 - 1 / self._sizes[0])
            * (malformed - self._malformation)
        )
        return ndtr((cutoff - means - shift) / sds)

    @cached_property
    def _effects(self) -> list[np.ndarray]:
        return correlate_effects(self.values, [*_get_nodes()[:2], 0.0])

    def _compute_risk(self, index: int) -> np.ndarray:
        name = COUNT_ENDPOINTS[index]
        return 1 / (
            1
            + np.exp(
                -compute_log_odds(self.values, name, self.dose)
                - self.values[f"{name}_sd"] * self._effects[index]
            )
        )

    @cached_property
    def _death(self) -> np.ndarray:
        return self._compute_risk(0)

    @cached_property
    def _malformation(self) -> np.ndarray:
        return self._compute_risk(1)

    @cached_property
    def _live(self) -> np.ndarray:
        """The probability of each node for a live fetus."""
        weights = (1 + 1e-15 - self._death) * _get_nodes()[2]
        return weights / weights.sum(axis=-1, keepdims=True)

    @cached_property
    def _sizes(self) -> tuple[float, float]:
        """The mean and the variance of the number of implants in an implant's litter."""
        sizes = self.design.implants
        mean = np.average(sizes, weights=sizes)
        return mean, np.average((sizes - mean) ** 2, weights=sizes)

    @cached_property
    def _weight(self) -> Pair:
        """Its mean and SD, over `weight_mean`, with the live litter's size taken as normal."""
        values, p, (size, size_variance) = self.values, self._death, self._sizes
        mean, factor = compute_weight_curve(values, self.dose, self.design.doses[-1])
        between, slope = factor * values["weight_sd"], values["weight_per_fetus"]
        mean = (
            mean
            + between * self._effects[2]
            + slope * (size - 1) * (np.vecdot(self._live, p)[..., None] - p)
        )
        rest = between * correlate_effects(values, [0.0, 0.0, 1.0])[2]
        live_variance = (1 - p) * (size_variance * (1 - p) + (size - 1) * p)
        return mean, np.sqrt(
            rest**2 + (factor * values["weight_sigma"]) ** 2 + slope**2 * live_variance
        )
