"""The rules for controls: rows at dose 0 under a logarithm, where the curve is 0."""

import numpy as np
import pandas as pd
from scipy.special import chdtrc

from bayes_links.arrays import ignore_float_errors
from bayes_links.design.collapse import find_unique_rows
from bayes_links.design.design import Design
from bayes_links.design.formula import Formula
from bayes_links.design.table import Tabular
from bayes_links.design.values import validate_rows
from bayes_links.errors import DataError
from bayes_links.messages import Message, Option

CLEAR_FALL_Z = 2.0
"""A fall of this many standard errors is taken as real: one-sided p = 0.023."""


def falls_from_maximum(design: Design, *, has_background: bool) -> bool:
    """For a model with an upper asymptote: whether that, and not the background, is the risk at
    dose 0. Unless the dosed rows clearly rise, it is if the response clearly falls with log dose,
    or if no background could explain controls that respond more than the dosed."""
    control = design.patterns.control[design.pattern]
    doses = design.typed.values[design.terms.columns.logged[0]]
    if _compute_score_z(design, np.log(np.where(control, 1.0, doses)), ~control) > CLEAR_FALL_Z:
        return False
    excess = _compute_score_z(design, control.astype(float), np.ones_like(control))
    if excess > CLEAR_FALL_Z * has_background:
        return True
    return not excess < 0 and _find_falling_dose(design) is not None


@ignore_float_errors()
def _compute_score_z(design: Design, x: np.ndarray, used: np.ndarray) -> float:
    """Mantel's statistic for a rise with `x` in the `used` rows, within the levels of the factors,
    or across them if `x` varies within none."""
    response, factors = (
        design.response,
        [pd.factorize(design.covariates[n])[0] for n in design.terms.levels],
    )
    events, trials = (
        count * response.weights * used for count in (response.events, response.trials)
    )
    for keys in (factors, []):
        stratum = find_unique_rows(np.zeros(len(x)), *keys)[0]
        size = np.maximum(np.bincount(stratum, trials), 1e-300)
        mean, risk = ((np.bincount(stratum, v) / size)[stratum] for v in (x * trials, events))
        if (variance := np.sum(trials * (x - mean) ** 2 * risk * (1 - risk))) > 1e-12:
            return float(events @ (x - mean) / np.sqrt(variance))
    return 0.0


def validate_controls(design: Design, *, has_background: bool) -> None:
    control = design.patterns.control[design.pattern]
    if not control.any() or design.controls_at_maximum:
        return
    response = design.response
    if response.levels and not response.ordered:
        validate_positive_logs(design.formula, design.covariates)
    if not has_background:
        problem = "controls above the lowest level" if response.levels else "responding controls"
        known = ", or give its known value" * (not response.levels)
        validate_rows(
            design.data[design.formula.response],
            control & (response.events * response.weights > 0),
            Message(t"has {problem}, which a curve in log dose makes impossible,"),
            Message(t"Pass {Option('background', True)} to estimate the natural response{known}."),
        )


def validate_positive_logs(formula: Formula, frame: Tabular) -> None:
    """For the responses that have no lower asymptote for a control."""
    for name in formula.covariates.logged:
        hint = f"Use {name} without the logarithm, or log1p({name})."
        validate_rows(frame[name], frame[name] == 0, "is 0 under a logarithm", hint)


def validate_not_falling(design: Design) -> None:
    """Reject a curve that falls with log dose, for a use that needs it to be 0 at dose 0."""
    hint = "Count the other outcome (the dead in place of the living)"
    if design.controls_at_maximum:
        raise DataError(
            f"The response falls as {design.terms.columns.logged[0]!r} rises, and a benchmark "
            f"dose is that of a rise. {hint}."
        )
    if name := _find_falling_dose(design):
        raise DataError(
            t"The response falls as {name!r} rises, but under a logarithm the curve is 0 at "
            t"dose 0. {hint}, pass {Option('maximum', True)} for a curve that falls from the "
            t"controls' risk, or use {name} without the logarithm."
        )


def _find_falling_dose(design: Design) -> str | None:
    """The first logged covariate with which the response clearly falls.

    The slope is that of a linear probability fit at the lowest dose, for each pattern.
    """
    # A curve's dose has no coefficient.
    if not (
        names := [
            n for n in dict.fromkeys(design.terms.columns.logged) if n != design.terms.columns.dose
        ]
    ):
        return None
    events, trials = (total * ~design.patterns.control for total in design.totals)
    mean = events.sum() / trials.sum()
    coordinates = events @ design.patterns.matrix / trials.sum()
    dosed = design.covariates[~design.patterns.control[design.pattern]]
    scores = _compute_cluster_scores(design, coordinates)
    for name in names:
        others = dosed.assign(**{name: dosed[name].min()}).drop_duplicates()
        low, high = (others.assign(**{name: others[name] * factor}) for factor in (1, 1.001))
        change = design.rows(high, checked=False).matrix - design.rows(low).matrix
        variance = (change**2).sum(axis=1) * mean * (1 - mean) / trials.sum()
        error = np.sqrt(np.maximum(variance, np.vecdot(change @ (scores.T @ scores), change)))
        if np.any(change @ coordinates < -CLEAR_FALL_Z * error - 1e-12):
            return name
    return None


def _compute_cluster_scores(design: Design, coordinates: np.ndarray) -> np.ndarray:
    """(group, coordinate): each innermost group's score in a linear probability fit, scaled so
    that their squares sum to a cluster-robust variance. Without groups there are none."""
    if not design.groups:
        return np.empty((0, len(coordinates)))
    response, member, matrix = (
        design.response,
        design.groups[0].member,
        design.patterns.matrix[design.pattern],
    )
    weights = response.weights * ~design.patterns.control[design.pattern]
    residuals = weights * (response.events - response.trials * (matrix @ coordinates))
    scores = np.column_stack([np.bincount(member, residuals * column) for column in matrix.T])
    correction = len(scores) / max(len(scores) - len(coordinates), 1)
    return scores * np.sqrt(correction) / (weights @ response.trials)


def describe_control_dispersion(design: Design) -> list[str]:
    """A litter effect acts inside the link, and so cannot make control litters differ."""
    if design.response.levels or not design.groups or not design.patterns.control.any():
        return []
    response, control = design.response, design.patterns.control[design.pattern]
    events, trials = (
        np.bincount(design.groups[0].member, count * response.weights * control)
        for count in (response.events, response.trials)
    )
    events, trials, risk = (
        events[trials > 0],
        trials[trials > 0],
        events.sum() / max(trials.sum(), 1),
    )
    if not 0 < risk < 1 or len(trials) < 2:
        return []
    p_value = chdtrc(
        len(trials) - 1, np.sum((events - trials * risk) ** 2 / (trials * risk * (1 - risk)))
    )
    note = Message(
        t"The control litters vary more than binomially (p = {p_value:.2g}), which a litter effect "
        t"in log dose cannot describe. Use {Option('family', 'beta_binomial')}, with one row for "
        t"each litter."
    )
    return [note] if p_value < 0.05 else []
