"""Running a command: reading, fitting, writing the files asked for, and what to print."""

import re
from argparse import Namespace
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

import pandas as pd

from bayes_links.analysis.misfit import MISFIT
from bayes_links.api.fit import Fit
from bayes_links.api.mle import MLE
from bayes_links.api.report_content import DoseOptions, ReportContent
from bayes_links.cli import models
from bayes_links.cli.arguments import format_for_shell
from bayes_links.cli.json_output import format_json
from bayes_links.design.table import match_name
from bayes_links.display import format_text
from bayes_links.errors import DataError, FormulaError, check_choice, check_level
from bayes_links.files.reading import read_table
from bayes_links.files.writing import write_table
from bayes_links.likelihood.layout import build_variable_names

if TYPE_CHECKING:
    from bayes_links.api.comparison import Comparison
    from bayes_links.api.posterior import Posterior


def run(arguments: Namespace) -> str:
    _check_destinations(arguments)
    reading = {
        n: getattr(arguments, n) for n in ("sheet", "header", "decimal", "encoding", "totals")
    }
    data = read_table(arguments.file, missing=arguments.na, **reading)
    if arguments.command == "teratology":
        from bayes_links.cli.teratology import run_teratology

        return run_teratology(arguments, data)
    at: dict[str, list[Any]] = {}
    for name, text in arguments.at or []:
        at.setdefault(name, []).append(models.parse_value(text, data[match_name(name, list(data))]))
    level = check_level(arguments.level)
    if arguments.command == "bmd":
        from bayes_links.cli.benchmark import run_benchmark

        return run_benchmark(arguments, data, at or None)
    dose_options = DoseOptions(arguments.p, arguments.bmr, arguments.dose, at or None, level)
    if getattr(arguments, "by", None):
        return _fit_many(arguments, data, dose_options)
    result = _fit(arguments, data) if arguments.command == "fit" else _compare(arguments, data)
    if arguments.save:
        _save(result, Path(arguments.save))
    fit = result if isinstance(result, Fit) else result.fits[result.table.index[0]]
    content = ReportContent(fit, None if isinstance(result, Fit) else result, dose_options)
    found = content.doses
    table = content.estimates if isinstance(result, Fit) else result.table
    if arguments.table:
        write_table(table.rename_axis("name"), arguments.table)
    if arguments.report:
        import matplotlib

        matplotlib.use("Agg")
        content.write(arguments.report)
    if arguments.json:
        return format_json(_collect_results(result, fit, table) | found)
    blocks = fit._build_blocks(table) if result is fit else result._build_blocks()
    blocks = [format_for_shell(block) if isinstance(block, str) else block for block in blocks]
    for name, block in found.items():
        blocks += [f"\n{name.replace('_', ' ').capitalize()}", block]
    return format_text(blocks)


def _check_destinations(arguments: Namespace) -> None:
    """Before any work is done, and so that a result never replaces the data or another result."""
    taken = {Path(arguments.file).resolve(): "the data"}
    for name in ("save", "table", "report"):
        if (text := getattr(arguments, name)) is None:
            continue
        path, directory = Path(text).resolve(), (name, arguments.command) == ("save", "compare")
        if path in taken:
            raise DataError(f"--{name} {text} would overwrite {taken[path]}. Choose another path.")
        if not path.parent.is_dir() or (path.is_file() if directory else path.is_dir()):
            kind = "directory" if directory else "file"
            raise DataError(
                f"--{name} needs the name of a {kind}, in a directory that exists: {text}"
            )
        taken[path] = f"the file of --{name}"
    if arguments.table:
        check_choice(
            "file type for --table", Path(arguments.table).suffix.lower(), [".xlsx", ".csv"]
        )


def _get_draws(arguments: Namespace) -> int:
    return 1000 if arguments.draws is None else arguments.draws


def _fit(arguments: Namespace, data: pd.DataFrame) -> Fit:
    models.reject_options(arguments, ("workers", "checkpoint"), "without --by")
    paired, options = models.is_paired(arguments), models.parse_model_options(arguments, data)
    model = models.build_model(arguments.formula, data, paired, options)
    if not (arguments.mle or arguments.firth or model.family == "quasi_binomial"):
        return model.fit(seed=arguments.seed, draws=_get_draws(arguments))
    if arguments.prior or (paired and arguments.firth):
        raise FormulaError(
            "Maximum likelihood takes no --prior, and --firth needs a binary response."
        )
    return model.mle(firth=True) if arguments.firth else model.mle()


def _compare(arguments: Namespace, data: pd.DataFrame) -> "Comparison":
    from bayes_links.api.ranking import fit_and_rank
    from bayes_links.numerics.processes import stop_workers

    ranking = fit_and_rank(
        *models.build_candidates(arguments, data),
        None,
        seed=arguments.seed,
        draws=_get_draws(arguments),
    )
    stop_workers()
    return ranking


def _fit_many(arguments: Namespace, data: pd.DataFrame, dose_options: DoseOptions) -> str:
    from bayes_links.api.screening.many import fit_many

    models.reject_options(arguments, ("save", "report", "firth", "draws"), "with --by")
    if models.is_paired(arguments):
        raise FormulaError("--by does not apply to two responses or to intervals.")
    table = fit_many(
        arguments.formula[0],
        data,
        arguments.by,
        engine="mle" if arguments.mle else "posterior",
        seed=arguments.seed or 0,
        workers=arguments.workers,
        checkpoint=arguments.checkpoint,
        **vars(dose_options),
        **models.parse_model_options(arguments, data),
    )
    if arguments.table:
        write_table(table, arguments.table)
    if arguments.json:
        return format_json({"results": table})
    statuses = table.drop_duplicates(list(table.columns[: len(arguments.by)]))["status"]
    counts = ", ".join(f"{n} {status}" for status, n in statuses.value_counts().items())
    misfits = table["note"].str.contains(MISFIT, regex=False)[statuses.index].sum()
    counts += f"; {MISFIT} in {misfits}" * bool(misfits)
    return format_text([f"Assays: {counts}", *[table] * (not arguments.table)])


def _save(result: "Fit | Comparison", path: Path) -> None:
    if isinstance(result, Fit):
        return result.save(path)
    path.mkdir(exist_ok=True)
    stems = (re.sub(r"[^\w.=-]+", "_", name).strip("_")[:80] for name in result.fits)
    for stem, fit in zip(build_variable_names(stems, []), result.fits.values(), strict=True):
        fit.save(path / f"{stem}.nc")


def _collect_results(result: "Fit | Comparison", fit: Fit, table: pd.DataFrame) -> dict[str, Any]:
    results: dict[str, object] = {
        "model": fit.model.title,
        "data": fit.model.describe(),
        "misfit": result.misfit,
    }
    if isinstance(fit, MLE):
        names = "status", "message", "loglik", "aic", "deviance", "df_residual"
        results |= {name: getattr(fit, name) for name in names}
    else:
        posterior = cast("Posterior", fit)
        results |= {
            "priors": fit.model.priors.describe(),
            "sampler": posterior.sampler,
            "seed": posterior.seed,
        }
    if isinstance(result, Fit):
        return results | {"parameters": table.rename_axis("name").reset_index()}
    return results | {"ranking": table.rename_axis("name").reset_index(), "verdict": result.verdict}
