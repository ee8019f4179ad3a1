"""One model for each of many assays, in parallel, with a failure as a row of the result."""

import hashlib
import os
import warnings
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from importlib.metadata import version
from numbers import Integral
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from joblib import Parallel, delayed

from bayes_links.analysis.dose_quantity import Levels, build_targets
from bayes_links.api.model import Model
from bayes_links.api.screening.batched_mle import fit_assays_batched
from bayes_links.api.screening.job import RESULT_COLUMNS, Chunk, Job, fit_each
from bayes_links.design.effective_counts import get_design_effect_column
from bayes_links.design.formula import parse_formula
from bayes_links.design.groups import read_grouping
from bayes_links.design.table import (
    EmptyTableError,
    TableLike,
    convert_to_frame,
    match_name,
    select,
    validate_labelled,
    validate_unmerged,
)
from bayes_links.display import join_columns
from bayes_links.errors import DataError, FormulaError, check_choice, check_count, check_level
from bayes_links.files.writing import Destination, write_atomically
from bayes_links.links import get_link
from bayes_links.numerics.blocks import split_into_slices
from bayes_links.progress import progress
from bayes_links.specification.curve_set import build_curve_specifications
from bayes_links.specification.litter_defaults import list_litter_columns

CHUNK_SIZE = 20
"""Assays to a task, and to a file of the checkpoint."""


def fit_many(
    formula: str,
    data: TableLike,
    by: str | Sequence[str],
    *,
    engine: str = "mle",
    p: Levels | None = None,
    bmr: Levels | None = None,
    dose: str | None = None,
    at: TableLike | None = None,
    level: float = 0.95,
    seed: int = 0,
    workers: int | None = None,
    checkpoint: Destination | None = None,
    **model_options: Any,
) -> pd.DataFrame:
    """Fit one model to each of many assays.

    Parameters
    ----------
    formula : str
        As in `Model`.
    data : table
        The rows of all the assays.
    by : str or list of str
        The columns that tell the assays apart.
    engine : {"mle", "posterior", "curves"}
        How each assay is fitted. The last is `compare_curves`, whose `curves` may be given too. It
        reports the benchmark dose, with the verdict as its status.
    p, bmr : float or list of float, optional
        The effective and benchmark doses to report. By default the ED50, where there is one.
    dose : str, optional
        The dose's column, if there are several numeric covariates.
    at : dict or table, optional
        The other covariates. Factors default to each level, and numbers to their mean.
    level : float
        The coverage of the intervals.
    seed : int
        An assay's draws depend on this and on its name.
    workers : int, optional
        The number of processes, or -1 for all cores.
    checkpoint : str or Path, optional
        A directory for partial results. A run that is given that of an interrupted one fits only
        the rest.
    **model_options : dict
        Arguments of `Model`.

    Returns
    -------
    DataFrame
        One row for each parameter and dose of each assay. A failure is a row with its reason.
    """
    check_choice("engine", engine, ["mle", "posterior", "curves"])
    if workers is not None and (not isinstance(workers, Integral) or workers == 0):
        raise DataError(f"workers is a number of processes, or -1 for all cores; got {workers!r}.")
    for name in model_options.keys() - {"curves"} if engine == "curves" else model_options:
        check_choice("option", name, Model.__init__.__kwdefaults__ or {})
    if "link" in model_options:  # A worker does not share this process's registry.
        model_options["link"] = get_link(model_options["link"])
    p, bmr = (None if x is None else [t.p for t in build_targets(x, "net")] for x in (p, bmr))
    seed, level = check_count("seed", seed, 0), check_level(level)
    at = at if at is None or isinstance(at, dict) else convert_to_frame(at)
    job = Job(formula, model_options, engine, p, bmr, dose, at, level, seed)
    frame, names = convert_to_frame(data), (by,) if isinstance(by, str) else tuple(by)
    named, parsed = select(frame, names, DataError), parse_formula(formula)
    parsed = parsed.with_background_by(model_options.get("background_by"))
    columns = parsed.list_columns_with(
        model_options.get("rho_by"), get_design_effect_column(model_options.get("design_effect"))
    )
    if engine == "curves":
        columns = [*columns, *list_litter_columns(frame, columns)]
    selected = select(frame, columns, FormulaError)
    validate_unmerged(selected, parsed.observation_columns)
    frame = selected.frame
    _validate_job(job, frame)
    if not len(frame) or not names:
        raise DataError("There are no assays: give some rows, and the column that names each.")
    validate_labelled(named)
    member = read_grouping(names, named).member
    keys = named.frame.iloc[np.unique(member, return_index=True)[1]].reset_index(drop=True)
    batched = fit_assays_batched(job, frame, member)
    remaining = np.setdiff1d(np.arange(len(keys)), batched["assay"])
    store, order = _Checkpoint.create(checkpoint, job), np.argsort(member, kind="stable")
    edges = np.searchsorted(member[order], np.arange(len(keys) + 1))
    labels = (
        keys.iloc[remaining].astype(str).agg("\0".join, axis=1) if len(remaining) else pd.Series()
    )
    chunks = [
        [
            (int(assay), labels[assay], frame.iloc[order[edges[assay] : edges[assay + 1]]])
            for assay in remaining[part]
        ]
        for part in split_into_slices(len(remaining), CHUNK_SIZE)
    ]
    tables = [batched, *_run_chunks(job, chunks, workers, store)]
    table = pd.concat([table for table in tables if len(table)], ignore_index=True)
    table = table.sort_values("assay", kind="stable", ignore_index=True)
    return join_columns(
        keys.iloc[table["assay"]].reset_index(drop=True),
        table.reindex(columns=list(RESULT_COLUMNS)).astype(RESULT_COLUMNS),
    )


