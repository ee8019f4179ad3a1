"""What a study shows, which decides how its benchmark dose is to be read."""

from dataclasses import dataclass
from typing import Self, cast

import numpy as np

from bayes_links.analysis.curve_average import CurveAverage
from bayes_links.analysis.misfit import MAX_P_VALUE, describe_fit_misfit
from bayes_links.analysis.outliers import describe_outliers
from bayes_links.analysis.trend import test_trend
from bayes_links.bayes.summaries import compute_quantiles
from bayes_links.design.design import Design
from bayes_links.display import format_dose, join_notes
from bayes_links.errors import DataError, format_list
from bayes_links.likelihood.curves.base import REFERENCE_RISK
from bayes_links.priors.curves import CurvePriors

STRONG_EVIDENCE, WEAK_EVIDENCE = 10.0, 3.0
"""Bayes factors for a dose effect. The first is EFSA's threshold."""
CLEAR_TREND_P = 0.01
"""One-sided."""
RESPONSE_Z = 1.96
"""For one group against the lowest: a one-sided p of 0.025."""
FULL_RESPONSE_SHARE = 0.8
"""Of the rise seen at the higher doses. A lowest dose that shows this much leaves the curve below
it unknown."""
MIN_CHECKED_WEIGHT = 0.01
"""A lighter curve that fits does not vouch for the average."""
SATURATED = "full response at the lowest dose"
PRIOR_DECIDES = "The prior sets the BMD and BMDL, which may be far too high. Test lower doses."
NO_FIT = (
    "no curve fits",
    (
        f"No monotone curve fits these data (p < {MAX_P_VALUE} for each), so the limits are "
        "unreliable. Look for an outlying group, a downturn at high doses, or pooled litters."
    ),
)


@dataclass(frozen=True)
class Verdict:
    status: str
    reading: str
    """How the doses are to be read."""
    caveats: tuple[str, ...] = ()

    @property
    def explanation(self) -> str:
        return " ".join([self.reading, *(f"Note that {caveat}." for caveat in self.caveats)])

    @property
    def note(self) -> str:
        """For a table of doses."""
        return join_notes(self.status * (self.status != "dose effect"), *self.caveats)


@dataclass(frozen=True)
class _DoseGroups:
    """The totals at each dose, lowest first."""

    doses: np.ndarray
    events: np.ndarray
    trials: np.ndarray

    @classmethod
    def from_design(cls, design: Design) -> Self:
        response = design.response
        used = response.trials * response.weights > 0
        doses, group = np.unique(
            design.typed.values[str(design.terms.columns.dose)][used], return_inverse=True
        )
        events, trials = (
            np.bincount(group, (x * response.weights)[used])
            for x in (response.events, response.trials)
        )
        return cls(doses, events, trials)

    @property
    def responding(self) -> np.ndarray:
        """Which groups are above the first, significantly and by over the reference extra risk."""
        events, trials, risks = self.events, self.trials, self.events / self.trials
        pooled = (events + events[0]) / (trials + trials[0])
        error = np.sqrt(pooled * (1 - pooled) * (1 / trials + 1 / trials[0]))
        return risks - risks[0] > np.maximum(RESPONSE_Z * error, REFERENCE_RISK * (1 - risks[0]))

    @property
    def is_saturated(self) -> bool:
        """Whether the lowest dose shows nearly all the rise. Without controls, that is from 0."""
        events, trials, first = self.events, self.trials, int(self.doses[0] == 0)
        background, lowest = first * events[0] / trials[0], events[first] / trials[first]
        error = np.sqrt(REFERENCE_RISK * (1 - REFERENCE_RISK) / trials[0])
        pooled = _DoseGroups(
            self.doses[:2], *(np.array([x[0], x[1:].sum()]) for x in (events, trials))
        )
        responds = pooled.responding[1] if first else lowest > REFERENCE_RISK + RESPONSE_Z * error
        start = min(first + 1, len(trials) - 1)
        higher = events[start:].sum() / trials[start:].sum()
        return bool(responds and lowest - background >= FULL_RESPONSE_SHARE * (higher - background))


def describe_average_misfit(average: CurveAverage) -> str:
    heavy = (name for name, weight in average.weights.items() if weight >= MIN_CHECKED_WEIGHT)
    if all(describe_fit_misfit(average.samples[name].estimator) for name in heavy):
        return f"no curve fits the data (p < {MAX_P_VALUE} for each), so the limits are unreliable"
    return ""


