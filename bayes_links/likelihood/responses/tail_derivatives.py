"""The derivatives of a curve's log tails in the parameters."""

from collections.abc import Callable

import numpy as np

from bayes_links.design.rows import Rows
from bayes_links.likelihood.responses.counts import CountResponse
from bayes_links.links.base import Pair
from bayes_links.numerics.differences import build_central_stencil
from bayes_links.numerics.stable import zero_nonfinite

type Derivatives = Callable[[Rows], tuple[Pair, np.ndarray, np.ndarray]]


def build_derivatives(response: CountResponse, points: np.ndarray) -> Derivatives:
    """For any rows: the tails, how fast log p rises and how fast log q falls.

    The first axis holds the derivative in the standardised predictor, which is exact, and
    then those in the remaining coordinates. These are differences: of the predictor
    for Box-Cox slopes and powers, and of the tails for the rest.
    """
    curve, state = response.curve, response.curve.decode(points)
    predictor_size = response.layout.coefficient_count + len(response.design.terms.powers)
    if curve.predictor.box_cox:
        # The predictor is linear in a slope, so a step of any size gives its derivative.
        sizes = np.where(
            np.arange(curve.predictor.linear_count, predictor_size)
            < response.layout.coefficient_count,
            1.0,
            1e-7,
        )[:, None, None]
        stepped = curve.decode(
            points
            + sizes
            * np.eye(len(response.layout.names))[
                curve.predictor.linear_count : predictor_size, None
            ]
        )
    # The correlations of litters come last, and do not move the curve.
    varied_count = len(response.layout.names) - predictor_size - response.correlation_count
    if varied_count:
        stencil = np.array(build_central_stencil(points, 1e-5, predictor_size))[:, :varied_count]
        moved = np.clip(stencil, *response.layout.domain)
        steps, nearby = (moved[0] - moved[1]).sum(axis=-1, keepdims=True), curve.decode(moved)

    def compute_derivatives(rows: Rows) -> tuple[Pair, np.ndarray, np.ndarray]:
        eta = curve.predictor.evaluate(state, rows)
        log_p, log_q, log_f = curve.compute_tails_and_slope(state, rows, eta)
        chain = state.scale * np.ones((1, 1, 1))
        if curve.predictor.box_cox:
            eta_derivatives = (curve.predictor.evaluate(stepped, rows) - eta) / sizes
            chain = np.concatenate([np.broadcast_to(chain, eta[None].shape), eta_derivatives])
        rise, fall = (chain * np.exp(log_f - tail) for tail in (log_p, log_q))
        if varied_count:
            p, q = curve.compute_tails(nearby, rows)
            rise = np.concatenate([rise, (p[0] - p[1]) / steps])
            fall = np.concatenate([fall, (q[1] - q[0]) / steps])
        return (log_p, log_q), zero_nonfinite(rise), zero_nonfinite(fall)

    return compute_derivatives


def expand_derivatives(response: CountResponse, slopes: np.ndarray, rows: Rows) -> np.ndarray:
    """Derivatives laid out as by `build_derivatives`, as (point, coordinate, row)."""
    result = np.zeros((slopes.shape[1], len(response.layout.names), slopes.shape[-1]))
    np.multiply(
        slopes[0][:, None], rows.matrix.mT, out=result[:, : response.curve.predictor.linear_count]
    )
    result[
        :, response.curve.predictor.linear_count : result.shape[1] - response.correlation_count
    ] = slopes[1:].swapaxes(0, 1)
    return result
