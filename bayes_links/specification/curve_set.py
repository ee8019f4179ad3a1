"""One design under each of several monotone curves."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

from bayes_links.design.table import TableLike, convert_to_frame
from bayes_links.errors import FormulaError, check_choice, format_list
from bayes_links.likelihood.curves.dose_effect import MEASUREMENT_CURVES
from bayes_links.likelihood.curves.registry import CURVES, DEFAULT_CURVES, LITTER_CURVES
from bayes_links.likelihood.responses.measurements import MEASUREMENT_RESPONSES
from bayes_links.messages import Option
from bayes_links.priors.joint import normalise_prior_names
from bayes_links.specification.litter_defaults import (
    can_sum_by_litter,
    find_missing_litter_term,
    select_litter_options,
)
from bayes_links.specification.options import parse_options
from bayes_links.specification.regression import RegressionSpecification, read_study


def build_curve_specifications(
    formula: str, data: TableLike, curves: Iterable[str] | None, model_options: Mapping[str, Any]
) -> tuple[dict[str, RegressionSpecification], dict[str, str]]:
    """The specification under each curve, and the curves that the options rule out, with the
    reason."""
    options = dict(model_options)
    is_measurement = options.get("family") in MEASUREMENT_RESPONSES
    defaults = MEASUREMENT_CURVES if is_measurement else DEFAULT_CURVES
    names = list(defaults if curves is None else [curves] if isinstance(curves, str) else curves)
    if not names or options.keys() & {"link", "curve", "maximum"}:
        raise FormulaError(
            t"Name the curves in {Option('curves')}, or leave it out for all of them. They take "
            t"the place of {Option('link')}, {Option('curve')} and {Option('maximum')}."
        )
    for name in names:
        check_choice("curve", name, MEASUREMENT_CURVES if is_measurement else CURVES)
    priors, missing = options.pop("priors", None), options.pop("missing", "raise")
    if options.get("rho_by"):
        options.setdefault("family", "beta_binomial")
    if options.get("family") in ("normal", "lognormal"):
        options["variance"] = options.get("variance") or "dose"
    if (litter_curves := LITTER_CURVES.keys() & set(names)) and len(names) > 1:
        raise FormulaError(
            f"{format_list(sorted(litter_curves))} cannot be averaged with other curves. For "
            f"litters, the "
            "default log_logistic and weibull are the same curves without a covariate."
        )
    first = names[0] if litter_curves else "power" if is_measurement else "quantal_linear"
    requested, has_family = parse_options(**options, curve=first), bool(options.get("family"))
    design, parsed = read_study(formula, data, requested, missing)
    term = find_missing_litter_term(
        design, convert_to_frame(data), same_litter=requested.same_litter
    )
    if term and not (litter_curves and requested.family == "binomial"):
        design, parsed = read_study(formula + term, data, requested, missing)
        # Summed by litter, controls can vary too, which they cannot under an effect on the dose.
        if not has_family and can_sum_by_litter(design):
            beta_binomial = replace(requested, family="beta_binomial")
            design, parsed = read_study(formula + term, data, beta_binomial, missing)
    if not has_family:
        parsed = select_litter_options(design, parsed)
    linear = RegressionSpecification.from_design(design, parsed)
    linear.require_likelihood()
    specifications, failures = {}, {}
    for name in names:
        try:
            specifications[name] = linear.with_curve(name, priors)
        except FormulaError as error:
            failures[name] = str(error)
    if not specifications:
        raise FormulaError(next(iter(failures.values())))
    known = {name for own in specifications.values() for name in own.priors.marginals}
    for name in normalise_prior_names(priors):
        check_choice("prior of a curve", name, sorted(known))
    return specifications, failures
