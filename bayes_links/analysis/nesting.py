"""Whether one model is a special case of another, within the ranges of its parameters."""

from collections.abc import Callable, Mapping, Sequence
from itertools import product

import numpy as np
from scipy.linalg import orth
from scipy.optimize import least_squares

from bayes_links.arrays import ignore_float_errors
from bayes_links.design.collapse import find_unique_rows
from bayes_links.errors import FormulaError
from bayes_links.likelihood.asymptotes import BACKGROUND, MAXIMUM
from bayes_links.likelihood.curve import Curve
from bayes_links.likelihood.responses.beta_binomial import BetaBinomial
from bayes_links.likelihood.responses.ordinal import Ordinal
from bayes_links.links import Link, get_link
from bayes_links.parameters import Parameter, Role
from bayes_links.specification.regression import RegressionSpecification

MAX_RESIDUAL = 1e-6
"""Up to this, two links or two column spaces are equal."""
MAX_LIMIT_RESIDUAL = 1e-3
"""For a link that a family approaches at an end of a range, as Prentice's does the probit."""
PROBABILITIES = np.array([0.002, 0.01, 0.05, 0.15, 0.3, 0.45, 0.6, 0.75, 0.9, 0.97, 0.998])
"""Where two links are compared: unevenly spaced, so that no symmetry hides a difference."""

type Values = dict[str, float]


def validate_nesting(full: RegressionSpecification, reduced: RegressionSpecification) -> bool:
    """Raise unless `reduced` is a special case of `full` that a chi-square test suits. Return
    whether it lies at an end of a parameter's range. Both models have the same observations."""
    if (full.family == "ordinal") != (reduced.family == "ordinal"):
        raise build_nesting_error("only one is ordinal")
    is_measurement = full.design.response.is_measurement or reduced.design.response.is_measurement
    if is_measurement and full.family != reduced.family:
        raise build_nesting_error("their families differ")
    _validate_variances(full, reduced)
    rows = find_unique_rows(full.design.pattern, reduced.design.pattern)[1]
    controls = [
        model.design.patterns.control[model.design.pattern[rows]] for model in (full, reduced)
    ]
    same_asymptote = full.design.controls_at_maximum == reduced.design.controls_at_maximum
    if not np.array_equal(*controls) or (controls[0].any() and not same_asymptote):
        raise build_nesting_error("they treat different rows as controls")
    is_reversed = _has_reversed_levels(full, reduced)
    at_bounds = [
        _validate_asymptotes(full, reduced, rows),
        _validate_terms(full, reduced, rows, is_reversed),
        not is_measurement and _validate_link(full, reduced, rows[~controls[0]], is_reversed),
        _count_group_sds(full) > _count_group_sds(reduced),
    ]
    return any(at_bounds)


def _count_group_sds(model: RegressionSpecification) -> int:
    integrator = model.likelihood.integrator
    return sum(map(len, integrator.effects.terms)) if integrator else 0


def build_nesting_error(reason: str) -> FormulaError:
    return FormulaError(
        f"Neither model is a special case of the other: {reason}. Compare them by AIC or LOO."
    )


def _validate_variances(full: RegressionSpecification, reduced: RegressionSpecification) -> None:
    """Both have the same random effects, or correlations of which `full` has a finer partition."""
    if (full.family, reduced.family) == ("beta_binomial", "binomial") and full.design.groups:
        raise FormulaError("A correlation of zero lies on a boundary. Use test_value('rho', 0).")
    if reduced.likelihood.layout.select_names(Role.VARIANCE) and not (
        full.family == reduced.family and full.likelihood.layout.select_names(Role.VARIANCE)
    ):
        raise build_nesting_error("the larger lacks the smaller's variation between litters")
    if reduced.design.terms.slopes:
        slopes = [m.design.patterns.slopes[m.design.pattern] for m in (full, reduced)]
        if not _spans(np.c_[np.ones(len(slopes[0])), slopes[0]], slopes[1]):
            raise build_nesting_error("the larger lacks the smaller's random slope")
    if (
        full.likelihood.layout.select_names(Role.VARIANCE)
        and not reduced.likelihood.layout.select_names(Role.VARIANCE)
    ) or (full.design.terms.slopes and not reduced.design.terms.slopes):
        raise FormulaError("A variance of zero lies on a boundary. Use variance_test().")
    ours, theirs = full.likelihood.response, reduced.likelihood.response
    if bool(full.design.groups) != bool(reduced.design.groups):
        raise build_nesting_error("only one has a group term, which variance_test() tests")
    for group in reduced.design.groups:
        if not any(np.array_equal(group.member, other.member) for other in full.design.groups):
            raise build_nesting_error(f"the larger has no effect of {group.name}")
    if isinstance(ours, BetaBinomial) and isinstance(theirs, BetaBinomial):
        pair_count = len(find_unique_rows(ours.rho_index, theirs.rho_index)[1])
        if pair_count > len(ours.rho_names):
            raise build_nesting_error("rho_by groups their rows differently")


