"""Whether a wider family of links would fit better, judged without fitting that family."""

from dataclasses import dataclass
from itertools import product

import numpy as np

from bayes_links.analysis.hypothesis import TestResult, build_chi_square_test
from bayes_links.analysis.mle_summary import describe_status
from bayes_links.analysis.term_tests import refit_with_terms
from bayes_links.arrays import ignore_float_errors
from bayes_links.errors import DataError, FormulaError, check_choice
from bayes_links.likelihood.responses.tail_derivatives import build_derivatives, expand_derivatives
from bayes_links.links import Link
from bayes_links.mle.estimator import MLEstimator
from bayes_links.numerics.stable import zero_nonfinite
from bayes_links.specification.regression import require_regression


@dataclass(frozen=True, repr=False)
class LinkTest(TestResult):
    shapes: dict[str, float] | None = None
    """One-step estimates of the family's shapes."""


def _find_family_member(family: Link, link: Link) -> tuple[dict[str, float], float]:
    """The shapes at which the family is the link, and by how much its predictor is stretched."""
    p = np.array([0.02, 0.2, 0.5, 0.7, 0.95])
    target = link.quantile(p)
    candidates = (
        [link.fixed.get(shape.name, shape.null), shape.null, 0.0, 1.0, -1.0]
        for shape in family.free
    )
    for values in product(*candidates):
        shapes = {shape.name: value for shape, value in zip(family.free, values, strict=True)}
        if all(
            shape.range[0] <= shapes[shape.name] or shape.name in link.fixed
            for shape in family.free
        ):
            scale = np.diff(family.quantile(p, **shapes)) / np.diff(target)
            if family.free and np.ptp(scale) < 1e-7 * scale[0]:
                return shapes, scale[0]
    raise FormulaError(
        f"The {family} family does not contain the {link} link. For the logit any family with "
        "shapes will do, and for cloglog, aranda_ordaz_asymmetric."
    )


def test_link(mle: MLEstimator, family: Link, method: str) -> LinkTest:
    """Pregibon (1980): the quantile's derivative in each shape joins the model as a covariate."""
    check_choice("method", method, ["added_variable", "score"])
    specification, fit = require_regression(mle.specification, "link_test()"), mle.estimate
    binomial, design, link = (
        fit.likelihood.binomial,
        specification.design,
        specification.options.link,
    )
    mle.require_likelihood()
    if link.free or not binomial:
        raise FormulaError(
            "A link test needs a binomial fit without litters or estimated shapes. Otherwise fit "
            "the family itself, and use test_value() or test_nested()."
        )
    if mle.estimate.status != "converged":
        raise DataError(f"A link test needs a regular fit. {describe_status(mle)}")
    (null, scale), rows, h = _find_family_member(family, link), binomial.patterns, 1e-3
    risk = np.clip(
        np.exp(binomial.curve.compute_net_tails(binomial.curve.decode(fit.point), rows)[0]),
        1e-12,
        1 - 1e-12,
    )
    added, even = [], []
    for name, value in null.items():
        up, centre, down = (
            family.quantile(risk, **{**null, name: value + d}) for d in (h / 10, 0, -h / 10)
        )
        even.append(np.allclose(up, down, rtol=0, atol=1e-13))  # Then its square is the parameter.
        slope = (
            (family.quantile(risk, **{**null, name: h}) - centre) / h**2
            if even[-1]
            else (up - down) / (h / 5)
        )
        added.append(-slope * ~rows.control / scale)
    usable = [i for i, column in enumerate(added) if np.abs(column).max() > 1e-9]
    if method == "score":
        with ignore_float_errors():
            _, rise, fall = build_derivatives(binomial, fit.point[None])(rows)
        unit = np.array(added)[usable] / binomial.curve.decode(fit.point).scale
        rise, fall = (
            np.r_[expand_derivatives(binomial, d, rows)[0], d[0] * unit] for d in (rise, fall)
        )
        score = rise @ fit.counts[0] - fall @ fit.counts[1]
        step = np.linalg.lstsq(zero_nonfinite(rise * fit.counts.sum(axis=0)) @ fall.T, score)[0]
        statistic, steps = score @ step, step[len(fit.point) :]
    else:
        columns = {f"link test {i}": added[i][design.pattern] for i in usable}
        terms = [*design.terms.written.values(), *(f"`{name}`" for name in columns)]
        wider = refit_with_terms(mle, " + ".join(terms), design.data.assign(**columns))
        indices = [wider.estimate.likelihood.layout.names.index(name) for name in columns]
        statistic, steps = 2 * (wider.loglik - mle.loglik), wider.estimate.params[indices]
    shapes = dict.fromkeys(null, np.nan)
    for i, change in zip(usable, steps, strict=True):
        name = list(null)[i]
        shapes[name] = float(np.sqrt(max(change, 0.0)) if even[i] else null[name] + change)
    note = f"One-step estimates: {', '.join(f'{k} = {v:.3g}' for k, v in shapes.items())}."
    title = f"{'Score' if method == 'score' else 'Added-variable'} test of the link"
    test = build_chi_square_test(
        title, f"within the {family} family, the link is {link}", statistic, len(usable), note
    )
    return LinkTest(**vars(test), shapes=shapes)
