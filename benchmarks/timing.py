"""Timing ourselves and a peer side by side."""

import json
import os
import re
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from statistics import median
from typing import Any

import arviz as az
import matplotlib.pyplot as plt
import pandas as pd

import bayes_links as bl

type Timer = Callable[[int], tuple[float, Any]]
"""Runs some work that many times, and gives the median seconds and a result."""


@dataclass
class Row:
    work: str
    peer: str
    ours: float
    theirs: float
    goal: float
    note: str = ""

    def __str__(self) -> str:
        ratio = self.theirs / self.ours
        verdict = "met" if ratio >= self.goal else "MISSED"
        return (
            f"| {self.work} | {self.peer} | {self.ours:.3g} | {self.theirs:.3g} | {ratio:.1f} "
            f"| {self.goal:g}, {verdict} | {self.note} |"
        )


HEADER = "| Work | Peer | Ours (s) | Peer (s) | Ratio | Goal | Notes |\n|" + "---|" * 7


def time_call(work: Callable[[], Any], repeats: int = 3, warm: bool = False) -> tuple[float, Any]:
    """The median time and the last result. With `warm`, an untimed run fills the caches first."""
    if warm:
        work()
    seconds = []
    for _ in range(repeats):
        start = time.perf_counter()
        result = work()
        seconds.append(time.perf_counter() - start)
    return median(seconds), result


def time_our_posterior(
    formula: Any,
    data: pd.DataFrame,
    repeats: int = 3,
    kind: type = bl.Model,
    loo: bool = True,
    **options: Any,
) -> tuple:
    """Median seconds and least bulk ESS. Each repeat builds its model anew."""
    sizes: list[float] = []

    def work() -> None:
        posterior = kind(formula, data, **options).fit(seed=len(sizes))
        if loo:
            posterior.loo()
        sizes.append(posterior.diagnostics["ess_bulk"].min())

    return time_call(work, repeats)[0], median(sizes)


def compute_min_ess(idata: Any, names: list[str] | None = None) -> float:
    return float(min(v.min() for v in az.ess(idata, var_names=names).dataset.values()))


def time_bambi_posterior(
    formula: str,
    data: pd.DataFrame,
    repeats: int = 3,
    loo: bool = True,
    warm: bool = True,
    **options: Any,
) -> tuple:
    import bambi

    def work() -> Any:
        model = bambi.Model(formula, data, **{"family": "binomial", **options})
        idata = model.fit(chains=4, inference_method="nutpie", random_seed=1, progressbar=False)
        if loo:
            model.compute_log_likelihood(idata)
            az.loo(idata)
        return idata

    seconds, idata = time_call(work, repeats, warm=warm and len(data) < 50_000)
    scalars = [
        name for name, values in idata["posterior"].data_vars.items() if values.size <= 40_000
    ]
    return seconds, compute_min_ess(idata, [name for name in scalars if name != "p"])


def time_pymc_posterior(model: Any) -> tuple:
    """The same model through `pm.sample` and `az.loo`, with PyTensor's disk cache warm."""
    import pymc as pm

    def work() -> Any:
        with model.to_pymc():
            idata = pm.sample(chains=4, nuts_sampler="nutpie", random_seed=1, progressbar=False)
            pm.compute_log_likelihood(idata, progressbar=False)
        az.loo(idata)
        return idata

    seconds, idata = time_call(work, 1, warm=True)
    return seconds, compute_min_ess(idata, model.specification.likelihood.layout.names)


def build_timer(work: Callable[[], Any]) -> Timer:
    return lambda repeats: time_call(work, repeats)


