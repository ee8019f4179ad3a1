"""Warnings for benchmark doses. The thresholds are those of EPA's BMDS and EFSA's BMABMDR."""

from typing import Any

import numpy as np

from bayes_links.display import join_notes


def flag_benchmarks(columns: dict[str, Any], lowest: float) -> dict[str, Any]:
    """`columns` are those of a table of doses, and `lowest` is the lowest dose above zero."""
    bmd, bmdl, bmdu = (columns[name] for name in ("estimate", "lower", "upper"))
    flags = {
        "BMD/BMDL is above 20": bmd > 20 * bmdl,
        "BMD/BMDL is above 3": (bmd > 3 * bmdl) & (bmd <= 20 * bmdl),
        "BMDU/BMDL is above 50": bmdu > 50 * bmdl,
        "BMD is above the highest dose": columns["extrapolated"] & (bmd > lowest),
        "BMDL is over 10-fold below the lowest dose": 10 * bmdl < lowest,
        "BMDL is over 3-fold below the lowest dose": (3 * bmdl < lowest) & (10 * bmdl >= lowest),
    }
    raised = [np.where(flag, text, "") for text, flag in flags.items()]
    return columns | {
        "interval": [f"BMDL and BMDU: {_label_one_sided(text)}" for text in columns["interval"]],
        "extrapolated": columns["extrapolated"] | (bmd < lowest),
        "note": [join_notes(*notes) for notes in zip(columns["note"], *raised, strict=True)],
    }


def _label_one_sided(interval: str) -> str:
    """A two-sided interval's label, with the level of each of its limits."""
    percent, kind = interval.split("%", 1)
    return f"one-sided {(100 + float(percent)) / 2:g}%,{kind}"
