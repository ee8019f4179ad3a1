"""The options that all assays share, and the results of one."""

import hashlib
import json
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from bayes_links.api.model import Model
from bayes_links.design.reference_grid import find_dose_column
from bayes_links.design.table import TableLike, describe_dropped
from bayes_links.display import format_setting, join_notes
from bayes_links.errors import DataError
from bayes_links.priors.joint import normalise_prior_names

type Chunk = list[tuple[int, str, pd.DataFrame]]
"""Assays, each as its index, its label and its rows."""

RESULT_COLUMNS = {
    "quantity": "str",
    **dict.fromkeys(["estimate", "se", "lower", "upper"], "float64"),
    **dict.fromkeys(["interval", "status", "note"], "str"),
}
EXTRAPOLATED = "outside the doses tested"
SEPARATED = {
    "status": "separated",
    "note": "The outcomes do not overlap, so the slope has no finite estimate. Use the posterior, "
    "or the profile limits of this assay's own mle().",
}


@dataclass(frozen=True)
class Job:
    formula: str
    options: dict[str, Any]
    engine: str
    p: list[float] | None
    bmr: list[float] | None
    dose: str | None
    at: TableLike | None
    level: float
    seed: int

    def list_dose_levels(self, model: Model) -> list[float]:
        """Of the effective doses. Unasked, the ED50 of a model that has one dose."""
        if self.p is not None or self.bmr is not None or model.family == "multinomial":
            return self.p or []
        if model.design.response.is_measurement:
            return []
        try:
            find_dose_column(model.design, self.dose)
        except DataError:
            return [0.5] * bool(self.dose)
        return [0.5]

    def compute_fingerprint(self) -> str:
        options = dict(self.options)
        if link := options.pop("link", None):
            shapes = {shape.name: shape.centre + 0.1 for shape in link.free}
            ranges = [(shape.range, shape.prior_sd) for shape in link.free]
            options["link"] = link.name, ranges, link.cdf(np.linspace(-1, 1, 7), **shapes).tolist()
        if priors := options.pop("priors", None):
            from bayes_links.priors.serialisation import describe_prior

            options["priors"] = {
                name: describe_prior(name, p) for name, p in normalise_prior_names(priors).items()
            }
        at = self.at.to_dict("list") if isinstance(self.at, pd.DataFrame) else self.at
        return json.dumps(vars(self) | {"options": options, "at": at}, default=repr, sort_keys=True)


def fit_each(job: Job, chunk: Chunk) -> pd.DataFrame:
    rows = []
    for assay, label, frame in chunk:
        try:
            found = _fit_one(job, label, frame)
        except Exception as error:  # One assay must not cost the others their results.
            found = [{"status": "failed", "note": f"{type(error).__name__}: {error}"}]
        rows += [{"assay": assay, **row} for row in found]
    return pd.DataFrame(rows, columns=["assay", *RESULT_COLUMNS]).astype(RESULT_COLUMNS)


def _average_curves(job: Job, frame: pd.DataFrame) -> list[dict[str, Any]]:
    from bayes_links.api.curve_comparison import compare_curves

    comparison = compare_curves(job.formula, frame, seed=job.seed, **job.options)
    options: dict[str, Any] = {"dose": job.dose, "at": job.at, "level": job.level}
    found = _list_dose_rows(comparison.benchmark_dose(job.bmr, **options), "BMD", "bmr")
    if job.p:
        found += _list_dose_rows(comparison.effective_dose(job.p, **options), "ED", "p")
    dropped = describe_dropped(comparison.model.design.dropped)
    return [
        row | {"status": comparison.status, "note": join_notes(row["note"], *dropped)}
        for row in found
    ]


def _fit_one(job: Job, label: str, frame: pd.DataFrame) -> list[dict[str, Any]]:
    if job.engine == "curves":
        return _average_curves(job, frame)
    model = Model(job.formula, frame, **job.options)
    dose_options: dict[str, Any] = {"dose": job.dose, "at": job.at, "level": job.level}
    if job.engine == "mle":
        fit: Any = model.mle()
        if fit.status == "separated" and len(fit.params) < 3 and not job.bmr:
            return [SEPARATED]
        table, status, reasons = fit.summary(job.level, "wald"), fit.status, fit.irregular
    else:
        # An assay's draws depend on its name, and not on its position in the table.
        own = hashlib.sha256(f"{job.seed}\0{label}".encode()).digest()
        fit, status, reasons = model.fit(seed=int.from_bytes(own[:4])), "converged", {}
        table = fit.summary(job.level)
    found = [
        row | {"quantity": n, "note": join_notes(fit.misfit, reasons.get(n))}
        for n, row in table.to_dict("index").items()
    ]
    if levels := job.list_dose_levels(model):
        method = "fieller" if job.engine == "mle" else None
        found += _list_dose_rows(
            fit.effective_dose(levels, method=method, **dose_options), "ED", "p"
        )
    if job.bmr:
        found += _list_dose_rows(fit.benchmark_dose(job.bmr, **dose_options), "BMD", "bmr")
    dropped = describe_dropped(model.design.dropped)
    return [row | {"status": status, "note": join_notes(row["note"], *dropped)} for row in found]


def _list_dose_rows(table: pd.DataFrame, prefix: str, key: str) -> list[dict[str, Any]]:
    before = list(table.columns[: table.columns.get_loc(key)])
    rows = table.to_dict("records")
    for row in rows:
        setting = format_setting({name: row[name] for name in [*before, "at_least"] if name in row})
        row["quantity"] = f"{prefix}{100 * row[key]:g}" + f" [{setting}]" * bool(setting)
        row["note"] = join_notes(row["note"], EXTRAPOLATED * row["extrapolated"])
    return rows
