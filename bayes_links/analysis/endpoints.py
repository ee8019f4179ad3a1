"""The endpoints of the joint model: their curves and benchmark doses, for the population of
litters."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import compress, product
from numbers import Real
from typing import cast

import numpy as np
import pandas as pd
from scipy.optimize.elementwise import find_root
from scipy.special import expit, logit

from bayes_links.analysis.measurement_dose import validate_tail
from bayes_links.arrays import ignore_float_errors
from bayes_links.bayes.summaries import summarise_draws
from bayes_links.display import join_notes
from bayes_links.errors import DataError, check_level, format_list
from bayes_links.estimator import Estimator, ExplicitQuantity
from bayes_links.likelihood.teratology.population import Population, list_endpoints
from bayes_links.likelihood.teratology.response import TeratologyResponse
from bayes_links.messages import Option
from bayes_links.mle.estimator import MLEstimator
from bayes_links.numerics.blocks import map_in_threads, split_into_slices

SINGLE_RISKS = ("death", "malformation", "low_weight")
"""Those whose benchmark doses are on one scale, and so can be compared."""
LOG_DOSE_RANGE = -30.0, np.log(100.0)
"""Of the search, around the highest dose. A BMD above it is reported as infinite."""
POINTS_PER_BLOCK = 500


@dataclass(frozen=True)
class EndpointDoses:
    response: TeratologyResponse
    bmr: float
    tail: float

    def __post_init__(self) -> None:
        if not (isinstance(self.bmr, Real) and 0 < self.bmr < 1):
            raise DataError(
                t"{Option('bmr')} is one number between 0 and 1, such as 0.05; got {self.bmr!r}."
            )
        validate_tail(self.tail)

    @ignore_float_errors()
    def find_log_doses(self, points: np.ndarray, endpoints: Sequence[str]) -> np.ndarray:
        """(..., endpoint)."""
        flat = points.reshape(-1, points.shape[-1])
        # Differences at an MLE need a precise root, and draws do not.
        tolerance = 1e-10 if len(flat) < POINTS_PER_BLOCK else 1e-3

        @ignore_float_errors()
        def solve(part: slice) -> np.ndarray:
            controls = Population(
                self.response.design, self.response.decode(flat[part]), np.zeros(1)
            )
            cutoff = controls.find_cutoff(self.tail)
            return np.column_stack(
                [self._find_endpoint_dose(controls, cutoff, name, tolerance) for name in endpoints]
            )

        found = np.concatenate(
            list(map_in_threads(solve, split_into_slices(len(flat), POINTS_PER_BLOCK)))
        )
        return found.reshape(*points.shape[:-1], -1)

    def _find_endpoint_dose(
        self, controls: Population, cutoff: np.ndarray, name: str, tolerance: float
    ) -> np.ndarray:
        baseline, log_top = (
            controls.compute_endpoint(name, cutoff),
            np.log(self.response.litters.top_dose),
        )
        scale = -baseline if name == "mean_weight" else 1 - baseline

        def compute_excess(log_dose: np.ndarray, index: np.ndarray) -> np.ndarray:
            values = {key: value[index] for key, value in controls.values.items()}
            level = Population(controls.design, values, np.exp(log_dose)[:, None]).compute_endpoint(
                name, cutoff[index]
            )
            return np.log(np.fmax((level - baseline[index]) / scale[index], 1e-15) / self.bmr)

        index = np.arange(len(baseline))
        is_within = compute_excess(log_top + 0 * baseline, index) >= 0
        bracket = log_top + LOG_DOSE_RANGE[0] * is_within, log_top + LOG_DOSE_RANGE[1] * ~is_within
        root = find_root(
            compute_excess,
            bracket,
            args=(index,),
            tolerances={"xatol": tolerance, "fatol": tolerance / 10},
        )
        return np.where(root.success, root.x, np.where(is_within, -np.inf, np.inf))


def tabulate_endpoint_doses(
    estimator: Estimator, doses: EndpointDoses, level: float
) -> pd.DataFrame:
    design = doses.response.design
    names, is_mle = list_endpoints(design), estimator.engine == "mle"
    found = doses.find_log_doses(estimator.points, names)
    two_sided = 2 * check_level(level, 0.5) - 1
    if is_mle:
        quantity = ExplicitQuantity(
            lambda x, items: doses.find_log_doses(x, names[items]),
            len(names),
            transform=lambda x, _: np.exp(x),
        )
        with ignore_float_errors():
            table = estimator.summarise_quantity(quantity, two_sided, "delta")
        table = table.assign(estimate=np.exp(found[0]))
    else:
        table = summarise_draws(np.exp(found), two_sided, robust=True)
        is_single = np.isin(names, SINGLE_RISKS)
        singles = np.where(is_single, found, np.inf)
        is_lowest = (singles == singles.min(axis=1, keepdims=True)) & is_single
        shares = (is_lowest / is_lowest.sum(axis=1, keepdims=True)).mean(axis=0)
        table["most_sensitive"] = np.where(is_single, shares, np.nan)
    table["interval"] = (
        f"BMDL and BMDU: one-sided {100 * level:g}%, {'delta' if is_mle else 'equal-tailed'}"
    )
    table["note"] = [_describe_extrapolation(row, design.doses) for _, row in table.iterrows()]
    if is_mle and (irregular := cast(MLEstimator, estimator).estimate.irregular):
        table = table.assign(se=np.nan, lower=np.nan, upper=np.nan)
        table["note"] = f"no limits, as {format_list(irregular)} cannot be estimated: use fit()"
    risks = {
        "mean_weight": "relative fall",
        "low_weight": f"extra, of being among the lowest {100 * doses.tail:g}% of controls",
    }
    label_columns = pd.DataFrame(
        {"bmr": doses.bmr, "risk": [risks.get(name, "extra") for name in names]}
    )
    return label_columns.join(table).set_axis(pd.Index(names, name="endpoint"))


def _describe_extrapolation(row: pd.Series, doses: np.ndarray) -> str:
    notes = {
        "BMD is above the highest dose": row["estimate"] > doses[-1],
        "BMDL is over 3-fold below the lowest dose": 3 * row["lower"] < doses[doses > 0][0],
    }
    return join_notes(*compress(notes, notes.values()))


def predict_endpoints(
    estimator: Estimator, response: TeratologyResponse, doses: np.ndarray, tail: float, level: float
) -> pd.DataFrame:
    """One row for each endpoint and dose."""
    validate_tail(tail)
    design, names = response.design, list_endpoints(response.design)

    @ignore_float_errors()
    def evaluate(points: np.ndarray, items: slice) -> np.ndarray:
        """Risks are log odds, on which the delta method keeps limits in range."""
        values = response.decode(points)
        cutoff = Population(design, values, np.zeros(1)).find_cutoff(tail)
        populations = (Population(design, values, np.array([dose])) for dose in doses[items])
        levels = np.stack(
            [own.compute_endpoint(name, cutoff) for own in populations for name in names], axis=-1
        )
        return np.where(find_means(levels), levels, logit(np.clip(levels, 1e-15, 1 - 1e-15)))

    def find_means(x: np.ndarray) -> np.ndarray:
        return np.resize(np.equal(names, "mean_weight"), x.shape[-1])

    quantity = ExplicitQuantity(
        evaluate,
        len(doses),
        transform=lambda x, _: np.where(find_means(x), x, expit(x)),
        item_cost=len(names),
    )
    table = estimator.summarise_quantity(
        quantity, check_level(level), "delta" if estimator.engine == "mle" else None
    )
    return pd.DataFrame(product(doses, names), columns=["dose", "endpoint"]).join(table)
