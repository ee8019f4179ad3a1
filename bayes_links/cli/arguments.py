"""The command's options. Nothing heavy is imported here, so that `--help` answers at once."""

import argparse
from collections.abc import Callable, Sequence
from typing import Any, NoReturn

from bayes_links.messages import Message, Option

EXAMPLES = """examples:
  bayes-links bmd tumours.csv 'affected | trials(n) ~ dose' --units mg/kg --report bmd.html
  bayes-links teratology study.xlsx --dead status=dead,resorbed --report study.html
  bayes-links compare beetles.csv 'dead | trials(n) ~ logdose' --seed 1 --report links.html
  bayes-links fit pups.xlsx 'affected | trials(n) ~ dose + (1 | litter)' --bmr 0.05
  bayes-links fit miners.csv 'severity ~ log(years)' --family ordinal --levels normal mild severe
  bayes-links fit screen.csv 'dead | trials(n) ~ log(dose)' --mle --by chemical --table out.xlsx
  bayes-links compare weeks.csv 'interval(lo, hi) ~ wind'
"""


def format_for_shell(message: str) -> str:
    """A message with the options that it mentions spelled as this command's."""
    return "".join(
        part if isinstance(part, str) else _format_option(part) for part in Message(message).parts
    )


def _format_option(option: Option) -> str:
    is_list = isinstance(value := option.value, list)
    flag = "--na" if option.name == "missing" and is_list else f"--{option.name.replace('_', '-')}"
    if value is False:
        return f"(without {flag})"
    values = value if isinstance(value, list) else [] if value is None or value is True else [value]
    return " ".join([flag, *map(repr, values)])


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"bayes-links: error: {message}. See `{self.prog} --help`.\n")


class _Version(argparse.Action):
    def __call__(self, parser: Any, *_: Any, **__: Any) -> None:
        from importlib.metadata import version

        print(version("bayes-links"))
        parser.exit()


def _parse_pair(text: str) -> Sequence[str]:
    if "=" not in text:
        raise argparse.ArgumentTypeError(f"write NAME=VALUE, not {text!r}")
    return [part.strip() for part in text.split("=", 1)]


