"""Fitting candidate models, and ranking their posteriors."""

from collections.abc import Iterable, Mapping
from itertools import product
from typing import Any

from bayes_links.analysis.ranking import (
    WEIGHT_METHODS,
    find_common_groups,
    rank_scores,
    validate_same_data,
)
from bayes_links.api.base_model import BaseModel
from bayes_links.api.comparison import Comparison
from bayes_links.api.model import Model
from bayes_links.api.posterior import Posterior
from bayes_links.api.prior import Prior
from bayes_links.bayes.draws import validate_sample_size
from bayes_links.design.formula import parse_formula
from bayes_links.design.groups import Grouping
from bayes_links.design.table import TableLike
from bayes_links.errors import ConvergenceError, DataError, FormulaError, check_choice, format_list
from bayes_links.likelihood.responses.measurements import NormalResponse
from bayes_links.links import Link, get_link, is_built_in, link_names
from bayes_links.messages import Option
from bayes_links.numerics.processes import count_workers, map_in_processes
from bayes_links.progress import progress
from bayes_links.specification.composition import describe_unsupported_link
from bayes_links.specification.litter_defaults import select_litter_options
from bayes_links.specification.regression import RegressionSpecification

type Links = Iterable[str | Link] | Mapping[str, str | Link]


def compare(
    fits: Mapping[str, Posterior], *, weights: str | None = None, by: str | None = None
) -> Comparison:
    """Rank posteriors of the same data by LOO.

    Parameters
    ----------
    fits : dict of Posterior
        By name.
    weights : {"bb-pseudo-bma", "pseudo-bma", "stacking"}, optional
        ArviZ's method. The default is the first, or the second above 20,000 units.
    by : {"row"}, optional
        For models with groups, predict each row from the rest of its group. By default, whole
        groups are left out.

    Returns
    -------
    Comparison
        The ranking, which also gives averaged doses.
    """
    _check_weights(weights)
    if not isinstance(fits, Mapping) or not fits:
        raise DataError('compare() takes posteriors by name: compare({"logit": model.fit(), ...}).')
    for name, fit in fits.items():
        if not isinstance(fit, Posterior) or isinstance(fit, Prior):
            raise DataError(f"{name!r} is not a posterior. Compare the results of Model.fit().")
    _validate_comparable({name: fit.model for name, fit in fits.items()})
    return _rank_posteriors(
        fits, {}, weights, _select_units([fit.model for fit in fits.values()], by)
    )


def compare_links(
    formula: str,
    data: TableLike,
    links: Links | None = None,
    *,
    seed: int | None = None,
    draws: int = 1000,
    chains: int = 4,
    weights: str | None = None,
    by: str | None = None,
    litters: Iterable[str] | None = None,
    **model_options: Any,
) -> Comparison:
    """Fit one formula under each link, and rank the posteriors by LOO.

    Repeated rows of counts at the doses are modelled as beta-binomial litters, unless `family` is
    given or the formula has a group term.

    Parameters
    ----------
    formula : str
        As in `Model`.
    data : table
        A pandas or polars frame, or a dictionary of columns.
    links : list or dict of str or Link, optional
        By default, all 15.
    seed : int, optional
        Makes the result repeatable.
    draws, chains : int
        As in `Model.fit`.
    weights : {"bb-pseudo-bma", "pseudo-bma", "stacking"}, optional
        ArviZ's method. The default is the first, or the second above 20,000 units.
    by : {"row"}, optional
        For models with groups, predict each row from the rest of its group. By default, whole
        groups are left out.
    litters : list of str, optional
        Versions of a litter model to fit under each link, from `"random"`, `"beta_binomial"` and
        `"ignored"`.
    **model_options : dict
        Arguments of `Model`.

    Returns
    -------
    Comparison
        The ranking, which also gives averaged doses. A link that fails is a row of its table.
    """
    _check_weights(weights)
    validate_sample_size(draws, chains)
    models, failures = build_link_models(formula, data, links, litters, model_options)
    return fit_and_rank(models, failures, weights, by, seed=seed, draws=draws, chains=chains)


def build_link_models(
    formula: str,
    data: TableLike,
    links: Links | None,
    litters: Iterable[str] | None,
    options: dict[str, Any],
) -> tuple[dict[str, Model], dict[str, str]]:
    """The model under each link, and the links that it rules out, with the reason."""
    model_options = dict(options)
    links = link_names(compared=True) if links is None else links
    links = [links] if isinstance(links, str | Link) else links
    named = links if isinstance(links, Mapping) else {repr(get_link(link)): link for link in links}
    if not named or "link" in model_options:
        raise FormulaError(
            t"Name the links to compare in {Option('links')}, or leave it out for all of them."
        )
    priors = dict(model_options.pop("priors", None) or {})
    variants = _build_litter_variants(formula, data, litters, model_options)
    models, failures = {}, {}
    for (name, link), (suffix, base) in product(named.items(), variants.items()):
        if reason := describe_unsupported_link(base.design, link := get_link(link)):
            failures[name + suffix] = reason
        else:
            models[name + suffix] = base.with_link(link, priors)
    known = {
        name
        for model in models.values()
        for name in (*model.priors.likelihood.layout.names, *model.priors.given)
    }
    for name in priors:
        check_choice("parameter", str(name).replace("/", "÷"), sorted(known))
    for model in variants.values():
        model.specification.require_likelihood()
    return models, failures


