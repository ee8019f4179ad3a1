"""The `bmd` command."""

from argparse import Namespace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from bayes_links.analysis.curve_tables import select_limits
from bayes_links.analysis.dose_quantity import build_targets
from bayes_links.api.benchmark_report import (
    BenchmarkOptions,
    Endpoints,
    describe_limits,
    format_limits,
    tabulate_endpoints,
    write_benchmark_report,
)
from bayes_links.api.curve_comparison import CurveComparison, compare_curves
from bayes_links.cli import models
from bayes_links.cli.arguments import format_for_shell
from bayes_links.cli.json_output import format_json
from bayes_links.design.groups import read_grouping
from bayes_links.design.table import TableLike, select, validate_labelled
from bayes_links.display import format_text, join_columns
from bayes_links.errors import BayesLinksError, DataError, check_level
from bayes_links.files.writing import write_table
from bayes_links.progress import progress


def run_benchmark(arguments: Namespace, data: pd.DataFrame, at: TableLike | None) -> str:
    level = check_level(arguments.level, 0.5)
    if arguments.bmr:
        build_targets(arguments.bmr, "sd" if arguments.risk == "sd" else "extra")
    options = BenchmarkOptions(
        arguments.bmr, arguments.risk, at, level, arguments.units, Path(arguments.file).name
    )
    endpoints, keys = _fit_endpoints(arguments, data, options)
    comparisons = {label: own for label, own in endpoints.items() if not isinstance(own, str)}
    table = tabulate_endpoints(endpoints, options)
    details = {}
    if arguments.mle:
        bmrs = arguments.bmr or [None]
        tables = {
            (label, bmr or 0): own.mle_table(bmr, options.risk, level=level)
            for label, own in comparisons.items()
            for bmr in bmrs
        }
        constant = ["endpoint"] * (not arguments.by) + ["bmr"] * (len(bmrs) == 1)
        details["mles"] = (
            pd.concat(tables, names=["endpoint", "bmr"]).reset_index().drop(columns=constant)
        )
    if arguments.by:
        table, *mles = (
            join_columns(
                keys.loc[own["endpoint"]].reset_index(drop=True), own.drop(columns="endpoint")
            )
            for own in (table, *details.values())
        )
        details = dict(zip(details, mles, strict=True))
    if arguments.save:
        comparisons[""].save(arguments.save)
    if arguments.table:
        write_table(table, arguments.table)
    if arguments.report:
        import matplotlib

        matplotlib.use("Agg")
        write_benchmark_report(endpoints, options, arguments.report)
    results: dict[str, Any] = {}
    if not arguments.by:
        comparison = comparisons[""]
        by_curve = comparison.benchmark_dose(**options.query, by_model=True).rename_axis("curve")
        details = {"curves": select_limits(by_curve.reset_index())} | details
        results = {"verdict": comparison.verdict, "description": comparison.describe()}
    if arguments.json:
        return format_json({"benchmark_doses": table} | results | details)
    blocks = [format_limits(table), describe_limits(options), *map(format_limits, details.values())]
    return format_text(
        [*[results.get("verdict", "")] * bool(results), *blocks, *results.get("description", [])]
    )


def _fit_endpoints(
    arguments: Namespace, data: pd.DataFrame, options: BenchmarkOptions
) -> tuple[Endpoints, pd.DataFrame]:
    """And the values of the `--by` columns, indexed by the endpoints' labels."""
    model_options = models.parse_input_options(arguments) | models.parse_count_options(
        arguments, data
    )
    model_options |= {"family": arguments.family} if arguments.family else {}

    def compare_rows(rows: pd.DataFrame) -> CurveComparison:
        return compare_curves(arguments.formula[0], rows, arguments.curves, **model_options)

    if not arguments.by:
        return {"": compare_rows(data)}, pd.DataFrame()
    models.reject_options(arguments, ("save",), "with --by")
    validate_labelled(named := select(data, arguments.by, DataError))
    member = read_grouping(tuple(arguments.by), named).member
    first_rows = np.unique(member, return_index=True)[1]
    endpoints, errors = dict[str, CurveComparison | str](), []
    for index, first in progress(list(enumerate(first_rows)), "Endpoints"):
        label = ", ".join(f"{name} = {column.iloc[first]}" for name, column in named.frame.items())
        try:
            endpoints[label] = comparison = compare_rows(data[member == index])
            comparison.benchmark_dose(**options.query)
        except BayesLinksError as error:
            endpoints[label] = format_for_shell(error.message)
            errors.append(error)
    if len(errors) == len(endpoints):
        raise errors[0]
    return endpoints, named.frame.iloc[first_rows].set_axis(list(endpoints))
