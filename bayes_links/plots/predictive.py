"""Posterior predictive checks: against the dose, or else ArviZ's own."""

from collections.abc import Callable
from typing import Any, cast

import arviz_plots as azp
import numpy as np
import pandas as pd
import xarray as xr
from matplotlib.patches import Patch

from bayes_links.analysis.replicates import select_points
from bayes_links.arrays import ignore_float_errors
from bayes_links.design.collapse import find_unique_rows, sum_by
from bayes_links.design.covariates import encode_columns
from bayes_links.design.design import Design
from bayes_links.design.pairs import BivariateDesign
from bayes_links.design.reference_grid import find_dose_column
from bayes_links.design.teratology import TeratologyDesign
from bayes_links.display import format_dose
from bayes_links.errors import DataError
from bayes_links.estimator import Estimator
from bayes_links.likelihood.likelihood import Likelihood
from bayes_links.numerics.blocks import split_into_slices
from bayes_links.plots.canvas import COLOURS, escape_math, label_setting, prepare_axes

MAX_INTERVALS, MAX_DOSE_GROUPS, REPLICATES = 150, 12, 1000
"""More intervals would overlap. More doses are binned, and labelled by each bin's median."""


def plot_check(
    estimator: Estimator, get_idata: Callable[[], xr.DataTree], kind: str
) -> azp.PlotCollection:
    """`kind` is "prior" or "posterior"."""
    design = estimator.specification.design
    if isinstance(design, Design) and (dose := _find_checked_column(design)):
        return _plot_along_dose(estimator, design, dose, kind)
    if isinstance(design, TeratologyDesign):
        return _plot_endpoints(estimator, design, kind)
    return _plot_by_unit(estimator.specification.likelihood, get_idata(), f"{kind}_predictive")


def _find_checked_column(design: Design) -> str | None:
    """The dose, or else the only covariate."""
    try:
        return find_dose_column(design, None)
    except DataError:
        return design.covariates.columns[0] if design.covariates.shape[1] == 1 else None


def _find_settings(design: Design, dose: str) -> tuple[np.ndarray, list[str]]:
    """Each row's combination of the other factors, and their labels, if each can have a colour."""
    factors = design.covariates[[name for name in design.terms.levels if name != dose]]
    setting, example = find_unique_rows(np.zeros(len(factors)), *encode_columns(factors).values())
    if len(example) >= len(COLOURS):
        return 0 * setting, []
    return setting, [label_setting(factors.iloc[i]) for i in example]


def _group_rows(
    design: Design, dose: str, rows: np.ndarray, setting: np.ndarray
) -> tuple[np.ndarray, np.ndarray, list[str]]:
    """For these rows, the interval that each joins. For each interval its `x`, in which dose groups
    are at whole numbers, and then the label of each of those."""
    column = design.covariates[dose].iloc[rows]
    if column.nunique() > MAX_DOSE_GROUPS and dose not in design.terms.levels:
        column = column.groupby(
            pd.qcut(column, MAX_DOSE_GROUPS, duplicates="drop").cat.codes.to_numpy()
        ).transform("median")
    position, labels = pd.factorize(column, sort=True)
    unit = (
        design.groups[0].member[rows]
        if design.groups
        else rows * (design.response.trials.max() > 1 or design.response.is_measurement)
    )
    member, example = find_unique_rows(position, setting, unit)
    if len(example) > MAX_INTERVALS or design.response.levels:
        member, example = find_unique_rows(position, setting)
    at = pd.Series(position[example])
    rank = pd.Series(setting[example]).groupby(at).rank(method="first") - 1
    count = at.groupby(at).transform("size")
    x = (at + 0.8 * (rank + 0.5) / count - 0.4).to_numpy()
    return member, x, [f"{v:.4g}" if isinstance(v, float) else escape_math(v) for v in labels]


