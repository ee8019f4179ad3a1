"""Loading a saved fit."""

from functools import partial
from typing import TYPE_CHECKING, cast

import xarray as xr

from bayes_links.api.base_model import BaseModel
from bayes_links.api.bivariate import BivariateModel, IntervalModel
from bayes_links.api.mle import MLE
from bayes_links.api.model import Model
from bayes_links.api.teratology import TeratologyModel
from bayes_links.design.design import Design
from bayes_links.design.intervals import IntervalDesign
from bayes_links.design.pairs import BivariateDesign
from bayes_links.design.teratology import TeratologyDesign
from bayes_links.files.stored_fit import StoredEstimator, read_description, read_tree, restore_fit
from bayes_links.files.writing import Destination
from bayes_links.links.base import Link
from bayes_links.mle.estimator import MLEstimator

if TYPE_CHECKING:
    from bayes_links.api.comparison import Comparison
    from bayes_links.api.posterior import Posterior


def load(path: Destination, *, link: Link | None = None) -> "MLE | Posterior | Comparison":
    """Load a fit or a comparison that `save` wrote, in this release or an earlier one.

    Parameters
    ----------
    path : str or Path
        The netCDF file.
    link : Link, optional
        The fit's link, if that is your own and is not registered.

    Returns
    -------
    MLE, Posterior or Comparison
        The result, checked against values stored with it.
    """
    return read_tree(path, partial(_restore_result, link=link))


def _restore_result(tree: xr.DataTree, link: Link | None) -> "MLE | Posterior | Comparison":
    if "models" not in (stored := read_description(tree)):
        return _wrap_estimator(restore_fit(tree, link))
    from bayes_links.api.comparison import Comparison
    from bayes_links.api.curve_comparison import CurveComparison
    from bayes_links.files.stored_comparison import (
        restore_curve_average,
        restore_members,
        restore_ranking,
    )

    members = restore_members(tree, stored, link)
    if "ranking" not in stored:
        return CurveComparison(restore_curve_average(members, stored), stored["seed"])
    fits = {name: cast("Posterior", _wrap_estimator(own)) for name, own in members.items()}
    return Comparison(fits, restore_ranking(stored))


def _wrap_estimator(estimator: StoredEstimator) -> "MLE | Posterior":
    specification = estimator.specification
    model_class = {
        Design: Model,
        BivariateDesign: BivariateModel,
        IntervalDesign: IntervalModel,
        TeratologyDesign: TeratologyModel,
    }[type(specification.design)]
    model = cast(type[BaseModel], model_class)._wrap(specification)
    return (
        model._wrap_mle(estimator)
        if isinstance(estimator, MLEstimator)
        else model._wrap_draws(estimator)
    )
