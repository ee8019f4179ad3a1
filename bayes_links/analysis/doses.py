"""Tables of effective doses, benchmark doses and crossings."""

from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from itertools import product
from typing import cast

import numpy as np
import pandas as pd

from bayes_links.analysis.benchmark import flag_benchmarks
from bayes_links.analysis.dose_axis import DoseAxis, build_dose_axes
from bayes_links.analysis.dose_quantity import (
    MEASUREMENT_BMRS,
    DoseQuantity,
    Levels,
    Risk,
    Target,
    build_targets,
)
from bayes_links.analysis.groups import Litters, describe_scope, list_litters, select_curve
from bayes_links.analysis.measurement_dose import MeasurementDose, find_adverse_sign, validate_tail
from bayes_links.analysis.misfit import describe_fit_misfit
from bayes_links.analysis.source import Source
from bayes_links.design.controls import validate_not_falling
from bayes_links.design.effective_counts import SPECIES_REGRESSIONS
from bayes_links.design.reference_grid import find_dose_column
from bayes_links.design.table import TableLike
from bayes_links.design.values import validate_rows
from bayes_links.display import add_note, rename_covariate
from bayes_links.errors import DataError, FormulaError, check_choice, check_level
from bayes_links.estimator import Estimator
from bayes_links.likelihood.responses.measurements import MeasurementResponse, refuse_risk
from bayes_links.likelihood.responses.multinomial import Multinomial
from bayes_links.messages import Option
from bayes_links.specification.base import Specification
from bayes_links.specification.regression import (
    RegressionSpecification,
    require_regression,
    require_response,
)

RISK_LABELS = {
    "net": "net of background",
    "above_background": "net of background",
    "total": "background included",
    "extra": "extra",
    "added": "added",
    "relative": "relative change",
    "sd": "change in SDs",
    "hybrid": "extra",
}


@dataclass(frozen=True)
class DoseQuery:
    """The arguments that every table of doses takes."""

    dose: str | None
    at: TableLike | None
    level: float
    method: str | None
    litter: Litters = "population"
    grade: Hashable = None
    direction: str | None = None
    tail: float = 0.01


def build_dose_quantity(
    estimator: Estimator, axis: DoseAxis, targets: list[Target], litter: Hashable = "population"
) -> tuple[Estimator, DoseQuantity]:
    """The quantity, and the estimator of all that it depends on."""
    specification = require_regression(estimator.specification, "A dose")
    estimator, curve = select_curve(estimator, litter)
    curve = specification.likelihood.response.select_line(curve, targets[0].line)
    axis = axis.with_design(specification.design)
    if isinstance(response := specification.likelihood.response, MeasurementResponse):
        if targets[0].risk not in MEASUREMENT_BMRS:
            refuse_risk()
        return estimator, MeasurementDose(curve, axis, targets, response)
    if targets[0].risk == "added":
        complement = np.exp(curve.evaluate(estimator.best_point, axis.undosed)[1]).item()
        if (bmr := max(target.p for target in targets)) >= complement:
            raise DataError(
                f"An added risk of {bmr:g} cannot be reached, since the risk at dose 0 "
                f"is already {1 - complement:.3g}. Choose a lower bmr, or risk='extra'."
            )
    return estimator, DoseQuantity(curve, axis, targets)


def select_default_bmr(specification: Specification) -> float:
    """EPA's conventions: 5% for developmental studies, which have litters, and otherwise 10%."""
    has_litters = specification.design.groups or specification.family.endswith("_binomial")
    return (
        0.05
        if has_litters or specification.arguments.get("design_effect") in SPECIES_REGRESSIONS
        else 0.1
    )


def tabulate_effective_doses(
    source: Source, p: Levels, query: DoseQuery, *, net: bool
) -> pd.DataFrame:
    check_level(query.level)
    return _tabulate_lines(
        source, build_targets(p, select_net_risk(source) if net else "total"), query
    )


def select_net_risk(source: Source) -> Risk:
    # A fraction of one model's plateau is another level of risk than the same fraction of 1.
    # An average of curves may have pooled only its Hill curve, and must not change level then.
    is_curve_average = source.weights is not None and source.specification.options.curve
    has_mixed_maxima = is_curve_average or len({options.maximum for options in source.options}) > 1
    return "above_background" if has_mixed_maxima else "net"


def resolve_benchmark(
    specification: Specification, bmr: Levels | None, risk: str | None
) -> tuple[Levels, Risk]:
    """With the defaults for this response."""
    if not specification.formula_design.response.is_measurement:
        check_choice("risk", risk := risk or "extra", ["extra", "added"])
        return select_default_bmr(specification) if bmr is None else bmr, cast(Risk, risk)
    choices = ["relative"] if specification.family == "poisson" else MEASUREMENT_BMRS
    check_choice(f"risk for the {specification.family} family", risk := risk or "relative", choices)
    return MEASUREMENT_BMRS[risk] if bmr is None else bmr, cast(Risk, risk)


