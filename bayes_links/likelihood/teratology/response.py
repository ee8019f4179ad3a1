"""The joint response of a teratology study, whose units are whole litters."""

from functools import cached_property, partial

import numpy as np
from scipy.special import expit, logit

from bayes_links.arrays import namespace
from bayes_links.arrays.aliases import Array
from bayes_links.design.collapse import sum_by
from bayes_links.design.teratology import TeratologyDesign
from bayes_links.likelihood.curves.base import REFERENCE_RISK
from bayes_links.likelihood.effects.terms import convert_partial_correlation
from bayes_links.likelihood.layout import ParameterLayout
from bayes_links.likelihood.partition import Partition
from bayes_links.likelihood.responses.base import Geometry, Response
from bayes_links.likelihood.teratology.curves import (
    CORRELATIONS,
    COUNT_ENDPOINTS,
    declare_parameters,
)
from bayes_links.likelihood.teratology.litters import (
    QUADRATURE_ORDER,
    LitterSettings,
    compute_litter_loglik,
    draw_litters,
)
from bayes_links.numerics.blocks import evaluate_in_tiles

MIN_APPROXIMATED_POINTS = 256
"""Smaller batches, as in an MLE and its finite differences, stay in double precision."""
MEAN_WEIGHT_PARAMETERS = [
    f"weight_{name}" for name in ("mean", "change", "slope", "scale_dose", "per_fetus", "sd")
]


class TeratologyResponse(Response):
    description = "a TeratologyModel"
    design: TeratologyDesign

    def __init__(self, design: TeratologyDesign) -> None:
        self.design, self.observed_name, self.geometry = design, "outcomes", Geometry()
        self.layout = ParameterLayout(list(parameters := declare_parameters(design)), parameters)
        self.litters, self.counts = (
            LitterSettings.from_design(design, design.doses[-1]),
            np.ones(len(design.labels)),
        )
        self.depth = QUADRATURE_ORDER**2 // 2

    def decode(self, points: Array) -> dict[str, Array]:
        xp = namespace(points)
        values = {
            name: parameter.scale.backward(xp, points[..., j, None])
            for j, (name, parameter) in enumerate(self.layout.auxiliary.items())
        }
        if self.design.has_weights:
            values[CORRELATIONS[0]] = convert_partial_correlation(
                *(values[name] for name in CORRELATIONS)
            )
        return values

    def to_reported_scale(self, points: Array) -> Array:
        return namespace(points).concatenate(list(self.decode(points).values()), axis=-1)

    @cached_property
    def partition(self) -> Partition:
        return Partition(
            self.design.row_unit,
            self.design.labels,
            np.arange(len(self.counts)),
            self.counts,
            "litter",
        )

    @property
    def informative_count(self) -> int:
        """A ridge from too few doses is reported by the fit, as undetermined parameters."""
        return self.design.statistics.size

    @property
    def residual_df(self) -> int:
        return 2 * len(self.counts) + len(self.design.fetuses.weight) - len(self.layout.names)

    @property
    def outcomes(self) -> np.ndarray:
        return self.design.statistics

    def compute_cell_loglik(
        self, points: Array, cells: np.ndarray, dtype: type[np.floating] | None = None
    ) -> Array:
        return compute_litter_loglik(
            self.decode(points), self.litters.select(cells), list(self.outcomes[cells].T), dtype
        )

    def approximate_cell_loglik(self, points: np.ndarray, cells: np.ndarray) -> np.ndarray | None:
        """In single precision, with an error of about 1e-5 for each litter."""
        if len(points) < MIN_APPROXIMATED_POINTS:
            return None
        evaluate = partial(self.compute_cell_loglik, dtype=np.float32)
        result = evaluate_in_tiles(evaluate, points, cells, self.depth // 2)
        if (is_inaccurate := ~np.isfinite(result).all(axis=1)).any():
            result[is_inaccurate] = evaluate_in_tiles(
                self.compute_cell_loglik, points[is_inaccurate], cells, self.depth
            )
        return result

    def draw_outcomes(
        self, points: np.ndarray, rng: np.random.Generator, shift: np.ndarray | None = None
    ) -> np.ndarray:
        return draw_litters(self.decode(points), self.design, self.litters.top_dose, rng)

    def label_outcomes(self, outcomes: np.ndarray) -> dict[str, np.ndarray]:
        dead, malformed, _, weighed, mean_weight, *_ = np.moveaxis(outcomes, -1, 0)
        weights = (
            {"mean_weight": np.where(weighed > 0, mean_weight, np.nan)}
            if self.design.has_weights
            else {}
        )
        return {"dead": dead.astype(int), "malformed": malformed.astype(int), **weights}

    def compute_check_statistics(
        self, outcomes: np.ndarray, by: str, centre: np.ndarray
    ) -> np.ndarray:
        """The dead, and the sums of the living fetuses' malformations and weights about a
        typical litter's."""
        dead, malformed, examined, weighed, mean_weight, *_ = np.moveaxis(outcomes, -1, 0)
        values = self.decode(centre)
        columns = [dead, malformed - examined * expit(self.litters.compute_log_odds(values)[1])]
        if self.design.has_weights:
            columns.append(
                weighed
                * (mean_weight - self.litters.compute_weight_moments(values)[0])
                / values["weight_mean"]
            )
        return np.concatenate(
            [sum_by(x, self.design.dose_index) if by == "dose" else x for x in columns], axis=-1
        )

    def list_blocks(self) -> list[list[int]]:
        """The indices of each curve's parameters, and then those of the rest. The litters' SD of
        weight scales the errors of the mean weights, and so belongs with their curve."""
        names = self.layout.names
        curves = [[j for j, name in enumerate(names) if name in MEAN_WEIGHT_PARAMETERS]] + [
            [j for j, name in enumerate(names) if name.startswith(endpoint)]
            for endpoint in COUNT_ENDPOINTS[::-1]
        ]
        rest = [j for j in range(len(names)) if not any(j in block for block in curves)]
        return [block for block in (*curves, rest) if block]

    def build_starts(self) -> np.ndarray:
        """From the observed risks and weights at the lowest and the highest dose."""
        totals, top = self.design.sum_by_dose(), self.litters.top_dose
        values = {name: parameter.null for name, parameter in self.layout.auxiliary.items()}
        for name, events, trials in zip(
            COUNT_ENDPOINTS, ("dead", "malformed"), ("implants", "examined"), strict=True
        ):
            risks = ((totals[events] + 0.5) / (totals[trials] + 1)).to_numpy()
            extra = max((risks[-1] - risks[0]) / (1 - risks[0]), 0.02)
            bmd = top * np.exp((logit(REFERENCE_RISK) - logit(extra)) / 2)
            values |= {f"{name}_background": risks[0], f"{name}_bmd10": bmd, f"{name}_sd": 1.0}
        if self.design.has_weights:
            first, last = totals["mean_weight"].dropna().iloc[[0, -1]]
            values |= {"weight_mean": first, "weight_change": last / first - 1, "weight_sd": 0.1}
        start = [
            parameter.scale.forward(np, values[name])
            for name, parameter in self.layout.auxiliary.items()
        ]
        return np.clip([start], *self.layout.bounds)