def _has_reversed_levels(full: RegressionSpecification, reduced: RegressionSpecification) -> bool:
    ours, theirs = full.design.response, reduced.design.response
    if full.family != "ordinal" or np.array_equal(ours.values, theirs.values):
        return False
    if not np.array_equal(ours.values, len(ours.levels) - 1 - theirs.values):
        raise build_nesting_error("they order the levels differently")
    return True


def _validate_asymptotes(
    full: RegressionSpecification, reduced: RegressionSpecification, rows: np.ndarray
) -> bool:
    at_bound = False
    for name, parameter, default in (("background", BACKGROUND, 0.0), ("maximum", MAXIMUM, 1.0)):
        ours, theirs = (getattr(model.options, name) for model in (full, reduced))
        if ours is not True and ours != theirs:
            raise build_nesting_error(f"the larger fixes a {name} that the smaller does not")
        if ours is True and theirs is not True:
            if not parameter.range[0] <= (theirs or default) <= parameter.range[1]:
                raise build_nesting_error(f"the fixed {name} is outside the estimated one's range")
            at_bound |= (theirs or default) in parameter.range
    ours, theirs = (
        m.design.patterns.background_weights[m.design.pattern[rows]] for m in (full, reduced)
    )
    if not _spans(np.c_[np.ones(len(rows)), ours], theirs):
        raise build_nesting_error("background_by groups their rows differently")
    return at_bound


def _validate_terms(
    full: RegressionSpecification,
    reduced: RegressionSpecification,
    rows: np.ndarray,
    is_reversed: bool,
) -> bool:
    """At each of the reduced model's powers, some powers of the full one span its columns."""
    parameters, reduced_parameters = _get_powers(full), _get_powers(reduced)
    compute_columns, at_bound = _build_column_function(full, rows, False), False
    compute_reduced_columns = _build_column_function(reduced, rows, is_reversed)
    # The full model's coefficients must also absorb any difference between the offsets.
    ours, theirs = (
        m.design.patterns.offset[m.design.pattern[rows]].sum(axis=1) for m in (full, reduced)
    )
    for reduced_powers in _list_test_values(reduced_parameters):
        target = compute_reduced_columns(reduced_powers, None)
        if not np.allclose(ours, theirs):
            target = np.c_[target, np.resize(ours - theirs, len(target))]
        powers, error = _solve_parameters(
            lambda values, target=target: _project_out(compute_columns(values, None), target),  # type: ignore[misc]
            parameters,
            reduced_powers,
        )
        if error > MAX_RESIDUAL:
            raise build_nesting_error("the larger's terms and powers do not give the smaller's")
        if any(_spans(compute_columns(powers, k), target) for k in range(len(parameters))):
            raise FormulaError("A power vanishes under this null hypothesis. Use davies_test().")
        at_bound |= _is_at_bound(parameters, powers, reduced_powers)
    return at_bound


def _get_powers(model: RegressionSpecification) -> list[Parameter]:
    return [model.likelihood.layout.auxiliary[power.name] for power in model.design.terms.powers]


def _build_column_function(
    model: RegressionSpecification, rows: np.ndarray, is_reversed: bool
) -> Callable[[Values, int | None], np.ndarray]:
    """A function of the powers, and of the index of one whose columns to omit. It gives the
    columns that span the predictors of these rows; for an ordinal model, of all its lines."""
    design, response = model.design, model.likelihood.response
    curve, patterns = (
        Curve.from_design(design, get_link("logit")),
        design.patterns[design.pattern[rows]],
    )

    def compute_columns(powers: Values, omitted_power: int | None) -> np.ndarray:
        point = np.r_[
            np.zeros(curve.predictor.coefficient_count), [powers[name] for name in curve.auxiliary]
        ]
        columns = curve.compute_columns(point, patterns)
        if curve.predictor.box_cox and omitted_power is not None:
            columns[
                :, curve.predictor.linear_count + curve.predictor.box_cox.members[omitted_power]
            ] = 0.0
        if isinstance(response, Ordinal):
            lines = response.expand_to_lines(columns)
            return np.concatenate(list(lines[::-1] if is_reversed else lines))
        return columns

    return compute_columns


def _validate_link(
    full: RegressionSpecification,
    reduced: RegressionSpecification,
    rows: np.ndarray,
    is_reversed: bool,
) -> bool:
    """At each of the reduced link's shapes, some shapes of the full link give the same curve, up
    to a scale and a shift of the predictor that the coefficients absorb."""
    if _is_link_irrelevant(full, reduced, rows):
        return False
    link, at_bound = reduced.options.link.mirrored if is_reversed else reduced.options.link, False
    columns = full.design.patterns.matrix[full.design.pattern[rows]]
    has_intercept = _spans(columns, np.ones((len(rows), 1)))
    # An offset is in the link's own units, so a rescaled link is then another model.
    has_offset = bool(full.design.terms.columns.offsets)
    for reduced_shapes in _list_test_values(link.free):
        target = link.quantile(PROBABILITIES, **reduced_shapes)
        shapes, error = _solve_parameters(
            lambda values, target=target: _compare_quantiles(  # type: ignore[misc]
                full.options.link, values, target, has_intercept, has_offset
            ),
            full.options.link.free,
            {**link.fixed, **reduced_shapes},
        )
        is_limit = _is_at_bound(full.options.link.free, shapes, reduced_shapes)
        if error > (MAX_LIMIT_RESIDUAL if is_limit else MAX_RESIDUAL):
            raise build_nesting_error(
                f"the {full.options.link} link does not contain {reduced.options.link} within its "
                f"shapes' ranges"
            )
        at_bound |= is_limit and not reduced_shapes
    return at_bound


