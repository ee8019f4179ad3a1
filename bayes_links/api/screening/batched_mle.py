"""The MLEs of many two-parameter curves as one batch. An irregular assay is left for `fit_each`."""

from collections.abc import Hashable

import numpy as np
import pandas as pd
from scipy.special import ndtri

from bayes_links.analysis.dose_axis import DoseAxis, build_dose_axes
from bayes_links.analysis.dose_quantity import DoseQuantity, Target
from bayes_links.analysis.misfit import compute_count_p_values, describe_misfit
from bayes_links.api.screening.job import EXTRAPOLATED, SEPARATED, Job
from bayes_links.arrays import ignore_float_errors
from bayes_links.design.collapse import find_unique_rows
from bayes_links.design.controls import validate_controls
from bayes_links.design.design import Design, build_design
from bayes_links.design.encoding import Learned
from bayes_links.design.formula import Formula, parse_formula
from bayes_links.design.response import read_response
from bayes_links.design.table import select
from bayes_links.design.values import is_missing
from bayes_links.display import format_interval, join_notes
from bayes_links.errors import DataError, FormulaError
from bayes_links.likelihood.curve import Curve
from bayes_links.likelihood.responses.binomial import Binomial
from bayes_links.likelihood.responses.tail_derivatives import build_derivatives
from bayes_links.links import get_link
from bayes_links.mle.implicit import UNBOUNDED, UNREACHABLE
from bayes_links.mle.separation import check_overlap
from bayes_links.mle.wald import NormalApproximation, compute_wald_limits, summarise_fieller_batch
from bayes_links.numerics.optimiser import Scoring, maximise

NO_RESULTS = pd.DataFrame({"assay": np.empty(0, dtype=int)})
MIN_BATCH_INFORMATION = 1e-3
"""An assay with less, in some standardised direction, needs the checks of a fit of its own."""


def fit_assays_batched(job: Job, frame: pd.DataFrame, member: np.ndarray) -> pd.DataFrame:
    link, formula = get_link(job.options.get("link", "logit")), parse_formula(job.formula)
    is_plain = job.options.get("family", "binomial") == "binomial" and not any(
        job.options.get(name) for name in set(job.options) - {"family", "link", "event", "missing"}
    )
    is_plain &= link.log_concave and not (
        link.free or link.bounded or formula.groups or formula.covariates.offsets
    )
    if job.engine != "mle" or job.bmr or job.at is not None or not is_plain:
        return NO_RESULTS
    design, valid = _read_valid_assays(formula, frame, member, job.options.get("event"))
    if design is None:
        return NO_RESULTS
    terms = design.terms
    is_learned = isinstance(terms.encodings[0], Learned) or terms.levels or terms.powers
    if (
        is_learned
        or terms.names[:1] != ["Intercept"]
        or (len(terms.names), len(terms.numeric)) != (2, 1)
    ):
        return NO_RESULTS
    (axis,) = build_dose_axes(design, job.dose, None)
    steps = np.diff(axis.grid[1].matrix[:, 1])
    if steps.min() < 0 < steps.max():  # A predictor that is not monotone meets a level twice.
        return NO_RESULTS
    return PaddedAssayBatch(
        Binomial(design, Curve.from_design(design, link)), axis, member[valid]
    ).tabulate(job)


def _read_valid_assays(
    formula: Formula, frame: pd.DataFrame, member: np.ndarray, event: Hashable
) -> tuple[Design | None, np.ndarray]:
    """The pooled design of the assays whose rows all pass a model's validation, and those rows."""
    is_incomplete = np.logical_or.reduce([is_missing(column) for _, column in frame.items()])
    valid = ~np.isin(member, member[is_incomplete])
    while valid.any():
        try:
            rows = select(frame[valid], formula.columns, FormulaError)
            design = build_design(
                formula, rows, [], read_response(formula, rows, event), same_litter=True
            )
            validate_controls(design, has_background=False)
            return design, valid
        except (DataError, FormulaError) as error:
            if (invalid := getattr(error, "rows", None)) is None or len(invalid) != valid.sum():
                break
            valid &= ~np.isin(member, member[valid][invalid])
    return None, valid


