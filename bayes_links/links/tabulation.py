"""A costly link's log odds as piecewise polynomials, for many predictors under each set of shapes.

The pieces have equal widths in the signed square root of the standardised predictor, which makes
them short around a kink at 0. A piece whose estimated error is too large is not used.
"""

from collections.abc import Sequence
from functools import lru_cache
from typing import TYPE_CHECKING

import numpy as np

from bayes_links.arrays import numpy_ops
from bayes_links.arrays.aliases import Array
from bayes_links.links.shape_table import (
    NODE_COUNT,
    NODES,
    TO_CHEBYSHEV,
    ShapeTable,
    build_shape_dict,
)

if TYPE_CHECKING:
    from bayes_links.links.base import Link

PIECE_COUNT, REACH = 28, 10.0
"""The pieces cover standardised predictors within `REACH`."""
MAX_ERROR = 1e-6
"""In log odds, of the last Chebyshev coefficient. The error itself is up to 5 times as large."""
MIN_SET_COUNT, MIN_SET_SIZE = 16, (PIECE_COUNT + 4) * NODE_COUNT
"""Below them, and whenever the density is needed too, the link is evaluated exactly. With one shape
and many sets an eighth of the size suffices, since that table is itself interpolated."""
SHAPE_PIECE_WIDTH = 0.25
PIECE_WIDTH = 2 * REACH**0.5 / PIECE_COUNT
_ROOTS = PIECE_WIDTH * (np.arange(PIECE_COUNT)[:, None] - PIECE_COUNT / 2 + (NODES + 1) / 2)
PREDICTORS = _ROOTS * np.abs(_ROOTS)
"""Standardised, as (piece, node)."""


def is_worth_tabulating(eta: Array, shapes: Sequence[Array]) -> bool:
    """Whether these are arrays as (..., set, row), and as (set, 1) unless fixed."""
    if not isinstance(eta, np.ndarray) or eta.ndim < 2:
        return False
    set_count = eta.shape[-2]
    has_sets = {x.shape for x in shapes} - {()} == {(set_count, 1)}
    is_cheap = len(shapes) == 1 and set_count >= 4 * MIN_SET_COUNT
    min_size = MIN_SET_SIZE // (8 if is_cheap else 1)
    return has_sets and set_count >= MIN_SET_COUNT and eta.size >= min_size * set_count


def interpolate_tails(
    link: "Link", eta: np.ndarray, shapes: Sequence[np.ndarray]
) -> tuple[np.ndarray, np.ndarray]:
    columns = np.hstack(np.broadcast_arrays(*shapes))
    location, scale, coefficients = _build_table(link, columns.tobytes())
    t = (eta - location) / scale
    position = np.copysign(np.sqrt(np.abs(t)), t) / PIECE_WIDTH + (PIECE_COUNT / 2 + 1)
    piece = np.fmin(np.fmax(position, 0), PIECE_COUNT + 1).astype(np.intp)
    x, index = (
        2 * (position - piece) - 1,
        piece + (PIECE_COUNT + 2) * np.arange(len(columns))[:, None],
    )
    log_odds = coefficients[0].take(index)
    for row in coefficients[1:]:
        log_odds *= x
        log_odds += row.take(index)
    log_p, log_q = numpy_ops.logistic_tails(log_odds)
    if np.any(is_exact := ~np.isfinite(log_odds)):
        sets = np.broadcast_to(np.arange(len(columns))[:, None], eta.shape)[is_exact]
        log_p[is_exact], log_q[is_exact] = link.logs(
            eta[is_exact], build_shape_dict(link, columns[sets].T), density=False
        )
    return log_p, log_q


def _compute_log_odds(link: "Link", shapes: dict[str, np.ndarray]) -> np.ndarray:
    """(set, node), at the `PREDICTORS`."""
    location, scale = link.standardise(**shapes)
    return np.subtract(*link.logs(location + scale * PREDICTORS.ravel(), shapes, density=False))


@lru_cache(maxsize=64)
def _build_table(link: "Link", packed_shapes: bytes) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The coefficients are (power, set * piece), highest first. They are NaN for a piece that is
    not to be used, as for one more at each end."""
    shapes = build_shape_dict(
        link, np.frombuffer(packed_shapes).reshape(-1, len(link.shapes)).T[..., None]
    )
    location, scale = link.standardise(**shapes)
    if len(shapes) == 1:
        table = ShapeTable(link, _compute_log_odds, SHAPE_PIECE_WIDTH, MAX_ERROR / 10)
        values = table.interpolate(np.frombuffer(packed_shapes)[None], PREDICTORS.size)
    else:
        values = _compute_log_odds(link, shapes)
    values = values.reshape(-1, PIECE_COUNT, NODE_COUNT)
    errors = values @ TO_CHEBYSHEV[-1]
    coefficients = np.where(
        np.abs(errors)[..., None] < MAX_ERROR, values @ np.linalg.inv(np.vander(NODES)).T, np.nan
    )
    padded = np.pad(coefficients, ((0, 0), (1, 1), (0, 0)), constant_values=np.nan)
    return location, scale, padded.reshape(-1, NODE_COUNT).T.copy()
