"""What the report on a benchmark dose says, for one endpoint or many."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any, cast

import pandas as pd

from bayes_links.analysis.curve_tables import LIMIT_NAMES, describe_curve_priors, select_limits
from bayes_links.analysis.dose_quantity import Levels
from bayes_links.api.report_content import MAX_DATA_ROWS
from bayes_links.design.table import TableLike
from bayes_links.display import Block, format_dose
from bayes_links.files.writing import Destination
from bayes_links.report.sections import Section, describe_versions

if TYPE_CHECKING:
    from bayes_links.api.curve_comparison import CurveComparison


@dataclass(frozen=True)
class BenchmarkOptions:
    bmr: Levels | None = None
    risk: str | None = None
    at: TableLike | None = None
    level: float = 0.95
    units: str | None = None
    source: str | None = None

    @property
    def query(self) -> dict[str, Any]:
        """The arguments of `benchmark_dose`."""
        return {name: getattr(self, name) for name in ("bmr", "risk", "at", "level")}


type Endpoints = Mapping[str, "CurveComparison | str"]
"""By label: a comparison, or the reason that there is none. A lone endpoint's label is empty."""


def tabulate_endpoints(endpoints: Endpoints, options: BenchmarkOptions) -> pd.DataFrame:
    """The verdict and the doses of each."""
    tables = {}
    for label, comparison in endpoints.items():
        if isinstance(comparison, str):
            tables[label] = pd.DataFrame({"verdict": ["failed"], "note": [comparison]})
            continue
        doses: pd.DataFrame = comparison.benchmark_dose(**options.query)
        notes = doses["note"].str.removeprefix(comparison.status).str.removeprefix("; ")
        tables[label] = select_limits(doses).assign(
            risk=doses["risk"],
            level=options.level,
            units=options.units or "",
            verdict=comparison.status,
            note=notes,
        )
    table = pd.concat(tables, names=["endpoint"]).droplevel(1).reset_index(drop="" in endpoints)
    table = table.drop(columns=[] if options.units else ["units"], errors="ignore")
    return table[[*table.columns.drop(["verdict", "note"]), "verdict", "note"]]


def format_limits(table: pd.DataFrame) -> pd.DataFrame:
    """With the doses to three digits, which is as many as they have."""
    return table.assign(
        **{name: table[name].map(format_dose) for name in LIMIT_NAMES.values() if name in table}
    )


def describe_limits(options: BenchmarkOptions) -> str:
    units = options.units or "the units of the data"
    source = f" Input: {options.source}." * bool(options.source)
    limits = f"The BMDL and BMDU are one-sided {100 * options.level:g}% limits."
    return f"Doses are in {units}. {limits}{source}"


def write_benchmark_report(
    endpoints: Endpoints, options: BenchmarkOptions, path: Destination
) -> None:
    from bayes_links.report.page import write_page

    comparisons = {label: own for label, own in endpoints.items() if not isinstance(own, str)}
    table = format_limits(tabulate_endpoints(endpoints, options)).rename(columns={"bmr": "BMR"})
    if "" in comparisons:
        comparison = comparisons[""]
        blocks = [comparison.verdict, table.drop(columns="verdict"), describe_limits(options)]
        sections = [Section("Result", blocks, _list_figures(comparison, options))]
        sections += [
            Section(title, blocks) for title, blocks in _build_details(comparison, options).items()
        ]
    else:
        sections = [Section("Result", [table, describe_limits(options)])]
        for label, comparison in comparisons.items():
            details = [
                block
                for title, blocks in _build_details(comparison, options).items()
                for block in (f"{title}:", *blocks)
            ]
            sections += [
                Section(label, [comparison.verdict], _list_figures(comparison, options), details)
            ]
    method = (
        "Monotone curves are averaged by their marginal likelihoods, and the BMD is the posterior "
        "median. This is the procedure of no agency."
    )
    versions = describe_versions()
    heading = next((own.heading for own in comparisons.values()), "Benchmark dose")
    write_page(heading, [*sections, Section("Method", [method, versions])], path)


def _list_figures(
    comparison: "CurveComparison", options: BenchmarkOptions
) -> dict[str, Callable[[], object]]:
    return {
        "The data and the averaged curve": partial(
            comparison.plot, **options.query, units=options.units
        )
    }


def _build_details(
    comparison: "CurveComparison", options: BenchmarkOptions
) -> dict[str, list[Block]]:
    by_curve = select_limits(
        cast(pd.DataFrame, comparison.benchmark_dose(**options.query, by_model=True)).reset_index()
    )
    priors = describe_curve_priors(comparison.average)
    data = comparison.model.design.data
    return {
        "Curves": [
            format_limits(by_curve).set_index("model").rename_axis(None).round({"weight": 3})
        ],
        "Fit": [
            *comparison.describe()[: -len(priors)],
            comparison.expected_counts().round(2).head(MAX_DATA_ROWS),
        ],
        "Priors": [
            *priors,
            "The doses with each default prior moved in turn:",
            format_limits(comparison.prior_sensitivity(**options.query))
            .rename_axis(None)
            .round({"BMDL ratio": 2}),
        ],
        "Data": [
            *[f"The first {MAX_DATA_ROWS} of {len(data):,} rows."] * (len(data) > MAX_DATA_ROWS),
            data.head(MAX_DATA_ROWS).astype(str),
        ],
    }