class PaddedAssayBatch:
    """Each assay's rows side by side, as (assay, slot), padded with empty slots."""

    def __init__(self, pooled: Binomial, axis: DoseAxis, member: np.ndarray) -> None:
        design, response = pooled.design, pooled.design.response
        self.pooled, self.axis = pooled, axis
        self.assays, member = np.unique(member, return_inverse=True)
        self.member = member
        cell, row = find_unique_rows(member, design.pattern)
        order = np.argsort(member[row], kind="stable")
        assay = member[row][order]
        slot = np.arange(len(row)) - np.searchsorted(assay, assay)
        # An assay far longer than the rest would multiply the padding.
        width = min(slot.max() + 1, 4 * len(row) // len(self.assays))
        fits, self.is_long = slot < width, np.bincount(assay, slot >= width) > 0

        def pad(values: np.ndarray, fill: float) -> np.ndarray:
            table = np.full((len(self.assays), width), fill, dtype=values.dtype)
            table[assay[fits], slot[fits]] = values[order][fits]
            return table

        events, trials = (
            pad(np.bincount(cell, count * response.weights), 0)
            for count in (response.events, response.trials)
        )
        self.counts = np.stack([events, trials - events], axis=1)
        self.rows = design.patterns[pad(design.pattern[row], design.pattern[row][0])]
        self.doses = pad(design.covariates[axis.dose].to_numpy()[row], np.nan)

    def tabulate(self, job: Job) -> pd.DataFrame:
        x, control = self.rows.matrix[..., 1], self.rows.control
        has_event, has_failure = (self.counts > 0).swapaxes(0, 1) & ~control
        is_dosed = has_event | has_failure
        is_usable = check_overlap(x, is_dosed, is_dosed)[0] & ~self.is_long
        event_above, failure_above = check_overlap(x, has_event, has_failure)
        has_controls = (control & self.counts.any(axis=1)).any(axis=1)
        # Controls contradict a falling curve, which is for a fit of its own to report.
        is_separated = is_usable & (~failure_above | (~event_above & ~has_controls))
        tables = [pd.DataFrame({"assay": self.assays[is_separated], **SEPARATED})]
        if len(indices := np.flatnonzero(is_usable & event_above & failure_above)):
            normal, is_regular = self._fit(indices)
            is_regular &= ~has_controls[indices] | (normal.points[:, 1] > 0)
            if is_regular.any():
                normal = NormalApproximation(
                    normal.points[is_regular], normal.covariances[is_regular]
                )
                tables.append(self._tabulate_estimates(job, indices[is_regular], normal))
        return pd.concat(tables)

    def _fit(self, indices: np.ndarray) -> tuple[NormalApproximation, np.ndarray]:
        """The estimates in the pooled design's coordinates, and which are regular."""
        pooled, rows, counts = self.pooled, self.rows[indices], self.counts[indices]
        size = counts.sum(axis=1) * ~rows.control
        mean = np.average(rows.matrix[..., 1], axis=1, weights=size)
        sd = np.average((rows.matrix[..., 1] - mean[:, None]) ** 2, axis=1, weights=size) ** 0.5
        # From each assay's own standardised coordinates to those of the pooled design.
        to_pooled = np.array([[1 + 0 * sd, -mean / sd], [0 * sd, 1 / sd]]).transpose(2, 0, 1)

        def objective(points: np.ndarray, active: np.ndarray) -> Scoring:
            chain = to_pooled[active]
            derivatives = build_derivatives(pooled, np.matvec(chain, points))
            value, score, information = pooled.compute_row_score(
                derivatives, rows[active], counts[active]
            )
            return value, np.vecmat(score, chain), chain.mT @ information @ chain

        maxima = maximise(objective, np.zeros((len(indices), 2)))
        is_regular = maxima.converged & (
            np.linalg.eigvalsh(maxima.information)[:, 0] > MIN_BATCH_INFORMATION
        )
        information = np.where(is_regular[:, None, None], maxima.information, np.eye(2))
        covariances = to_pooled @ np.linalg.inv(information) @ to_pooled.mT
        return NormalApproximation(np.matvec(to_pooled, maxima.points), covariances), is_regular

    def _tabulate_estimates(
        self, job: Job, indices: np.ndarray, normal: NormalApproximation
    ) -> pd.DataFrame:
        pooled, z, parts = self.pooled, ndtri((1 + job.level) / 2), []
        gradients = (pooled.to_reported_scale(np.eye(2)) - pooled.to_reported_scale(np.zeros(2))).T
        for name, estimates, gradient in zip(
            pooled.layout.names, pooled.to_reported_scale(normal.points).T, gradients, strict=True
        ):
            errors = normal.compute_errors(gradient, np.arange(len(indices)))
            lower, upper = compute_wald_limits(estimates, errors, z)
            limits = {
                "lower": lower,
                "upper": upper,
                "interval": format_interval(job.level, "wald"),
            }
            parts.append(
                {"quantity": name, "estimate": estimates, "se": errors, **limits, "note": ""}
            )
        interval = {"interval": format_interval(job.level, "fieller")}
        parts += [self._summarise_dose(indices, normal, p, z) | interval for p in job.p or [0.5]]
        shared = {"assay": self.assays[indices], "status": "converged"}
        table = pd.concat([pd.DataFrame(shared | part) for part in parts], ignore_index=True)
        notes = zip(
            self._describe_misfits(indices, normal.points) * len(parts), table["note"], strict=True
        )
        return table.assign(note=[join_notes(*pair) for pair in notes])

    @ignore_float_errors()
    def _describe_misfits(self, indices: np.ndarray, estimates: np.ndarray) -> list[str]:
        design, points = self.pooled.design, np.zeros((len(self.assays), 2))
        points[indices] = estimates
        tails = self.pooled.curve.evaluate(
            points[self.member], design.patterns[design.pattern][:, None]
        )
        p_values = compute_count_p_values(self.pooled, self.member, np.array(tails)[..., 0], 2)
        return [describe_misfit(p_value, plain_binomial=True) for p_value in p_values[indices]]

    @ignore_float_errors()
    def _summarise_dose(
        self, indices: np.ndarray, normal: NormalApproximation, p: float, z: float
    ) -> dict[str, object]:
        axis, tested = self.axis, np.where(self.rows.control[indices], np.nan, self.doses[indices])
        lowest, highest = np.nanmin(tested, axis=1), np.nanmax(tested, axis=1)
        widths = np.log(highest / lowest) if axis.logarithmic else highest - lowest
        quantity = DoseQuantity(self.pooled.curve, axis, [Target(p, "net")])
        u, errors, limits = summarise_fieller_batch(normal, quantity, widths, z)
        dose, (lower, upper) = axis.to_reported(u), axis.to_reported(limits)
        unbounded = UNBOUNDED.format(noun=quantity.noun)
        notes = np.array(["", unbounded, EXTRAPOLATED, f"{unbounded}; {EXTRAPOLATED}"])
        note = notes[np.isinf(limits).any(axis=0) + 2 * ((dose < lowest) | (dose > highest))]
        return {
            "quantity": f"ED{100 * p:g}",
            "estimate": dose,
            "se": errors * dose if axis.logarithmic else errors,
            "lower": lower,
            "upper": upper,
            "note": np.where(np.isnan(u), UNREACHABLE, note),
        }