@contextmanager
def open_r_timer(setup: str, work: str, data: pd.DataFrame) -> Iterator[Timer]:
    """Times `work`, which gives a number, on the frame `d` in one R session."""
    with tempfile.TemporaryDirectory() as directory:
        data.to_csv(Path(directory) / "d.csv", index=False)
        script = f"""
            suppressMessages({{ {setup} }}); d <- read.csv("d.csv")
            work <- function() suppressMessages(suppressWarnings({{ {work} }}))
            now <- function() as.numeric(Sys.time()); orders <- file("stdin", "r")
            while (length(repeats <- readLines(orders, 1))) {{
              seconds <- replicate(as.integer(repeats), {{
                start <- now(); value <<- work(); now() - start }})
              cat("\\ntimed", median(seconds), format(value, digits = 12), "\\n"); flush(stdout())
            }}"""
        (Path(directory) / "work.R").write_text(script)
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        with subprocess.Popen(["Rscript", "work.R"], cwd=directory, **pipes) as session:

            def timer(repeats: int) -> tuple[float, float]:
                print(repeats, file=session.stdin, flush=True)
                for line in session.stdout:
                    if line.startswith("timed"):
                        return tuple(map(float, line.split()[1:]))
                raise SystemExit("R failed; docs/benchmarks.md lists its packages.")

            yield timer


def time_in_r(setup: str, work: str, data: pd.DataFrame, repeats: int = 3) -> tuple[float, float]:
    """Median seconds after a warm-up, and the number that `work` gives."""
    with open_r_timer(setup, work, data) as timer:
        timer(1)
        return timer(repeats)


def time_interleaved(timers: list[Timer], rounds: int, repeats: int) -> list[tuple[float, Any]]:
    """Median seconds and a result for each. They take turns, so that all meet the same changes
    in the machine's speed, which can be twofold within a second."""
    results = [timer(1)[1] for timer in timers]
    seconds = [[timer(repeats)[0] for timer in timers] for _ in range(rounds)]
    return list(zip(map(median, zip(*seconds, strict=True)), results, strict=True))


def time_in_new_process(setup: str, work: str) -> tuple[float, float]:
    """Seconds that `work` takes in a new process, and that process's peak memory in MB."""
    code = (
        f"import json, re, time, numpy as np, pandas as pd\n{setup}\n"
        f"start = time.perf_counter()\n{work}\nseconds = time.perf_counter() - start\n"
        "peak = re.search(r'VmHWM:\\s*(\\d+)', open('/proc/self/status').read())[1]\n"
        "print(json.dumps([seconds, int(peak) / 1024]))"
    )
    done = subprocess.run([sys.executable, "-c", code], stdout=subprocess.PIPE, check=True)
    return tuple(json.loads(done.stdout.splitlines()[-1]))


def format_ess(ours: float, theirs: float) -> str:
    return f"ESS {ours:.0f} against {theirs:.0f}"


def read_memory(field: str) -> float:
    """In MB, from Linux's status of this process."""
    return int(re.search(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[1]) / 1024


class _Timeout(BaseException):
    """Not an `Exception`, which a comparison would take for the failure of one model."""


def _raise_timeout(*_: object) -> None:
    raise _Timeout


def measure_statement(code: str, scope: dict[str, Any], timeout: int = 0) -> tuple[float, float]:
    """The seconds that it takes, or infinity beyond any `timeout`, and the peak growth of this
    process's memory in MB."""
    Path("/proc/self/clear_refs").write_text("5")  # Resets the peak.
    memory, start = read_memory("VmRSS"), time.perf_counter()
    signal.signal(signal.SIGALRM, _raise_timeout)
    signal.alarm(timeout)
    try:
        exec(code, scope)
        seconds = time.perf_counter() - start
    except _Timeout:
        seconds = float("inf")
    finally:
        signal.alarm(0)
        plt.close("all")
    return seconds, read_memory("VmHWM") - memory


def load_study(name: str) -> pd.DataFrame | None:
    """A bundled data set, or a CSV file in the directory that `STUDY_DIRECTORY` names, if it is
    set."""
    if name in bl.datasets.CREDITS:
        return bl.datasets.load(name)
    directory = os.environ.get("STUDY_DIRECTORY")
    return bl.read_table(Path(directory, f"{name}.csv")) if directory else None