def fit_and_rank(
    models: Mapping[str, BaseModel],
    failures: dict[str, str],
    weights: str | None,
    by: str | None = None,
    **sampling: Any,
) -> Comparison:
    """Fit each model, on several cores if that takes long. One that fails joins the `failures`."""
    _validate_comparable(models)
    units = _select_units(models.values(), by)
    # With the largest models first, the processes finish at about the same time.
    names = sorted(models, key=lambda name: -len(models[name].priors.likelihood.layout.names))
    # A worker imports its own copy of a user's module, whose state may differ from this one's.
    links = (model.specification.arguments.get("link") for model in models.values())
    worker_count = (
        count_workers() if all(link is None or is_built_in(link) for link in links) else 0
    )
    jobs = [(models[name], units, sampling) for name in names]
    results = map_in_processes(_fit_and_score, jobs, worker_count)
    found = {names[i]: result for i, result in progress(results, "Fitting models", len(names))}
    fits = {name: fit for name in models if isinstance(fit := found[name], Posterior)}
    failures |= {name: str(found[name]) for name in models if name not in fits}
    if not fits:
        raise ConvergenceError(f"Every model failed. {format_list(failures.values(), 1)}")
    return _rank_posteriors(fits, failures, weights, units)


def _fit_and_score(job: tuple[BaseModel, Grouping | str | None, dict[str, Any]]) -> Posterior | str:
    """The posterior, which keeps its LOO, or the reason for a failure."""
    model, units, sampling = job
    try:
        fit = model.fit(**sampling)
        fit.loo(by=units)
    except DataError:
        raise
    except Exception as error:  # A user's own link can fail in any way.
        return f"{type(error).__name__}: {error}"
    return fit


def _build_litter_variants(
    formula: str, data: TableLike, litters: Iterable[str] | None, options: dict[str, Any]
) -> dict[str, Model]:
    """The model as written or, for each way of treating litters, a version of it by its suffix."""
    if litters is None:
        model = Model(formula, data, **options)
        if "family" not in options:
            selected = select_litter_options(model.design, model.specification.options)
            model = Model._wrap(RegressionSpecification.from_design(model.design, selected))
        return {"": model}
    rho_by, parsed, variants = options.pop("rho_by", None), parse_formula(formula), {}
    if not parsed.groups or "family" in options:
        raise FormulaError(
            t"{Option('litters')} needs a formula with (1 | litter), and no {Option('family')}."
        )
    treatments = [litters] if isinstance(litters, str) else list(litters)
    if (
        "beta_binomial" in treatments and parsed.trials is None and len(parsed.groups) == 1
    ):  # All are scored on the same sums.
        summed = Model(formula, data, family="beta_binomial", rho_by=rho_by, **options)
        if summed.design.fetus_arguments:
            data = summed.design.data.rename_axis(None).assign(litter=summed.design.data.index)
            formula = f"{summed.formula} + (1 | litter)"
            parsed, options = parse_formula(formula), options | {"event": None}
    for treatment in treatments:
        check_choice("way of treating litters", treatment, ["random", "beta_binomial", "ignored"])
        own = {"family": treatment, "rho_by": rho_by} if treatment == "beta_binomial" else {}
        variants[f" ({treatment})"] = Model(
            formula if treatment == "random" else parsed.rewrite(groups=False),
            data,
            **options,
            **own,
        )
    return variants


def _validate_comparable(models: Mapping[str, BaseModel]) -> None:
    validate_same_data({name: model.specification.formula_design for name, model in models.items()})
    responses = (model.specification.likelihood.response for model in models.values())
    if len({isinstance(response, NormalResponse) for response in responses}) > 1:
        raise DataError(
            "A normal or lognormal density cannot be ranked against a count's probability."
        )


def _check_weights(weights: str | None) -> None:
    if weights is not None:
        check_choice("weights", weights, WEIGHT_METHODS)


def _select_units(models: Iterable[BaseModel], by: str | None) -> Grouping | str | None:
    groups = find_common_groups(model.specification.formula_design for model in models)
    if by is None or (groups and by == groups.name):
        return groups
    check_choice("by", by, ["row", *([groups.name] if groups else [])])
    return by


def _rank_posteriors(
    fits: Mapping[str, Posterior],
    failures: Mapping[str, str],
    weights: str | None,
    units: Grouping | str | None,
) -> Comparison:
    scores = {name: fit.loo(by=units) for name, fit in fits.items()}
    return Comparison(fits, rank_scores(scores, failures, weights))
