"""A fit as one netCDF file: ArviZ's groups, and one more that holds what makes the fit again."""

import json
import warnings
from collections.abc import Callable
from dataclasses import asdict
from importlib.metadata import version
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa
import xarray as xr
from packaging.version import Version
from scipy.optimize import least_squares

from bayes_links.analysis.residuals import compute_deviance
from bayes_links.bayes.draws import PRIOR_SAMPLER, Draws
from bayes_links.errors import DataError, FormulaError
from bayes_links.files.stored_model import decode_specification, encode_specification
from bayes_links.files.stored_table import decode_table, encode_table
from bayes_links.files.writing import Destination, write_atomically
from bayes_links.links import Link, is_built_in
from bayes_links.mle.estimator import MLEstimator, fit_mle
from bayes_links.numerics.mixture import Mixture
from bayes_links.numerics.quadrature import QuadratureRule
from bayes_links.numerics.stable import zero_nonfinite
from bayes_links.specification.base import Specification

if TYPE_CHECKING:
    from bayes_links.bayes.estimator import PosteriorEstimator

type StoredEstimator = MLEstimator | PosteriorEstimator

FORMAT, GROUP = 1, "bayes_links"
MIXTURE_KEYS = ("shares", "centres", "factors", "degrees")
"""What format 1 calls the fields of `Mixture`, in their order."""
CHECKED_DRAW_COUNT = 5
CORNER_TOLERANCE, CORNER_RELEASE = 0.5, Version("0.11.0")
"""Of a log-likelihood with groups, under a link with corners. Before that release the pieces of a
rule did not end at the corners, so a stored value can differ by that rule's error."""
RESTART_RELEASE = Version("0.11.2")
"""In earlier releases, an MLE with groups could stop at a lower maximum."""


def write_fit(fit: StoredEstimator, tree: xr.DataTree, path: Destination) -> None:
    write_tree(encode_fit(fit, tree), path)


def encode_fit(fit: StoredEstimator, tree: xr.DataTree) -> xr.DataTree:
    """`tree` holds the groups that other programs read, and gains one."""
    specification = fit.specification
    stored: dict[str, Any] = {"model": encode_specification(specification)}
    arrays = {**encode_table(specification.design.data), "check": _compute_check_values(fit)}
    if isinstance(fit, MLEstimator):
        stored["mle"] = fit.options
    else:
        integrator, draws = specification.likelihood.integrator, fit.draws
        rule = asdict(integrator.rule) if integrator else None
        stored["posterior"] = {"seed": fit.seed, "sampler": draws.sampler, "rule": rule}
        arrays |= {
            "points": draws.points,
            **dict(zip(MIXTURE_KEYS, vars(draws.proposal).values(), strict=True)),
        }
    variables = {
        name: ([f"{name}_{axis}" for axis in range(array.ndim)], array)
        for name, array in arrays.items()
    }
    tree[GROUP] = xr.Dataset(variables, attrs=build_attributes(stored))
    try:
        restore_fit(tree, specification.arguments.get("link"))
    except DataError as error:
        raise DataError(f"This fit was not saved, as it could not be loaded. {error}") from None
    return tree


def build_attributes(stored: dict[str, Any]) -> dict[str, Any]:
    return {
        "format_version": FORMAT,
        "written_by": version("bayes-links"),
        "specification": json.dumps(stored, default=lambda value: value.item()),
    }


def write_tree(tree: xr.DataTree, path: Destination) -> None:
    checked = {
        node.path: {name: {"fletcher32": True} for name in node.data_vars} for node in tree.leaves
    }
    # Serialised in memory, because HDF5 crashes the process after a failed write to a file.
    content = tree.map_over_datasets(_encode_coordinates).to_netcdf(
        engine="h5netcdf", encoding=checked
    )
    with write_atomically(path) as temporary_path:
        temporary_path.write_bytes(content)


def _encode_coordinates(dataset: xr.Dataset) -> xr.Dataset:
    """Labels of a type that netCDF lacks become text. The stored table keeps the original type."""
    coordinates = {}
    for name, index in dataset.indexes.items():
        values = np.asarray(index)
        coordinates[name] = values.astype(str) if values.dtype == object else values
    return dataset.assign_coords(coordinates)


def read_tree[T](path: Destination, restore: Callable[[xr.DataTree], T]) -> T:
    if not Path(path).is_file():
        raise DataError(f"There is no file {path}.")
    try:
        tree = xr.load_datatree(path, engine="h5netcdf")
        if GROUP not in tree.children:
            raise DataError(f"{path} was not written by save(). Try xarray.open_datatree().")
        if (found := tree[GROUP].attrs["format_version"]) > FORMAT:
            raise DataError(
                f"{path} has format {found}, from bayes_links {tree[GROUP].attrs['written_by']}. "
                f"This release reads up to format {FORMAT}: upgrade it."
            )
        return restore(tree)
    except DataError, FormulaError:
        raise
    except (OSError, RuntimeError, LookupError, ValueError, TypeError, pa.ArrowException) as error:
        raise DataError(
            f"{path} is cut short, damaged, or not a saved fit ({error}). Copy or save it again."
        ) from None