def _is_link_irrelevant(
    full: RegressionSpecification, reduced: RegressionSpecification, rows: np.ndarray
) -> bool:
    """Whether `full` has a free risk for each covariate pattern of `reduced`."""
    patterns, pattern = np.unique(reduced.design.pattern[rows], return_inverse=True)
    columns = full.design.patterns.matrix[full.design.pattern[rows]]
    max_patterns = 1 if full.family == "ordinal" else columns.shape[1]
    if full.design.groups or len(patterns) > max_patterns:
        return False
    return _spans(columns, np.eye(len(patterns))[pattern])


def _compare_quantiles(
    link: Link, shapes: Values, target: np.ndarray, has_intercept: bool, has_offset: bool
) -> np.ndarray:
    """Residuals that are 0 if the link's quantiles are a multiple of `target`, plus any shift."""
    quantiles = link.quantile(PROBABILITIES, **shapes)
    log_scales = np.log(np.diff(quantiles) / np.diff(target))
    middle = len(PROBABILITIES) // 2
    shift = quantiles[middle] * np.exp(-log_scales[middle]) - target[middle]
    return np.r_[log_scales - log_scales.mean() * (not has_offset), 0.0 if has_intercept else shift]


def _list_test_values(parameters: Sequence[Parameter]) -> list[Values]:
    """Each combination of the grids' values, or of both ends of the ranges and a point between."""
    axes = [
        p.grid or (*p.range, p.scale.backward(np, np.dot(p.bounds, [0.43, 0.57])))
        for p in parameters
    ]
    names = [parameter.name for parameter in parameters]
    return [dict(zip(names, values, strict=True)) for values in product(*axes)]


def _solve_parameters(
    compute_residuals: Callable[[Values], np.ndarray],
    parameters: Sequence[Parameter],
    initial: Mapping[str, float],
) -> tuple[Values, float]:
    """The values, in range or on their grids, with the smallest residuals, and the largest one."""
    continuous = [p for p in parameters if not p.grid]
    lower, upper = np.reshape([p.bounds for p in continuous], (-1, 2)).T

    def decode(point: np.ndarray, gridded: Values) -> Values:
        pairs = zip(continuous, point, strict=True)
        return gridded | {p.name: float(p.scale.backward(np, x)) for p, x in pairs}

    def evaluate(point: np.ndarray, gridded: Values) -> np.ndarray:
        residuals = np.ravel(compute_residuals(decode(point, gridded)))
        return np.nan_to_num(residuals, nan=1e3, posinf=1e3, neginf=-1e3)

    first = [
        p.scale.forward(np, np.clip(initial.get(p.name, p.null), *p.range)) for p in continuous
    ]
    starts = [np.array(first), *(lower + share * (upper - lower) for share in (0.25, 0.6, 1.0))]
    grids = _list_test_values([p for p in parameters if p.grid])
    best: tuple[Values, float] = {}, np.inf
    with ignore_float_errors():
        for start, gridded in product(starts if continuous else starts[:1], grids):
            point = np.clip(start, lower, upper)
            if continuous and np.abs(evaluate(point, gridded)).max() > MAX_RESIDUAL:
                point = least_squares(
                    evaluate, point, bounds=(lower, upper), args=(gridded,), gtol=1e-15, max_nfev=60
                ).x
            if (error := float(np.abs(evaluate(point, gridded)).max(initial=0.0))) < best[1]:
                best = decode(point, gridded), error
            if error <= MAX_RESIDUAL:
                break
    return best


def _is_at_bound(parameters: Sequence[Parameter], values: Values, estimated: Values) -> bool:
    """Whether a parameter, other than those `estimated` in both, is at an end of its range."""
    return any(
        np.abs(p.scale.forward(np, values[p.name]) - np.array(p.bounds)).min() < 1e-3
        for p in parameters
        if p.name not in estimated
    )


def _project_out(columns: np.ndarray, target: np.ndarray) -> np.ndarray:
    """The part of `target` outside the span of `columns`, relative to each column's size."""
    basis = orth(columns, rcond=1e-10)
    target = target / np.maximum(np.abs(target).max(axis=0, initial=0.0), 1e-300)
    return target - basis @ (basis.T @ target)


def _spans(columns: np.ndarray, target: np.ndarray) -> bool:
    return bool(np.all(np.abs(_project_out(columns, target)) <= MAX_RESIDUAL))
