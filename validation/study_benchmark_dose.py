"""Coverage of the BMDL of `compare_curves`, beside that of EPA's pybmds.

Both analyse the same simulated studies with their default settings, at 10% extra risk. pybmds 25.2
gives its Bayesian model average, which `validation/reference/pybmds_average.py` stored. Each of 13
true curves has 30 studies under each of 4 designs (`validation/true_curves.py`). The default priors
were chosen on 10 other curves of that file.

A cell is one curve under one design. Its shortfall is how far its coverage lies below 95%. With 30
studies a cell, a method that covers exactly 95% has a mean shortfall of 1.6 points by chance. The
study passes if our mean shortfall is at most half that of pybmds, and the median ratio of our BMDL
to theirs is at least 0.85.
"""

import json
from pathlib import Path

import numpy as np
from shared import format_table, run_in_parallel
from true_curves import DESIGNS, TEST_CURVES, generate_studies

import bayes_links as bl


def find_bmdls(tables):
    comparisons = (bl.compare_curves("y | trials(n) ~ dose", table) for table in tables)
    return [comparison.benchmark_dose()["lower"][0] for comparison in comparisons]


def summarise_cells(relative):
    """`relative` is the BMDL over the true BMD, as (method, curve, design, study)."""
    coverage = (relative <= 1).mean(axis=-1)
    shortfall = np.maximum(0.95 - coverage, 0)
    pairs = zip(coverage, shortfall, strict=True)
    row = [f"{own.mean():.1%} ({own.min():.0%}; {100 * gap.mean():.1f})" for own, gap in pairs]
    ratio = np.median(relative[0] / relative[1])
    return [*row, f"{np.median(relative[0]):.2f}", f"{ratio:.2f}"], shortfall, ratio


def run():
    stored = json.loads((Path(__file__).parent / "reference" / "pybmds_average.json").read_text())
    cells = list(generate_studies(TEST_CURVES))
    ours = run_in_parallel(find_bmdls, [(tables,) for *_, tables in cells])
    theirs = [stored[f"{curve}; {design}"] for curve, design, *_ in cells]
    relative = np.array([ours, theirs]) / np.array([[bmd] for _, _, bmd, _ in cells])
    relative = relative.reshape(2, len(TEST_CURVES), len(DESIGNS), -1)
    rows = [[name, *summarise_cells(relative[:, i])[0]] for i, name in enumerate(TEST_CURVES)]
    overall, shortfall, ratio = summarise_cells(relative)
    header = [
        "True curve",
        "Our coverage (worst cell; mean shortfall)",
        "pybmds",
        "Our median BMDL / BMD",
        "Median ratio of BMDLs",
    ]
    passed = shortfall[0].mean() <= shortfall[1].mean() / 2 and ratio >= 0.85
    return format_table(header, [*rows, ["All", *overall]]), passed
