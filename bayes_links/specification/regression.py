"""The specification of a regression of a binary, binomial, multinomial or ordinal response."""

from collections.abc import Collection, Hashable
from dataclasses import dataclass, replace
from typing import Any, Self

from bayes_links.design.categories import read_categories
from bayes_links.design.controls import (
    describe_control_dispersion,
    falls_from_maximum,
    validate_controls,
    validate_not_falling,
    validate_positive_logs,
)
from bayes_links.design.curve_formula import move_dose_to_offset
from bayes_links.design.design import Design, build_design
from bayes_links.design.effective_counts import apply_design_effect, get_design_effect_column
from bayes_links.design.formula import Formula, parse_formula
from bayes_links.design.litter_totals import sum_fetuses_by_litter
from bayes_links.design.new_rows import read_new_design
from bayes_links.design.response import read_measurements, read_response
from bayes_links.design.table import TableLike, build_model_table, convert_to_frame, select
from bayes_links.errors import DataError, FormulaError
from bayes_links.likelihood.curves.registry import CURVES, LITTER_CURVES
from bayes_links.likelihood.layout import build_variable_names
from bayes_links.likelihood.likelihood import Likelihood
from bayes_links.likelihood.responses.base import Response
from bayes_links.likelihood.responses.curve_response import CurveResponse
from bayes_links.likelihood.responses.measurements import MEASUREMENT_RESPONSES
from bayes_links.links.base import Link
from bayes_links.messages import Option
from bayes_links.priors.curves import CurvePriors
from bayes_links.priors.dose_effect import DoseEffectPriors
from bayes_links.priors.doses import build_link_priors, find_named_dose
from bayes_links.priors.joint import Priors, UserPriors, normalise_prior_names
from bayes_links.specification.base import Specification
from bayes_links.specification.composition import compose_likelihood
from bayes_links.specification.options import CATEGORICAL_FAMILIES, RegressionOptions, parse_options


@dataclass(frozen=True, eq=False)
class RegressionSpecification(Specification):
    design: Design
    likelihood: Likelihood[CurveResponse]
    options: RegressionOptions

    @classmethod
    def from_design(
        cls, design: Design, options: RegressionOptions, priors: UserPriors | None = None
    ) -> Self:
        given = normalise_prior_names(priors)
        if levels := design.response.levels:
            options = replace(options, levels=levels)
        likelihood = compose_likelihood(design, options, given)
        return cls(design, likelihood, _build_priors(likelihood, options, given), options)

    @property
    def family(self) -> str:
        return self.options.family

    @property
    def title(self) -> str:
        options = self.options
        parts = [self.design.formula.text, f"{options.link} link"]
        if options.curve:
            parts[1] = f"{options.curve} curve"
        parts += [options.family] * (options.family != "binomial")
        for name, value in (("background", options.background), ("maximum", options.maximum)):
            by = f" by {options.background_by}" * bool(
                name == "background" and options.background_by
            )
            parts += [f"{name} {'estimated' if value is True else value}{by}"] * bool(value)
        free = "all terms" if options.nonparallel is True else ", ".join(options.nonparallel or ())
        return ", ".join(parts + [f"nonparallel in {free}"] * bool(free))

    @property
    def arguments(self) -> dict[str, Any]:
        arguments = {"formula": self.design.formula.text, **vars(self.options)}
        implied: tuple[str, ...] = ("link", "maximum") if self.options.curve else ("restricted",)
        implied += ("link",) * self.design.response.is_measurement
        return {name: value for name, value in arguments.items() if name not in implied}

    def describe_data(self) -> list[str]:
        return self.design.describe() + describe_control_dispersion(self.design)

    def read_new_design(self, data: TableLike) -> tuple[Design, bool]:
        """Other rows, and whether they have the response."""
        own = self.options
        return read_new_design(
            self.design,
            data,
            event=own.event,
            design_effect=own.design_effect,
            rho_by=own.rho_by,
            family=own.family,
        )

    def with_link(self, link: Link, priors: UserPriors | None = None) -> Self:
        """With those of `priors`, by default its own, that name a parameter under that link."""
        if self.design.response.is_measurement:
            raise FormulaError(
                f"The {self.family} family has one link. Rank formulas with compare(), or curves "
                f"with compare_curves()."
            )
        if self.options.curve:
            raise FormulaError(
                "A curve has no link to replace. To rank curves, use compare_curves()."
            )
        given = normalise_prior_names(self.priors.given if priors is None else priors)
        likelihood = compose_likelihood(
            self.design, options := replace(self.options, link=link), given
        )
        given = _select_priors(given, likelihood.layout.names)
        return type(self)(self.design, likelihood, build_link_priors(likelihood, given), options)

    def with_curve(self, curve: str, priors: UserPriors | None = None) -> Self:
        """For a model with a curve: another one, with those of `priors` that apply to it."""
        arguments: dict[str, Any] = self.arguments | {"curve": curve}
        del arguments["formula"]
        options = parse_options(**arguments)
        likelihood = compose_likelihood(self.design, options, ())
        given = _select_priors(normalise_prior_names(priors), likelihood.layout.auxiliary)
        return type(self)(
            self.design, likelihood, _build_priors(likelihood, options, given), options
        )

    def with_terms(
        self, terms: str, data: TableLike | None = None, *, keep_controls: bool = False
    ) -> Self:
        """With other fixed terms and the default priors. With `keep_controls`, controls stay at
        their asymptote even if the dose term is gone, so that the models are nested."""
        old, options = self.design, replace(self.options, same_litter=True)
        formula = parse_formula(
            old.formula.rewrite(terms if "1" in old.terms.indices else f"0 + {terms}")
        )
        at_maximum = None
        if keep_controls and old.patterns.control.any():
            own, doses, at_maximum = (
                formula.covariates,
                old.terms.columns.logged,
                old.controls_at_maximum,
            )
            own = replace(own, logged=own.logged + doses, numeric=own.numeric + doses)
            formula = replace(formula, covariates=own)
        if (column := old.terms.columns.background_by) in old.terms.columns.factors:
            options = replace(options, background_by=f"C(`{column}`)")
        design = read_design(
            formula, old.data if data is None else data, options, "raise", at_maximum
        )
        if not isinstance(options.nonparallel, bool):
            free = (
                t for t in map(old.terms.find, options.nonparallel) if t in design.terms.indices
            )
            options = replace(options, nonparallel=tuple(free))
        return self.from_design(design, options)


