"""The `bayes-links` command."""

import os
import sys
import warnings

from bayes_links.cli.arguments import build_parser, format_for_shell
from bayes_links.errors import BayesLinksError, ConvergenceError, escape_control_characters


def _print_message(kind: str, message: str) -> None:
    print(
        f"bayes-links: {kind}: {escape_control_characters(format_for_shell(message))}",
        file=sys.stderr,
    )


def _print_warning(warning: Warning | str) -> None:
    text = warning.args[0] if isinstance(warning, Warning) and len(warning.args) == 1 else warning
    _print_message("warning", text if isinstance(text, str) else str(text))


def main(argv: list[str] | None = None) -> int:
    """Exits with 2 for bad input, 3 if a fit fails, and 1 for anything else."""
    for stream in (sys.stdout, sys.stderr):
        getattr(stream, "reconfigure", lambda **_: None)(errors="backslashreplace")
    arguments = build_parser().parse_args(argv)
    try:
        from bayes_links.cli.commands import run

        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_, **__: _print_warning(message)
            print(run(arguments), flush=True)
    except BayesLinksError as error:
        _print_message("error", error.message)
        return 3 if isinstance(error, ConvergenceError) else 2
    except KeyboardInterrupt:
        return 130
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except Exception as error:
        _print_message("error", f"unexpected {type(error).__name__}: {error}")
        return 1
    return 0