def read_description(tree: xr.DataTree) -> dict[str, Any]:
    return json.loads(tree[GROUP].attrs["specification"])


def restore_fit(tree: xr.DataTree, link: Link | None) -> StoredEstimator:
    arrays = {str(name): array.to_numpy() for name, array in tree[GROUP].data_vars.items()}
    stored = read_description(tree)
    specification = decode_specification(stored["model"], decode_table(arrays), link)
    fit: StoredEstimator
    if "mle" in stored:
        fit = fit_mle(specification, stored["mle"])
    else:
        variables = (
            {}
            if stored["posterior"]["sampler"] == PRIOR_SAMPLER
            else tree["sample_stats"].data_vars
        )
        statistics = {str(name): x.to_numpy() for name, x in variables.items()}
        fit = _restore_posterior(specification, stored["posterior"], arrays, statistics)
    # On another machine, the search for a maximum at a kink can stop a little elsewhere.
    tolerance = np.full(len(arrays["check"]), 0.02 if "mle" in stored else 1e-5)
    integrator = specification.likelihood.integrator
    release, stored_loglik = Version(tree[GROUP].attrs["written_by"]), arrays["check"][1]
    if (
        isinstance(fit, MLEstimator)
        and integrator
        and release < RESTART_RELEASE
        and fit.loglik > stored_loglik + tolerance[1] / 2
        # The file determines the model, unless its link comes from the caller or the registry.
        and (
            (link is None and is_built_in(integrator.response.curve.link))
            or abs(_compute_stored_loglik(fit, tree) - stored_loglik) < tolerance[1]
        )
    ):
        warnings.warn(
            f"This MLE was saved at a lower maximum, with a log-likelihood of {stored_loglik:.2f}. "
            f"It is loaded at {fit.loglik:.2f}, so its estimates differ. The saved ones are in the "
            "file's group 'maximum_likelihood'.",
            stacklevel=5,
        )
        return fit
    if release < CORNER_RELEASE and integrator and integrator.response.curve.link.corners:
        tolerance[:CHECKED_DRAW_COUNT] = CORNER_TOLERANCE
    if not np.allclose(
        _compute_check_values(fit), arrays["check"], rtol=1e-5, atol=tolerance, equal_nan=True
    ):
        raise DataError("Its formula, link and priors do not give back its stored values.")
    return fit


def _compute_stored_loglik(fit: MLEstimator, tree: xr.DataTree) -> float:
    """The log-likelihood of `fit`'s model at the estimates in `tree`."""
    likelihood = fit.estimate.likelihood
    estimates = tree["maximum_likelihood"]["estimate"].to_numpy()

    def compute_residuals(point: np.ndarray) -> np.ndarray:
        return zero_nonfinite(likelihood.response.to_reported_scale(point) - estimates)

    solution = least_squares(compute_residuals, fit.estimate.point, bounds=likelihood.layout.bounds)
    return float(likelihood.compute_loglik(solution.x[None])[0] + likelihood.constant)


def _restore_posterior(
    specification: Specification,
    stored: dict[str, Any],
    arrays: dict[str, np.ndarray],
    statistics: dict[str, np.ndarray],
) -> "PosteriorEstimator":
    from bayes_links.bayes.estimator import PosteriorEstimator

    priors, likelihood = specification.priors, specification.likelihood
    if stored["rule"]:
        priors = priors.with_likelihood(likelihood.with_rule(QuadratureRule(**stored["rule"])))
    # A file may hold a proposal for the outer effects too.
    proposal = Mixture(*(arrays[key] for key in MIXTURE_KEYS)).select_marginal(
        len(likelihood.layout.names)
    )
    draws = Draws(stored["sampler"], priors, arrays["points"], statistics, proposal)
    return PosteriorEstimator.from_draws(specification, draws, stored["seed"])


def _compute_check_values(fit: StoredEstimator) -> np.ndarray:
    """Values that depend on all that is stored: the data, the model, the priors, the draws."""
    likelihood = fit.specification.likelihood
    if isinstance(fit, MLEstimator):
        return np.array([compute_deviance(likelihood.response, fit), fit.loglik])
    draws = slice(CHECKED_DRAW_COUNT)
    log_prior = fit.draws.priors.evaluate(fit.draws.points[0, draws])[2]
    loglik = likelihood.compute_loglik(fit.points[draws])
    return np.r_[loglik, log_prior, fit.values[0, draws].ravel()]