def _build_priors(likelihood: Likelihood, options: RegressionOptions, given: UserPriors) -> Priors:
    if not options.curve:
        return build_link_priors(likelihood, given)
    if options.family in MEASUREMENT_RESPONSES:
        return DoseEffectPriors(likelihood, given)
    return CurvePriors(likelihood, given, CURVES[options.curve])


def _select_priors(priors: UserPriors, names: Collection[str]) -> UserPriors:
    """Those of these parameters, and any on a dose."""
    return {name: own for name, own in priors.items() if name in names or find_named_dose([name])}


def read_design(
    formula: Formula,
    data: TableLike,
    options: RegressionOptions,
    missing: str,
    controls_at_maximum: bool | None = None,
    prior_names: Collection[str] = (),
) -> Design:
    """Unless `controls_at_maximum` is given, the data decide it."""
    if options.curve:
        logged = options.family not in MEASUREMENT_RESPONSES
        formula, controls_at_maximum = move_dose_to_offset(formula, data, logged=logged), False
    if (
        (covariate := options.litter_covariate)
        and covariate not in formula.covariates.names
        and options.curve != "nctr"
    ):
        added = parse_formula(formula.rewrite(f"{formula.parts[1]} + `{covariate}`"))
        formula = replace(move_dose_to_offset(added, data), text=formula.text)
    formula, has_background = (
        formula.with_background_by(options.background_by),
        bool(options.background),
    )
    table, dropped = build_model_table(
        data,
        formula.list_columns_with(options.rho_by, get_design_effect_column(options.design_effect)),
        missing,
    )
    if options.family in CATEGORICAL_FAMILIES:
        response = read_categories(
            formula, table, options.levels, ordered=options.family == "ordinal"
        )
    elif options.family in MEASUREMENT_RESPONSES:
        response = read_measurements(formula, table, options.family)
        validate_positive_logs(formula, table)
    else:
        response = read_response(formula, table, options.event, whole=not options.design_effect)
    if options.design_effect:
        if formula.groups or response.trials.max() <= 1:
            raise FormulaError(
                t"{Option('design_effect')} needs the totals of dose groups, as in `affected | "
                t"trials(n)`, and no group term."
            )
        response = apply_design_effect(response, table, options.design_effect)

    def has_priors(coefficients: list[str]) -> bool:
        without_prior = set(build_variable_names(coefficients, [])) - set(prior_names)
        return not response.levels and len(without_prior) <= bool(
            find_named_dose(prior_names, coefficients)
        )

    design = build_design(
        formula, table, dropped, response, same_litter=options.same_litter, has_priors=has_priors
    )
    design = (
        replace(design, litter_covariate=options.litter_covariate)
        if options.litter_covariate
        else design
    )
    if options.litter_covariate and options.litter_covariate not in design.terms.numeric:
        raise DataError(
            t"{Option('litter_covariate')} needs a numeric column, such as the number of implants."
        )
    if options.maximum and formula.covariates.logged:
        if controls_at_maximum is None:
            controls_at_maximum = falls_from_maximum(design, has_background=has_background)
        design = replace(design, controls_at_maximum=controls_at_maximum)
    validate_controls(design, has_background=has_background)
    if not design.controls_at_maximum and design.patterns.control.any():
        validate_not_falling(design)
    return design


