"""Runs the named suites, or all of them, and rewrites their tables in `benchmarks/results`."""

import logging
import os
import sys
import tempfile
import warnings
from importlib import import_module
from pathlib import Path

from timing import HEADER, time_our_posterior

import bayes_links as bl

HERE = Path(__file__).parent

# PyTensor caches code with the data in it, so an earlier run would make a new table look old.
cache = tempfile.TemporaryDirectory()
os.environ["PYTENSOR_FLAGS"] = f"base_compiledir={cache.name}"
warnings.simplefilter("ignore")
logging.disable(logging.ERROR)
time_our_posterior("bought ~ income", bl.datasets.load("cars"), 1)  # Finishes the imports.
for suite in sys.argv[1:] or sorted(path.stem[6:] for path in HERE.glob("suite_*.py")):
    module = import_module(f"suite_{suite}")
    lines = [getattr(module, "HEADER", HEADER)]
    print(f"\n{suite}\n{lines[0]}")
    for row in module.rows():
        lines.append(str(row))
        print(row, flush=True)
    (HERE / "results" / f"{suite}.md").write_text("\n".join(lines) + "\n")
