"""Composing the likelihood that a regression's options call for."""

from collections.abc import Collection, Sequence
from dataclasses import replace

import numpy as np

from bayes_links.design.design import Design
from bayes_links.design.groups import read_grouping
from bayes_links.errors import DataError, FormulaError
from bayes_links.likelihood.curve import Curve
from bayes_links.likelihood.curves.dose_effect import DoseEffect
from bayes_links.likelihood.curves.nctr import add_hazard_covariate
from bayes_links.likelihood.effects.integrator import GroupIntegrator
from bayes_links.likelihood.effects.terms import GroupEffects
from bayes_links.likelihood.likelihood import Likelihood
from bayes_links.likelihood.responses.beta_binomial import BetaBinomial
from bayes_links.likelihood.responses.binomial import Binomial
from bayes_links.likelihood.responses.bivariate import SIGMA
from bayes_links.likelihood.responses.categories import CategoryResponse
from bayes_links.likelihood.responses.counts import CountResponse
from bayes_links.likelihood.responses.curve_response import CurveResponse
from bayes_links.likelihood.responses.measurements import (
    MEASUREMENT_RESPONSES,
    SD_RATIO,
    MeasurementResponse,
    build_mean_link,
)
from bayes_links.likelihood.responses.multinomial import Multinomial
from bayes_links.likelihood.responses.ordinal import Ordinal
from bayes_links.links.base import Link
from bayes_links.messages import Option
from bayes_links.specification.options import CATEGORICAL_FAMILIES, RegressionOptions

MAX_CORRELATIONS = 20
"""Under `rho_by`. More than this is not a column of dose groups."""
MAX_COEFFICIENTS = 1_000
"""Of a categorical response, whose information matrix grows with their square."""


def compose_likelihood(
    design: Design, options: RegressionOptions, prior_names: Collection[str]
) -> Likelihood[CurveResponse]:
    """`prior_names` are those of the parameters that have a prior of their own."""
    if reason := describe_unsupported_link(design, options.link):
        raise FormulaError(reason)
    link = options.link.mirrored if options.family == "ordinal" else options.link
    if measurement := MEASUREMENT_RESPONSES.get(options.family):
        curve = _build_measurement_curve(design, measurement, options)
    else:
        curve = Curve.from_design(design, link, options.background, options.maximum)
    if options.curve == "nctr" and options.litter_covariate:
        curve = add_hazard_covariate(curve, design)
    effects = GroupEffects.from_design(design) if design.groups else None
    curve = effects.add_parameters(curve, design) if effects else curve
    response: CurveResponse
    if measurement:
        response = measurement(design, curve)
    elif options.family in CATEGORICAL_FAMILIES:
        response = _build_category_response(design, curve, options.nonparallel, prior_names)
    else:
        response = _build_count_response(design, curve, options)
    return Likelihood(
        response, GroupIntegrator.from_response(response, effects) if effects else None
    )


def describe_unsupported_link(design: Design, link: Link) -> str:
    """Why this link cannot be used with the design's random effects, or nothing if it can."""
    if not (design.terms.slopes and link.bounded):
        return ""
    return (
        f"Random slopes cannot be integrated under the {link} link, whose support is bounded. "
        "Choose a link with unbounded support, or a random intercept alone."
    )


def _build_measurement_curve(
    design: Design, kind: type[MeasurementResponse], options: RegressionOptions
) -> Curve:
    data = design.response
    location, scale = kind.standardise(data)
    if not np.ptp(data.values[data.weights > 0]) and kind.is_gaussian:
        raise DataError(f"{data.event!r} is {data.values[0]:g} in every row, so nothing varies.")
    curve = Curve.from_design(design, build_mean_link(kind.link_name, location, scale))
    if options.curve:
        if not np.ptp(doses := design.patterns.offset[:, 0]):
            raise DataError(f"A curve needs several values of {design.terms.columns.dose!r}.")
        effect = DoseEffect(options.curve, float(doses.max()))
        curve = replace(
            curve, predictor=replace(curve.predictor, mean_offset=0.0, dose_effect=effect)
        )
        curve = curve.with_parameters(
            effect.declare_parameters(restricted=options.restricted), {"change": 1.0}
        )
    if kind.is_gaussian:
        curve = curve.with_parameters(
            {"sigma": SIGMA} | ({"sd_ratio": SD_RATIO} if options.variance else {}), {"sigma": 1.0}
        )
    return curve


def _build_category_response(
    design: Design, curve: Curve, nonparallel: Sequence[str] | bool, prior_names: Collection[str]
) -> CategoryResponse:
    terms, line_count = design.terms, len(design.response.levels) - 1
    columns = list(range(1, len(terms.names))) if nonparallel is True else []
    for term in [] if isinstance(nonparallel, bool) else nonparallel:
        columns += [j for j in terms.indices[terms.find(term)] if j and j not in columns]
    if line_count * len(columns if design.response.ordered else terms.names) > MAX_COEFFICIENTS:
        raise DataError(
            f"The model would have over {MAX_COEFFICIENTS} coefficients. Merge some categories, "
            "or use fewer terms."
        )
    if len(design.groups) > 1 or terms.slopes:
        raise FormulaError(
            "A model of categories takes one random intercept, such as (1 | litter)."
        )
    if design.response.ordered:
        # A threshold with a prior of its own is placed from the one below, so the first leads.
        centred = not any(name.startswith("threshold[") for name in prior_names)
        return Ordinal(design, curve, columns, centred)
    if curve.link.name != "logit" or terms.columns.offsets:
        raise FormulaError(
            t"The multinomial family has the logit link and no offset. For another "
            t"link or for an offset, use {Option('family', 'ordinal')} or model one "
            t"category at a time."
        )
    return Multinomial(design, curve)


def _build_count_response(
    design: Design, curve: Curve, options: RegressionOptions
) -> CountResponse:
    if (family := options.family) == "binomial":
        return Binomial(design, curve)
    if groups := design.groups:
        has_replicates = np.bincount(groups[0].member, design.response.weights).max() > 1
        if family == "quasi_binomial" or not has_replicates:
            raise FormulaError(
                t"The {family} family takes each row as a litter, in place of a random effect. "
                t"Remove (1 | {groups[0].name}), or use {Option('family', 'binomial')}. A "
                t"beta-binomial takes a group term only if groups hold several rows."
            )
    if design.response.trials.max() < 2:
        raise DataError(
            t"The {family} family needs one row of counts for each litter, as in `affected | "
            t"trials(n)`. Sum the pups by litter, or use {Option('family', 'binomial')} with (1 | "
            t"litter)."
        )
    if family == "quasi_binomial":
        return Binomial(design, curve)
    by = None if options.rho_by is None else read_grouping((options.rho_by,), design.data)
    if by and len(by.labels) > MAX_CORRELATIONS:
        raise DataError(
            t"Column {options.rho_by!r} has {len(by.labels)} values, and {Option('rho_by')} allows "
            t"{MAX_CORRELATIONS}. Name the column that holds the dose group."
        )
    return BetaBinomial(design, curve, by)
