"""What a report says of a fit or of a comparison, in sections."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property, partial
from typing import TYPE_CHECKING

import pandas as pd

from bayes_links.analysis.dose_quantity import Levels
from bayes_links.design.design import Design
from bayes_links.design.table import TableLike
from bayes_links.display import Block, format_warning
from bayes_links.errors import BayesLinksError
from bayes_links.files.writing import Destination
from bayes_links.report.sections import Section, describe_versions

if TYPE_CHECKING:
    from bayes_links.api.comparison import Comparison
    from bayes_links.api.fit import Fit

MAX_DATA_ROWS, MAX_INFLUENTIAL_ROWS = 500, 10
"""Of the tables on a page, which keeps it readable and small."""


@dataclass(frozen=True)
class DoseOptions:
    """The doses to report. Without `p` or `bmr`, the ED50 and ED90 of a model that has them."""

    p: Levels | None = None
    bmr: Levels | None = None
    dose: str | None = None
    at: TableLike | None = None
    level: float = 0.95


def _compute_or_explain(compute: Callable[[], Block]) -> Block:
    try:
        return compute()
    except BayesLinksError as error:
        return f"Not available: {error}"


@dataclass(frozen=True)
class ReportContent:
    """The results that a page and the printed output share, each computed once."""

    fit: "Fit"
    """With a comparison, its best."""
    comparison: "Comparison | None"
    options: DoseOptions

    @cached_property
    def estimates(self) -> pd.DataFrame:
        return self.fit.summary(self.options.level)

    @cached_property
    def doses(self) -> dict[str, Block]:
        """A dose that was requested must be found. Otherwise the reason stands in its place."""
        result, options, tables = self.comparison or self.fit, self.options, dict[str, Block]()
        effective, benchmark = (
            partial(method, dose=options.dose, at=options.at, level=options.level)
            for method in (result.effective_dose, result.benchmark_dose)
        )
        if options.p is not None:
            tables["effective_doses"] = effective(options.p)
        if options.bmr is not None:
            tables["benchmark_doses"] = benchmark(options.bmr)
        fits = self.comparison.fits.values() if self.comparison else [self.fit]
        design = result.model.design
        if (
            tables
            or not isinstance(design, Design)
            or any(f.model.family == "multinomial" for f in fits)
        ):
            return tables
        if design.response.is_measurement:
            return (
                {"benchmark_doses": _compute_or_explain(benchmark)}
                if design.terms.possible_doses
                else tables
            )
        if options.dose or options.at is not None:
            return {"effective_doses": effective([0.5, 0.9])}
        if design.terms.possible_doses:
            tables["effective_doses"] = _compute_or_explain(partial(effective, [0.5, 0.9]))
        return tables

    def write(self, path: Destination) -> None:
        from bayes_links.report.page import write_page

        write_page((self.comparison or self.fit).heading, list(self._generate_sections()), path)

    def _generate_sections(self) -> Iterator[Section]:
        from bayes_links.api.posterior import Posterior
        from bayes_links.plots.diagnostics import plot_influence

        fit, model, design, dose, at = (
            self.fit,
            self.fit.model,
            self.fit.model.design,
            self.options.dose,
            self.options.at,
        )
        figures: dict[str, Callable[[], object]]
        if comparison := self.comparison:
            figures = {"Each model's distance from the best": comparison.plot}
            if model.family.endswith("binomial"):
                figures["The fitted curves"] = partial(comparison.plot_curves, dose=dose, at=at)
            best = comparison.table.index[0]
            note = f"The sections on estimates and influence are of {best}, the best."
            title, *_, table, verdict = comparison._build_blocks()
            yield Section("Ranking", [title, table, verdict, note], figures)
        yield Section("Model", [model.title, *model.describe()])
        priors = (
            model.priors.describe()
            if isinstance(fit, Posterior)
            else ["Maximum likelihood uses no priors."]
        )
        yield Section("Priors", [*priors])
        figures = {"The data and the fit": partial(fit.plot, dose=dose, at=at)}
        if design.groups:
            figures["The litter effects"] = fit.plot_litters
        yield Section("Estimates", [self.estimates], figures)
        if self.doses:
            pairs = (
                (name.replace("_", " ").capitalize(), block) for name, block in self.doses.items()
            )
            yield Section("Doses", [block for pair in pairs for block in pair])
        remarks = [*format_warning(fit.misfit), *fit._list_remarks()]
        figures = (
            {"Posterior predictive check": fit.plot_check} if isinstance(fit, Posterior) else {}
        )
        yield Section(
            "Diagnostics", [*remarks, _compute_or_explain(lambda: repr(fit.fit_check()))], figures
        )
        if isinstance(influence := _compute_or_explain(fit.influence), str):
            yield Section("Influence", [influence])
        else:
            unit, measure = (
                model.specification.likelihood.partition.description,
                influence.columns[0],
            )
            blocks = [
                f"The most influential cases, leaving out {unit}.",
                influence.nlargest(MAX_INFLUENTIAL_ROWS, measure),
            ]
            figures = {
                "The influence of each case": partial(plot_influence, influence, measure, None)
            }
            yield Section("Influence", blocks, figures)
        row_count = len(design.data)
        notes = [f"The first {MAX_DATA_ROWS} of {row_count:,} rows."] * (row_count > MAX_DATA_ROWS)
        yield Section("Data", [*notes, design.data.head(MAX_DATA_ROWS).astype(str)])
        yield Section("Versions", [describe_versions()])