def build_benchmark_targets(
    specification: RegressionSpecification, bmr: Levels | None, risk: str | None, query: DoseQuery
) -> list[Target]:
    design, targets = (
        specification.design,
        build_targets(*resolve_benchmark(specification, bmr, risk)),
    )
    if not design.response.is_measurement:
        if query.direction is not None:
            raise FormulaError(
                "direction= is for a measurement. For a falling risk, count the other outcome."
            )
        return targets
    validate_tail(query.tail)
    response = require_response(specification, MeasurementResponse, "direction=")
    sign = find_adverse_sign(response, find_dose_column(design, query.dose), query.direction)
    return [replace(target, sign=sign, tail=query.tail) for target in targets]


def tabulate_benchmark_doses(
    source: Source, bmr: Levels | None, risk: str | None, query: DoseQuery
) -> pd.DataFrame:
    """`query.level` is one-sided."""
    specification, design = source.specification, source.specification.design
    specification.likelihood.response.list_grades(query.grade)
    targets = build_benchmark_targets(specification, bmr, risk, query)
    column = design.covariates[find_dose_column(design, query.dose)]
    hint = "A benchmark dose is measured from dose 0: give the dose itself, as in log(dose)."
    validate_rows(column, column < 0, "is negative", hint)
    if not design.response.is_measurement:
        validate_not_falling(design)
    elif column.name in design.terms.columns.logged:
        raise FormulaError(
            t"The mean at dose 0 is undefined under a logarithm. Use {column.name} itself, or "
            t"{Option('curve')}."
        )
    two_sided = 2 * check_level(query.level, 0.5) - 1
    return _tabulate_lines(source, targets, replace(query, level=two_sided))


def _describe_risk(target: Target) -> str:
    if target.risk == "hybrid":
        side = "lowest" if target.sign < 0 else "highest"
        return f"extra, of being among the {side} {100 * target.tail:g}% of controls"
    return RISK_LABELS[target.risk].replace("change", "fall" if target.sign < 0 else "rise")


def tabulate_by_model(
    estimators: Mapping[str, Estimator],
    weights: Mapping[str, float],
    tabulate: Callable[[Source], pd.DataFrame],
) -> pd.DataFrame:
    """Each model's own table of doses, in the order of `weights`."""
    tables = {
        name: add_note(
            tabulate(Source.from_estimator(estimators[name])), describe_fit_misfit(estimators[name])
        )
        for name in weights
    }
    table = pd.concat(tables, names=["model"]).droplevel(1)
    table.insert(0, "weight", [weights[name] for name in table.index], allow_duplicates=True)
    return table


def tabulate_crossings(
    estimator: Estimator, category: Hashable, other: Hashable, query: DoseQuery
) -> pd.DataFrame:
    if not isinstance(response := estimator.specification.likelihood.response, Multinomial):
        raise FormulaError(
            t"crossing() needs {Option('family', 'multinomial')}. For grades, effective_dose(0.5) "
            t"gives the dose at which half reach each."
        )
    check_level(query.level)
    targets = [Target(0.5, "net", response.find_level_pair(category, other), symmetric=True)]
    source, labels = Source.from_estimator(estimator), {"category": category, "other": other}
    return _tabulate_settings(source, targets, query, labels).drop(columns="p")


def _tabulate_lines(source: Source, targets: list[Target], query: DoseQuery) -> pd.DataFrame:
    likelihood, tables = source.specification.likelihood, []
    for litter, line in product(
        list_litters(query.litter, likelihood), likelihood.response.list_grades(query.grade)
    ):
        labels = ({} if line is None else {"at_least": line}) | describe_scope(likelihood, litter)
        own = [replace(target, line=line) for target in targets]
        tables.append(_tabulate_settings(source, own, replace(query, litter=litter), labels))
    return _stack_tables(tables)


def _tabulate_settings(
    source: Source, targets: list[Target], query: DoseQuery, labels: Mapping[str, object]
) -> pd.DataFrame:
    """The summary at each setting, with the setting, the target and the warnings beside it."""
    design, first = source.specification.design, targets[0]
    columns: dict[str, object] = {"bmr" if first.benchmark else "p": [t.p for t in targets]}
    if source.options[0].maximum and first.risk == "net":
        columns["risk"] = "between the asymptotes"
    elif first.benchmark or any(own.background or own.maximum for own in source.options):
        columns["risk"] = _describe_risk(first)
    tables = []
    for axis in build_dose_axes(design, query.dose, query.at, positive=first.benchmark):
        build = partial(build_dose_quantity, axis=axis, targets=targets, litter=query.litter)
        summary = source.summarise(build, query.level, query.method)
        setting = {
            name: own.array.repeat(len(summary))
            for name, own in axis.setting.items()
            if name != axis.dose
        }
        results = {**columns, **labels}
        for name, values in summary.items():
            if name == "note":
                results["extrapolated"] = design.find_extrapolated(
                    setting | {axis.dose: results["estimate"]}
                )
            results[name] = values.to_numpy()
        if first.benchmark:
            results = flag_benchmarks(results, lowest=float(axis.to_reported(np.array(axis.low))))
        tables.append(
            pd.DataFrame(
                {rename_covariate(name, results): own for name, own in setting.items()} | results
            )
        )
    return _stack_tables(tables)


def _stack_tables(tables: list[pd.DataFrame]) -> pd.DataFrame:
    return pd.concat(tables, ignore_index=True) if len(tables) > 1 else tables[0]
