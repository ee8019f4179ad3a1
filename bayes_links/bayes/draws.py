"""What a sampler is asked for, and what it returns."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from numbers import Integral, Real
from typing import Any, Self

import numpy as np

from bayes_links.errors import DataError, FormulaError, check_choice
from bayes_links.numerics.mixture import Mixture, fit_mixture
from bayes_links.priors.joint import Priors

PRIOR_SAMPLER, EXTERNAL_SAMPLER = "prior", "pymc"
"""The `Draws.sampler` of a prior, and of the user's own `pm.sample`."""
NUTS_RANGES = {
    "target_accept": (0.0, 1.0),
    "tune": (0, 10**6),
    "max_treedepth": (0, 21),
    "cores": (0, 1025),
}
"""The open range of each option that `fit` passes on, by PyMC's name."""


@dataclass(frozen=True)
class SamplingOptions:
    """A shorter request is cut from a run of the default length, so that it too is judged."""

    chains: int
    draws: int
    rng: np.random.Generator
    nuts: Mapping[str, Any] = field(default_factory=dict)
    """The user's arguments of `nutpie.sample`."""


@dataclass(frozen=True)
class Draws:
    sampler: str
    priors: Priors
    """With the likelihood that was sampled."""
    points: np.ndarray
    """(chain, draw, coordinate), unconstrained."""
    stats: dict[str, np.ndarray]
    proposal: Mixture
    """An approximation to the parameters' posterior, from which refits start."""

    @classmethod
    def from_points(
        cls,
        sampler: str,
        priors: Priors,
        points: np.ndarray,
        stats: dict[str, np.ndarray],
        rng: np.random.Generator,
    ) -> Self:
        """With a proposal fitted to them."""
        flat = points.reshape(-1, points.shape[-1])[:, : len(priors.likelihood.layout.names)]
        return cls(sampler, priors, points, stats, fit_mixture(flat, np.ones(len(flat)), rng))

    def truncate(self, chains: int, draws: int) -> "Draws":
        stats = {name: values[:chains, :draws] for name, values in self.stats.items()}
        return replace(self, points=self.points[:chains, :draws], stats=stats)


MAX_TOTAL_DRAWS = 1_000_000
"""Beyond it the pointwise groups of a DataTree exhaust memory."""
MAX_CHAINS = 1_000
"""Each chain runs for at least 1,000 draws, however few are returned."""


def validate_sample_size(draws: int, chains: int) -> None:
    if not all(isinstance(n, Integral) and n > 0 for n in (draws, chains)):
        raise DataError(f"draws and chains are positive whole numbers; got {draws} and {chains}.")
    if int(draws) * int(chains) > MAX_TOTAL_DRAWS or chains > MAX_CHAINS:
        raise DataError(
            f"draws * chains is limited to {MAX_TOTAL_DRAWS:,}, and chains to {MAX_CHAINS:,}; "
            f"got draws={draws} and chains={chains}."
        )


def resolve_seed(seed: int | None) -> int:
    """The seed, or a new one that can be reported."""
    if seed is not None and not (isinstance(seed, Integral) and seed >= 0):
        raise DataError(f"seed is a whole number from 0 up; got {seed!r}.")
    return int(np.random.default_rng().integers(2**31)) if seed is None else seed


def parse_nuts_options(options: Mapping[str, Any], sampler: str) -> dict[str, Any]:
    """By nutpie's names."""
    for name, value in options.items():
        check_choice("option of fit()", name, NUTS_RANGES)
        lower, upper = NUTS_RANGES[name]
        kind, noun = (Integral, "a whole number") if isinstance(lower, int) else (Real, "a number")
        if isinstance(value, bool) or not (
            isinstance(value, kind) and lower < float(value) < upper
        ):
            raise DataError(f"{name} is {noun} above {lower:g} and below {upper:,}; got {value!r}.")
        if sampler == "batch":
            raise FormulaError(
                f"{name} is an option of NUTS. Pass sampler='nuts', or leave it out."
            )
    return {name.replace("max_treedepth", "maxdepth"): value for name, value in options.items()}
