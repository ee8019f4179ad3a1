"""The models that a command line describes."""

from argparse import Namespace
from itertools import product
from typing import Any

import pandas as pd

from bayes_links.api.bivariate import BivariateModel, IntervalModel
from bayes_links.api.model import Model
from bayes_links.design.formula import parse_formula
from bayes_links.design.table import match_name
from bayes_links.errors import DataError, FormulaError
from bayes_links.likelihood.responses.bivariate_distributions import BIVARIATE_DISTRIBUTIONS
from bayes_links.links import Link, get_link, link_names

_ONE_RESPONSE = (
    "background",
    "maximum",
    "background_by",
    "event",
    "levels",
    "nonparallel",
    "rho_by",
    "design_effect",
    "curve",
    "same_litter",
    "litters",
)


def is_paired(arguments: Namespace) -> bool:
    return len(arguments.formula) > 1 or arguments.formula[0].lstrip().startswith("interval(")


def reject_options(arguments: Namespace, names: tuple[str, ...], where: str) -> None:
    for name in names:
        if (value := getattr(arguments, name, None)) is not None and value is not False:
            raise FormulaError(f"--{name.replace('_', '-')} does not apply {where}.")


def parse_value(text: str, column: pd.Series) -> Any:
    """A value from the command line, as the column holds it."""
    if column.dtype == bool:
        return {"true": True, "false": False}.get(text.lower(), text)
    if not pd.api.types.is_numeric_dtype(column):
        return text
    try:
        return pd.to_numeric(text).item()
    except ValueError:
        raise DataError(f"Column {column.name!r} holds numbers, and {text!r} is none.") from None


def parse_link(text: str) -> Link:
    name, _, shapes = text.partition(":")
    try:
        pairs = [pair.split("=") for pair in shapes.split(",") if pair]
        fixed = {shape.strip(): float(value) for shape, value in pairs}
    except ValueError:
        raise FormulaError(f"Cannot read the link {text!r}. Write stukel:alpha2=0.") from None
    return get_link(name, **fixed)


def parse_input_options(arguments: Namespace) -> dict[str, Any]:
    options: dict[str, Any] = {"missing": arguments.missing}
    if arguments.prior:
        from bayes_links.priors.serialisation import parse_prior

        options["priors"] = {name: parse_prior(text) for name, text in arguments.prior}
    return options


def parse_count_options(arguments: Namespace, data: pd.DataFrame) -> dict[str, Any]:
    """Those that links and curves share."""
    names = "background", "background_by", "rho_by", "design_effect", "same_litter"
    event = arguments.event and parse_value(arguments.event, _get_response(arguments, data))
    return {name: getattr(arguments, name) for name in names} | {"event": event}


def _get_response(arguments: Namespace, data: pd.DataFrame) -> pd.Series:
    return data[match_name(parse_formula(arguments.formula[0]).response, list(data))]


def parse_shared_options(arguments: Namespace, data: pd.DataFrame) -> dict[str, Any]:
    """All but the family, the link and the curve."""
    options = parse_input_options(arguments)
    if is_paired(arguments):
        reject_options(arguments, _ONE_RESPONSE, "to two responses or to intervals")
        if len(arguments.formula) > 1:
            reject_options(arguments, ("form",), "to two formulas")
        form = {"form": arguments.form} if arguments.form else {}
        links = arguments.link and (
            arguments.link * 2 if len(arguments.link) == 1 else arguments.link
        )
        return options | form | {"equal_variance": arguments.equal_variance, "links": links}
    reject_options(arguments, ("form", "equal_variance"), "to one response")
    column = _get_response(arguments, data)
    return (
        options
        | parse_count_options(arguments, data)
        | {
            "maximum": arguments.maximum,
            "levels": arguments.levels
            and [parse_value(level, column) for level in arguments.levels],
            "nonparallel": arguments.nonparallel == [] or arguments.nonparallel or False,
        }
    )


def parse_model_options(arguments: Namespace, data: pd.DataFrame) -> dict[str, Any]:
    """Those of the one model that `fit` describes."""
    options = parse_shared_options(arguments, data) | (
        {"family": arguments.family[0]} if arguments.family else {}
    )
    options |= {
        name: value
        for name in ("curve", "litter_covariate", "variance")
        if (value := getattr(arguments, name))
    }
    if arguments.link and not is_paired(arguments):
        if len(arguments.link) > 1:
            raise FormulaError("fit takes one link. To rank several, use compare.")
        options["link"] = parse_link(arguments.link[0])
    return options


def build_model(
    formulas: list[str], data: pd.DataFrame, paired: bool, options: dict[str, Any]
) -> Any:
    if len(formulas) > 1:
        return BivariateModel(formulas, data, **options)
    return (IntervalModel if paired else Model)(formulas[0], data, **options)


def build_candidates(
    arguments: Namespace, data: pd.DataFrame
) -> tuple[dict[str, Any], dict[str, str]]:
    """The models to compare by name, and those that the data rule out, with the reason."""
    from bayes_links.api.ranking import build_link_models

    paired, options = is_paired(arguments), parse_shared_options(arguments, data)
    if arguments.against and len(arguments.formula) > 1:
        raise FormulaError("--against does not apply to two formulas.")
    formulas = [arguments.formula, *([formula] for formula in arguments.against)]
    families = arguments.family or (list(BIVARIATE_DISTRIBUTIONS) if paired else ["binomial"])
    links = [parse_link(link) for link in arguments.link or link_names(compared=True) if not paired]
    models, failures = {}, {}
    for formula, family in product(formulas, families):
        about = [family] * (len(families) > 1 or paired) + formula[:1] * (len(formulas) > 1)
        if paired:
            try:
                models[", ".join(about)] = build_model(
                    formula, data, True, options | {"family": family}
                )
            except DataError as error:
                if family == families[0]:
                    raise
                failures[", ".join(about)] = str(error)
            continue
        own = options | (
            {}
            if not arguments.family or (arguments.litters and family == "binomial")
            else {"family": family}
        )
        if len(families) > 1:
            own |= {"nonparallel": False} if family != "ordinal" else {}
            own |= {"rho_by": None} if family != "beta_binomial" else {}
        chosen = ["logit"] if family == "multinomial" else links
        built, failed = build_link_models(formula[0], data, chosen, arguments.litters, own)
        models |= {", ".join([name, *about]): model for name, model in built.items()}
        failures |= {", ".join([name, *about]): reason for name, reason in failed.items()}
    return models, failures