def build_parser() -> argparse.ArgumentParser:
    top = _Parser(
        prog="bayes-links",
        description="Bayesian dose-response and binary regression.",
        epilog=EXAMPLES,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    top.add_argument("--version", action=_Version, nargs=0, help="show the version and exit")
    commands = top.add_subparsers(dest="command", required=True)
    for name, about in (("fit", "fit one model"), ("compare", "rank links or families by LOO")):
        command = commands.add_parser(name, help=about, description=about, allow_abbrev=False)
        command.add_argument("file", metavar="FILE", help="a CSV, TSV or Excel file")
        command.add_argument(
            "formula",
            metavar="FORMULA",
            nargs="+",
            help="one formula, or two for a bivariate model",
        )
        _add_model_options(command.add_argument_group("model").add_argument, name == "compare")
        _add_result_options(command.add_argument_group("results").add_argument)
        if name == "fit":
            _add_engine_options(command.add_argument_group("other engines").add_argument)
        _add_reading_options(command.add_argument_group("reading the file").add_argument)
    about = "find the benchmark dose, averaged over monotone curves"
    command = commands.add_parser("bmd", help=about, description=about, allow_abbrev=False)
    command.add_argument("file", metavar="FILE", help="a CSV, TSV or Excel file")
    command.add_argument("formula", metavar="FORMULA", nargs=1, help="with the untransformed dose")
    _add_benchmark_options(command.add_argument)
    _add_shared_model_options(command.add_argument_group("model").add_argument)
    _add_output_options(command.add_argument_group("results").add_argument)
    _add_reading_options(command.add_argument_group("reading the file").add_argument)
    about = "analyse death, malformation and fetal weight together"
    command = commands.add_parser("teratology", help=about, description=about, allow_abbrev=False)
    command.add_argument("file", metavar="FILE", help="one row for each implant, or each litter")
    _add_teratology_options(command.add_argument_group("model").add_argument)
    _add_output_options(command.add_argument_group("results").add_argument, has_covariates=False)
    _add_reading_options(command.add_argument_group("reading the file").add_argument)
    return top


def _add_teratology_options(add: Callable[..., object]) -> None:
    add("--dose", default="dose", metavar="COLUMN", help="default: dose")
    add("--litter", default=["litter"], nargs="+", metavar="COLUMN", help="default: litter")
    for name in ("dead", "malformed"):
        add(
            f"--{name}",
            default=name,
            metavar="COLUMN",
            help=f"0 and 1, counts, or COLUMN=LABEL,LABEL (default: {name})",
        )
    add("--weight", metavar="COLUMN", help="default: weight, if there is one; '' for none")
    add("--implants", metavar="COLUMN", help="for litter totals (default: implants)")
    add(
        "--dead-findings",
        choices=["raise", "ignore"],
        default="raise",
        help="what to do with malformations of dead implants",
    )
    add("--bmr", type=float, default=0.05, help="the benchmark response (default 0.05)")
    add(
        "--tail",
        type=float,
        default=0.01,
        help="the share of controls whose weight is low (default 0.01)",
    )
    add("--units", help="of the dose, for the report")
    add(
        "--prior",
        action="append",
        type=_parse_pair,
        default=[],
        help="as in 'death_background=Beta(8, 92)'",
    )
    add("--missing", choices=["raise", "drop"], default="raise", help="what to do with gaps")
    add("--seed", type=int, default=0, help="of the draws (default 0)")


def _add_benchmark_options(add: Callable[..., object]) -> None:
    add("--bmr", nargs="+", type=float, help="benchmark responses (default 0.1; litters 0.05)")
    add("--risk", help="the kind of BMR: extra or added; for a measurement, relative, sd or hybrid")
    add("--units", help="of the dose, for the report and the table")
    add("--by", nargs="+", metavar="COLUMN", help="analyse each endpoint that these tell apart")
    add("--curves", nargs="+", metavar="CURVE", help="those to average (default: all ten)")
    add(
        "--family",
        help="binomial, beta_binomial (the default for litters), normal, lognormal or poisson",
    )
    add("--mle", action="store_true", help="also print the MLEs, with EPA's flags and selection")


def _add_shared_model_options(add: Callable[..., object]) -> None:
    add(
        "--background", nargs="?", const=True, type=float, help="estimate, or fix, natural response"
    )
    add("--background-by", metavar="COLUMN", help="a factor or number that sets the background")
    add("--event", help="which of two labels is counted")
    add("--rho-by", metavar="COLUMN", help="one beta-binomial correlation for each of its values")
    add(
        "--design-effect",
        metavar="SOURCE",
        help="divides the counts: a column, rat, mouse or rabbit",
    )
    add("--same-litter", action="store_true", help="rows with one litter label belong together")
    add("--prior", action="append", type=_parse_pair, default=[], help="as in 'dose=Normal(0, 5)'")
    add("--missing", choices=["raise", "drop"], default="raise", help="what to do with gaps")


def _add_model_options(add: Callable[..., object], several: bool) -> None:
    add(
        "--family",
        nargs="+" if several else 1,
        help="binomial (default), quasi_binomial, beta_binomial, multinomial, ordinal, normal, "
        "lognormal, poisson; for two responses or intervals: normal, lognormal, gamma, kibble",
    )
    add(
        "--link",
        "--links",
        nargs="+",
        help="a name, with any fixed shapes: stukel:alpha2=0. For two responses or intervals, "
        "identity, log or inverse for each. Default: " + ("all 15" if several else "logit"),
    )
    if several:
        add("--litters", nargs="+", metavar="WAY", help="any of random, beta_binomial, ignored")
        add(
            "--against",
            action="append",
            default=[],
            metavar="FORMULA",
            help="another formula to rank",
        )
    else:
        add("--curve", help="a monotone curve in place of a link, such as hill")
        add("--litter-covariate", metavar="COLUMN", help="for the curves nested_logistic and nctr")
        add("--variance", choices=["constant", "dose"], help="of a measurement along its curve")
    _add_shared_model_options(add)
    add(
        "--maximum", nargs="?", const=True, type=float, help="estimate, or fix, the upper asymptote"
    )
    add("--levels", nargs="+", help="the categories, baseline or lowest first")
    add("--nonparallel", nargs="*", metavar="TERM", help="ordinal terms, or all, free by threshold")
    add("--form", help="for intervals: centre_range (default) or lower_upper")
    add("--equal-variance", action="store_true", help="one variance for both responses")
    add("--seed", type=int, help="makes the draws repeatable")
    add("--draws", type=int, help="in each of 4 chains (default 1000)")


def _add_result_options(add: Callable[..., object]) -> None:
    add("--p", nargs="+", type=float, help="levels of the effective doses (default 0.5 0.9)")
    add("--bmr", nargs="+", type=float, help="extra risks of the benchmark doses")
    add("--dose", metavar="COLUMN", help="which covariate is the dose")
    _add_output_options(add)


def _add_output_options(add: Callable[..., object], *, has_covariates: bool = True) -> None:
    if has_covariates:
        add(
            "--at", nargs="+", type=_parse_pair, metavar="COLUMN=VALUE", help="the other covariates"
        )
    add("--level", type=float, default=0.95, help="of the intervals (default 0.95)")
    add("--json", action="store_true", help="print the results as JSON")
    add("--table", metavar="PATH", help="write the main table as .xlsx or .csv")
    add("--report", metavar="PATH", help="write a self-contained HTML page")
    add(
        "--save",
        metavar="PATH",
        help="write the result as netCDF; for compare, a directory of fits",
    )


def _add_engine_options(add: Callable[..., object]) -> None:
    add("--mle", action="store_true", help="maximum likelihood in place of the posterior")
    add("--firth", action="store_true", help="Firth's penalised likelihood, for separated data")
    add("--by", nargs="+", metavar="COLUMN", help="fit each assay that these columns tell apart")
    add("--workers", type=int, help="with --by: the number of processes")
    add(
        "--checkpoint",
        metavar="DIRECTORY",
        help="with --by: keep progress here, and resume from it",
    )


def _add_reading_options(add: Callable[..., object]) -> None:
    add("--sheet", help="of a workbook that has several tables")
    add("--header", nargs="+", type=int, metavar="ROW", help="the names' row, then rows to skip")
    add("--decimal", metavar="MARK", help="the decimal mark: . or ,")
    add("--encoding", help="if not Unicode or Western European, such as cp1251")
    add("--totals", choices=["raise", "drop", "keep"], default="raise", help="rows of totals")
    add("--na", nargs="+", default=[], metavar="LABEL", help="labels that mean a missing value")