def require_regression(specification: Specification, method: str) -> RegressionSpecification:
    if not isinstance(specification, RegressionSpecification):
        raise FormulaError(
            f"{method} does not apply to {specification.likelihood.response.description}: it is "
            f"defined for one response with a formula. Use summary() or predict()."
        )
    return specification


def require_response[R: Response](specification: Specification, kind: type[R], method: str) -> R:
    """The specification's response, if it is of the kind that `method` applies to."""
    if not isinstance(response := specification.likelihood.response, kind):
        raise FormulaError(
            t"{method} needs {kind.description}, not the {specification.family} family."
        )
    return response


def read_study(
    text: str,
    data: TableLike,
    options: RegressionOptions,
    missing: str,
    prior_names: Collection[str] = (),
) -> tuple[Design, RegressionOptions]:
    """With single fetuses summed by litter if the family needs counts, and with the options that
    depend on the data."""
    formula, dropped, fetus_arguments = parse_formula(text), list[Hashable](), {}
    if options.family.endswith("_binomial") and formula.groups and formula.trials is None:
        response = select(convert_to_frame(data), [formula.response], FormulaError)[
            formula.response
        ]
        if not response.astype(str).str.contains("/").any() or options.event is not None:
            others = options.rho_by, options.litter_covariate or options.background_by
            fetus_arguments = {
                "formula": text,
                "data": convert_to_frame(data).copy(deep=False),
                "event": options.event,
                "missing": missing,
            }
            formula, data, dropped = sum_fetuses_by_litter(
                formula, data, options.event, missing, others
            )
            options = replace(options, event=None)
    if options.curve in LITTER_CURVES:
        if formula.groups or options.family == "quasi_binomial":
            raise FormulaError(
                f"The {options.curve} curve takes one row of counts for each litter and no group "
                "term, or one row for each fetus and (1 | litter)."
            )
        if options.family == "beta_binomial" and not options.rho_by:
            options = replace(options, rho_by=move_dose_to_offset(formula, data).covariates.dose)
    design = read_design(formula, data, options, missing, None, prior_names)
    design.dropped.extend(dropped)
    if (
        options.curve in LITTER_CURVES
        and options.family == "beta_binomial"
        and design.response.weights.sum() == design.covariates[design.terms.columns.dose].nunique()
    ):
        raise DataError(
            t"The {options.curve} curve needs a row for each litter, and the data have one for "
            t"each dose. For such totals, use compare_curves() with {Option('design_effect')}."
        )
    return replace(design, fetus_arguments=fetus_arguments) if fetus_arguments else design, options


def build_regression(
    formula: str,
    data: TableLike,
    options: RegressionOptions,
    priors: UserPriors | None,
    missing: str = "raise",
) -> RegressionSpecification:
    design, options = read_study(formula, data, options, missing, normalise_prior_names(priors))
    return RegressionSpecification.from_design(design, options, priors)
