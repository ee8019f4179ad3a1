"""Running replicates on every core, and writing tables."""

import os
import warnings
from collections.abc import Callable, Iterable
from typing import Any

from joblib import Parallel, delayed

# Only the workers read it, at their start. They use every core already, and so need no threads.
os.environ["PYTHON_CPU_COUNT"] = "1"


def _call_without_warnings(f: Callable[..., Any], arguments: tuple) -> Any:
    warnings.simplefilter("ignore", UserWarning)
    return f(*arguments)


def run_in_parallel(f: Callable[..., Any], tasks: Iterable[tuple]) -> list[Any]:
    return Parallel(-1, batch_size=1)(delayed(_call_without_warnings)(f, task) for task in tasks)


def format_table(header: list[str], rows: Iterable[Iterable[Any]]) -> list[str]:
    lines = [header, ["---"] * len(header), *rows]
    return [
        "| " + " | ".join(str(cell).replace("|", "\\|") for cell in line) + " |" for line in lines
    ]