def judge_study(average: CurveAverage, *, has_misfit: bool) -> Verdict:
    if average.specification.design.response.is_measurement:
        return _judge_measurements(average, has_misfit=has_misfit)
    design, bmd = average.specification.design, _find_typical_bmd(average)
    groups, caveats = _DoseGroups.from_design(design), []
    status, reading = _classify_study(average, groups, bmd, has_misfit=has_misfit)
    if status != "dose effect" and len(
        below := groups.doses[groups.responding & (groups.doses < bmd)]
    ):
        caveats.append(
            f"the group at {format_dose(below[0])}, below the BMD10, already shows over 10% extra "
            f"risk"
        )
    if groups.doses[0] == 0 and groups.events[0] == groups.trials[0]:
        caveats.append("every control responded, so the prior alone sets the extra risk")
    if has_misfit and status != "no curve fits":
        caveats.append("no curve fits")
    if others := [name for name in design.covariates if name != design.terms.columns.dose]:
        caveats.append(f"the verdict is of all values of {format_list(others)} together")
    return Verdict(status, reading, tuple(caveats))


def _classify_study(
    average: CurveAverage, groups: _DoseGroups, bmd: float, *, has_misfit: bool
) -> tuple[str, str]:
    if _falls_with_dose(average.specification.design) and not groups.responding.any():
        return "falling response", (
            f"The response falls as the dose rises (p < {CLEAR_TREND_P}), so there is no benchmark "
            "dose, and the BMDL bounds only a rise. If the fall is the harm, count the other "
            "outcome."
        )
    if has_misfit:
        return NO_FIT
    if groups.is_saturated:
        lowest = format_dose(groups.doses[groups.doses > 0][0])
        unknown = " Without controls it cannot be told from a background." * bool(groups.doses[0])
        return (
            SATURATED,
            f"The response is already full at the lowest dose, {lowest}.{unknown} {PRIOR_DECIDES}",
        )
    return _classify_evidence(average, is_beyond_doses=bmd > groups.doses[-1])


def _judge_measurements(average: CurveAverage, *, has_misfit: bool) -> Verdict:
    design = average.specification.design
    if has_misfit:
        outliers = describe_outliers(next(iter(average.samples.values())).estimator)
        return Verdict(*NO_FIT, (outliers,) * bool(outliers))
    (status, reading), groups = (
        _classify_evidence(average, is_beyond_doses=True),
        _DoseGroups.from_design(design),
    )
    if groups.doses[0] > 0:
        return Verdict(
            "no controls",
            f"Without controls the mean at dose 0 is an extrapolation. {PRIOR_DECIDES}",
        )
    means, lowest = groups.events / groups.trials, groups.doses[1]
    higher = np.average(means[2:], weights=groups.trials[2:]) if len(means) > 2 else means[1]
    if (
        status == "dose effect"
        and (means[1] - means[0]) * (higher - means[0])
        >= FULL_RESPONSE_SHARE * (higher - means[0]) ** 2
    ):
        return Verdict(
            SATURATED,
            f"The effect is already full at the lowest dose, {format_dose(lowest)}. "
            f"{PRIOR_DECIDES}",
        )
    return Verdict(status, reading)


def _classify_evidence(average: CurveAverage, *, is_beyond_doses: bool) -> tuple[str, str]:
    factor = np.exp(min(average.log_bayes_factor, 100.0))
    evidence = "above 1,000" if factor > 1000 else format_dose(factor, 2)
    if factor < WEAK_EVIDENCE and is_beyond_doses:
        return "no dose effect", (
            f"No dose effect is shown (Bayes factor {evidence}). The BMDL is a lower bound for the "
            "benchmark dose. The BMD and BMDU are extrapolations that the prior sets."
        )
    if factor < STRONG_EVIDENCE:
        return "weak evidence", (
            f"The evidence for a dose effect is weak (Bayes factor {evidence}). Read the BMDL as a "
            "bound, since the BMD and BMDU depend on the prior."
        )
    return "dose effect", f"The data show a dose effect (Bayes factor {evidence})."


def _falls_with_dose(design: Design) -> bool:
    dose = design.terms.columns.dose
    try:
        return test_trend(design, dose, None).p_value > 1 - CLEAR_TREND_P
    except DataError:  # The rows are too few to give their own variance.
        return test_trend(design, dose, None, binomial=True).p_value > 1 - CLEAR_TREND_P


def _find_typical_bmd(average: CurveAverage) -> float:
    """The averaged posterior's median of the BMD that carries the prior."""
    draws = [average.samples[name].estimator.draws for name in average.weights]
    bmds = [cast(CurvePriors, own.priors).decode_bmd(own.points[0]) for own in draws]
    sizes = np.array([len(own) for own in bmds])
    weights = np.repeat([*average.weights.values()] / sizes, sizes)
    return float(compute_quantiles(np.concatenate(bmds), [0.5], weights)[0])
