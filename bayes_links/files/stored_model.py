"""A specification as plain values that JSON can hold, and the specification again from those."""

from collections.abc import Hashable
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from bayes_links.design.formula import parse_formula
from bayes_links.design.intervals import build_intervals
from bayes_links.design.pairs import build_bivariate_design
from bayes_links.design.teratology import TeratologyColumns
from bayes_links.errors import DataError
from bayes_links.links import Link, get_link, link_names
from bayes_links.specification.base import Specification
from bayes_links.specification.bivariate import BivariateSpecification
from bayes_links.specification.options import parse_options
from bayes_links.specification.regression import RegressionSpecification, build_regression
from bayes_links.specification.teratology import TeratologySpecification

LATER_OPTIONS = (
    "maximum",
    "background_by",
    "curve",
    "design_effect",
    "variance",
    "litter_covariate",
)
"""Stored only if set, so that a model without them is stored exactly as format 1 defined."""


def encode_specification(specification: Specification) -> dict[str, Any]:
    options = {k: v for k, v in specification.arguments.items() if v or k not in LATER_OPTIONS}
    kind = "IntervalModel" if "form" in options else "BivariateModel"
    if isinstance(specification, TeratologySpecification):
        kind = "TeratologyModel"
    if isinstance(specification, RegressionSpecification):
        kind = "Model"
        link, column = (
            specification.options.link,
            specification.design.data[specification.design.formula.response],
        )
        if "link" in options:
            options["link"] = {
                "name": link.name,
                "fixed": dict(link.fixed),
                "ranges": {shape.name: shape.range for shape in link.free},
            }
        options["event"] = _encode_label(options["event"], column)
        options["levels"] = options["levels"] and [
            _encode_label(v, column) for v in options["levels"]
        ]
    priors = {}
    if specification.priors.given:
        from bayes_links.priors.serialisation import describe_prior

        priors = {
            name: describe_prior(name, prior) for name, prior in specification.priors.given.items()
        }
    dropped = [str(label) for label in specification.design.dropped]
    return {"kind": kind, "options": options, "priors": priors, "dropped": dropped}


def decode_specification(
    described: dict[str, Any], data: pd.DataFrame, link: Link | None
) -> Specification:
    """`link` stands in for one that is not in the registry."""
    options, priors = dict(described["options"]), {}
    if "link" in options:
        stored = options["link"]
        if link is None and stored["name"] not in link_names():
            raise DataError(
                f"This fit uses the link {stored['name']!r}, which is its author's own. A file "
                "holds no code: define that link, and pass it as load(path, link=...)."
            )
        link = get_link(link or stored["name"], **stored["fixed"])
        options["link"] = link.with_range(**stored["ranges"])
    if "event" in options:
        options["event"] = _decode_label(options["event"], data)
        options["levels"] = options["levels"] and [
            _decode_label(v, data) for v in options["levels"]
        ]
    if described["priors"]:
        from bayes_links.priors.serialisation import rebuild_prior

        priors = {name: rebuild_prior(prior) for name, prior in described["priors"].items()}
    specification: Specification
    if described["kind"] == "Model":
        formula = options.pop("formula")
        parsed = parse_options(**options)  # The litters' labels were accepted when it was fitted.
        specification = build_regression(formula, data, replace(parsed, same_litter=True), priors)
        specification = replace(
            specification, options=replace(specification.options, same_litter=parsed.same_litter)
        )
    elif described["kind"] == "TeratologyModel":
        columns = TeratologyColumns(litter=tuple(options.pop("litter")), **options)
        specification = TeratologySpecification.from_table(data, columns, priors)
    elif described["kind"] == "IntervalModel":
        design = build_intervals(options["formula"], data, options.pop("form"), "raise")
        specification = BivariateSpecification.from_design(design, priors=priors, **options)
    else:
        formulas = tuple(options.pop("formulas"))
        pair = build_bivariate_design(
            parse_formula(formulas[0]), parse_formula(formulas[1]), data, "raise"
        )
        specification = BivariateSpecification.from_design(pair, formulas, priors=priors, **options)
    specification.design.dropped.extend(described["dropped"])
    return specification


def _encode_label(value: Hashable, column: pd.Series) -> object:
    """A label that JSON has no type for, such as a date, is given by a row that holds it."""
    value = value.item() if isinstance(value, np.generic) else value
    if value is None or isinstance(value, str | int | float):
        return value
    return {"column": column.name, "row": int((column == value).to_numpy().argmax())}


def _decode_label(label: object, data: pd.DataFrame) -> object:
    return data[label["column"]].iloc[label["row"]] if isinstance(label, dict) else label