def _plot_along_dose(
    estimator: Estimator, design: Design, dose: str, kind: str
) -> azp.PlotCollection:
    likelihood, response = estimator.specification.likelihood, design.response
    rows, rng = likelihood.response.partition.expansion, np.random.default_rng(0)
    setting, settings = _find_settings(design, dose)
    member, x, labels = _group_rows(design, dose, rows, setting[rows])
    colours = np.array(COLOURS)[setting[rows][np.unique(member, return_index=True)[1]]]
    points = select_points(estimator, REPLICATES)
    levels, trials = range(len(response.levels)), sum_by(response.trials[rows], member)

    @ignore_float_errors()
    def compute_proportions(outcomes: np.ndarray) -> np.ndarray:
        counted = [outcomes == k for k in levels] or [outcomes]
        return np.stack([sum_by(1.0 * own, member) / trials for own in counted], axis=-2)

    parts = split_into_slices(len(points), 2**21 // len(rows))
    with ignore_float_errors():
        replicates = np.concatenate(
            [compute_proportions(likelihood.simulate(points[p], rng)) for p in parts]
        )
    names = [f"{response.event} = {level}" for level in response.levels] or [response.event]
    measure = "Mean" if response.is_measurement else "Proportion"
    observed = compute_proportions(likelihood.response.outcomes)
    collection = _draw_intervals(
        replicates,
        observed,
        x,
        colours,
        [f"{measure}: {name}" for name in names],
        {dose: labels},
        kind,
    )
    if len(settings) > 1:
        handles = [Patch(color=colour) for colour in COLOURS[: len(settings)]]
        collection.viz["figure"].item().legend(
            handles, settings, loc="outside lower center", ncols=3, frameon=False
        )
    return collection


def _plot_endpoints(
    estimator: Estimator, design: TeratologyDesign, kind: str
) -> azp.PlotCollection:
    """Each dose group's totals."""
    likelihood = estimator.specification.likelihood

    @ignore_float_errors()
    def summarise(outcomes: np.ndarray) -> np.ndarray:
        dead, malformed, examined, weighed, mean_weight, *_ = np.moveaxis(outcomes, -1, 0)
        pairs = (dead, design.implants), (malformed, examined), (weighed * mean_weight, weighed)
        ratios = [sum_by(a, design.dose_index) / sum_by(b, design.dose_index) for a, b in pairs]
        return np.stack(ratios[: 2 + design.has_weights], axis=-2)

    replicates = summarise(
        likelihood.simulate(select_points(estimator, REPLICATES), np.random.default_rng(0))
    )
    names = ["Proportion dead", "Proportion malformed", "Mean weight"][: replicates.shape[1]]
    axis = {design.columns.dose: [format_dose(dose, 4) for dose in design.doses]}
    return _draw_intervals(
        replicates,
        summarise(design.statistics),
        np.arange(len(design.doses)),
        COLOURS[0],
        names,
        axis,
        kind,
    )


def _draw_intervals(
    replicates: np.ndarray,
    observed: np.ndarray,
    x: np.ndarray,
    colours: Any,
    names: list[str],
    axis: dict[str, list[str]],
    kind: str,
) -> azp.PlotCollection:
    """Values are (..., panel, interval). `axis` holds the dose's name and the labels of its
    ticks."""
    ((dose, labels),) = axis.items()
    limits = np.nanquantile(replicates, [0.025, 0.975, 0.25, 0.75], axis=0, method="inverted_cdf")
    size = (7.0, 4.0) if len(names) == 1 else (3.6 * min(len(names), 3), 3.6 * -(-len(names) // 3))
    collection = azp.PlotCollection.wrap(
        xr.Dataset({"proportion": ("panel", np.zeros(len(names)))}, {"panel": range(len(names))}),
        cols=["panel"],
        col_wrap=3,
        backend="matplotlib",
        figure_kwargs={"figsize": size, "layout": "constrained"},
    )
    figure, width = collection.viz["figure"].item(), np.clip(200 / len(x), 1.5, 6)
    for k, (ax, name) in enumerate(zip(figure.axes, names, strict=False)):
        prepare_axes(ax).vlines(x, *limits[:2, k], color=colours, alpha=0.3, lw=width)
        ax.vlines(x, *limits[2:, k], color=colours, alpha=0.7, lw=width)
        ax.plot(x, observed[k], "ko", ms=np.clip(width, 2.5, 5))
        ax.set_xticks(range(len(labels)), labels, rotation=90 * (len(labels) * len(names) > 10))
        ax.set(
            xlabel=escape_math(dose),
            ylabel=escape_math(name),
        )
    figure.suptitle(
        f"Observed (black), with 50% and 95% {kind} predictive intervals", size="medium"
    )
    return collection


def _plot_by_unit(likelihood: Likelihood, idata: xr.DataTree, group: str) -> azp.PlotCollection:
    if group not in idata:
        raise DataError("Replicates are kept for up to 5,000 units. Use fit_check().")
    design, units = cast(Design | BivariateDesign, likelihood.response.design), likelihood.partition
    idata, response = idata.isel(draw=slice(250), missing_dims="ignore"), design.response
    single = not (design.groups or response.is_measurement) and response.trials.max() == 1
    count = 2 if isinstance(design, BivariateDesign) else len(response.levels) * single or 1
    layout = {"figsize": (6.4 if count == 1 else 3.4 * min(count, 3), 3.6 * -(-count // 3))}
    options: dict[str, Any] = {
        "backend": "matplotlib",
        "group": group,
        "var_names": list(likelihood.response.label_outcomes(likelihood.response.outcomes)),
        "col_wrap": 3,
        "figure_kwargs": layout | {"layout": "constrained"},
    }
    if isinstance(design, BivariateDesign):
        collection = azp.plot_ppc_dist(
            idata, kind="ecdf", visuals={"remove_axis": False}, **options
        )
        labels = [
            {"xlabel": name, "ylabel": "Share at or below", "title": ""} for name in design.outcomes
        ]
    elif single:
        kind = "categorical" if response.levels else "binary"
        collection = azp.plot_ppc_pava(idata, data_type=kind, ci_prob=0.95, **options)
        names = [f"{response.event} = {level}" for level in response.levels] or [response.event]
        shared = {"xlabel": "Predicted probability", "ylabel": "Observed share, with 95% band"}
        labels = [{"title": name, **shared} for name in names]
    else:
        what = f"Sum of the grades of {response.event}" if response.levels else response.event
        if len(units.expansion) > MAX_INTERVALS and likelihood.response.outcomes.dtype.kind == "f":
            collection = azp.plot_ppc_dist(idata, kind="ecdf", **options)
            labels = [{"xlabel": what, "title": ""}]
        elif len(units.expansion) > MAX_INTERVALS:
            collection = azp.plot_ppc_rootogram(idata, ci_prob=0.95, **options)
            labels = [{"xlabel": what, "ylabel": f"Number of {units.dim}s", "title": ""}]
        else:
            collection = azp.plot_ppc_interval(idata, ci_probs=(0.5, 0.95), **options)
            title = "Observed (black), with 50% and 95% predictive intervals"
            labels = [
                {
                    "xlabel": f"Position of the {units.dim} in the data",
                    "ylabel": what,
                    "title": title,
                }
            ]
    for ax, own in zip(collection.viz["figure"].item().axes, labels, strict=False):
        ax.set(**{key: escape_math(text) for key, text in own.items()})
    return collection
