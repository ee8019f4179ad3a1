"""The `teratology` command."""

from argparse import Namespace
from pathlib import Path
from typing import cast

import pandas as pd

from bayes_links.analysis.endpoints import EndpointDoses
from bayes_links.api.teratology import TeratologyModel
from bayes_links.api.teratology_posterior import TeratologyPosterior
from bayes_links.api.teratology_report import TeratologyReport
from bayes_links.cli import models
from bayes_links.cli.json_output import format_json
from bayes_links.design.table import has_column
from bayes_links.display import format_text
from bayes_links.errors import check_level
from bayes_links.files.writing import write_table


def run_teratology(arguments: Namespace, data: pd.DataFrame) -> str:
    names = "dose", "litter", "dead", "malformed", "implants", "dead_findings"
    weight = (
        "weight" if arguments.weight is None and has_column(data, "weight") else arguments.weight
    )
    model = TeratologyModel(
        data,
        weight=weight or None,
        **models.parse_input_options(arguments),
        **{name: getattr(arguments, name) for name in names},
    )
    check_level(arguments.level, 0.5)  # These are checked before the fit, which takes seconds.
    EndpointDoses(model.specification.likelihood.response, arguments.bmr, arguments.tail)
    fit = cast(TeratologyPosterior, model.fit(seed=arguments.seed))
    report = TeratologyReport(
        fit,
        arguments.bmr,
        arguments.tail,
        arguments.level,
        arguments.units,
        Path(arguments.file).name,
    )
    if arguments.save:
        fit.save(arguments.save)
    if arguments.table:
        write_table(report.doses, arguments.table)
    if arguments.report:
        import matplotlib

        matplotlib.use("Agg")
        report.write(arguments.report)
    if arguments.json:
        tables = {
            "benchmark_doses": report.doses,
            "correlations": fit.correlations().rename_axis("name").reset_index(),
            "influential_litters": report.influential_litters,
        }
        return format_json({"verdict": report.verdict, "description": model.describe()} | tables)
    return format_text(
        [
            block
            for section in report.build_sections()
            for block in (f"\n{section.title}", *section.blocks)
        ]
    ).lstrip()