def _validate_job(job: Job, frame: pd.DataFrame) -> None:
    """Reject options that no assay could use, before the batched and individual paths diverge."""
    with suppress(EmptyTableError):  # Model validates its options before it requires rows.
        if job.engine == "curves":
            options = dict(job.options)
            build_curve_specifications(
                job.formula, frame.iloc[:0], options.pop("curves", None), options
            )
        else:
            Model(job.formula, frame.iloc[:0], **job.options)
    covariates = (
        parse_formula(job.formula)
        .with_background_by(job.options.get("background_by"))
        .covariates.names
    )
    for name in ([] if job.dose is None else [job.dose]) + list(
        []
        if job.at is None
        else convert_to_frame(job.at)
        if not isinstance(job.at, dict)
        else job.at
    ):
        match_name(name, covariates, DataError)


@dataclass(frozen=True)
class _Checkpoint:
    """Each chunk's file is named by a hash of all that decides its result."""

    directory: Path
    job: str

    @classmethod
    def create(cls, directory: Destination | None, job: Job) -> "_Checkpoint | None":
        if directory is None:
            return None
        try:
            Path(directory).mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise DataError(f"Cannot keep a checkpoint in {directory}: {error.strerror}.") from None
        return cls(Path(directory), f"{version('bayes-links')} {job.compute_fingerprint()}")

    def build_path(self, chunk: Chunk) -> Path:
        rows = pd.concat([frame for _, _, frame in chunk])
        layout = [(assay, label, len(frame)) for assay, label, frame in chunk]
        kinds = [
            getattr(kind, "categories", pd.Index([str(kind)])).tolist() for kind in rows.dtypes
        ]
        digest = hashlib.sha256(repr((self.job, layout, kinds)).encode())
        digest.update(pd.util.hash_pandas_object(rows).to_numpy().tobytes())
        return self.directory / f"{digest.hexdigest()[:32]}.arrow"


def _fit_chunk(index: int, job: Job, chunk: Chunk, parent_pid: int) -> tuple[int, pd.DataFrame]:
    """Warning filters are global to a process, so the parent's threads rely on that of
    `_run_chunks`."""
    if os.getpid() == parent_pid:
        return index, fit_each(job, chunk)
    with warnings.catch_warnings(action="ignore", category=UserWarning):
        return index, fit_each(job, chunk)


def _run_chunks(
    job: Job, chunks: list[Chunk], workers: int | None, store: _Checkpoint | None
) -> list[pd.DataFrame]:
    paths = [store.build_path(chunk) for chunk in chunks] if store else []
    done = {}
    for i, path in enumerate(paths):
        with suppress(OSError, pa.ArrowException):  # A missing or damaged chunk is fitted again.
            done[i] = pd.read_feather(path)
    pending = [i for i in range(len(chunks)) if i not in done]
    tasks = [delayed(_fit_chunk)(i, job, chunks[i], os.getpid()) for i in pending]
    if tasks:
        pool = Parallel(workers, return_as="generator_unordered", batch_size=1)
        # The table's notes repeat each assay's warnings.
        with warnings.catch_warnings(action="ignore", category=UserWarning):
            for i, table in progress(pool(tasks), f"Assays, in sets of {CHUNK_SIZE}", len(tasks)):
                done[i] = table
                if paths:
                    with write_atomically(paths[i]) as temporary_path:
                        table.to_feather(temporary_path)
    return list(done.values())
