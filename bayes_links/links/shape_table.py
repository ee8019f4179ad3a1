"""A smooth function of a link's shapes, as Chebyshev expansions on pieces of their scales."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache, reduce
from itertools import product
from typing import TYPE_CHECKING

import numpy as np
from numpy.polynomial import chebyshev

if TYPE_CHECKING:
    from bayes_links.links.base import Link

NODE_COUNT = 8
NODES = chebyshev.chebpts2(NODE_COUNT)
"""They include the ends, so that no kink can lie beyond the last."""
TO_CHEBYSHEV = np.linalg.inv(chebyshev.chebvander(NODES, NODE_COUNT - 1))
"""From a piece's values to its coefficients."""


def build_shape_dict(link: "Link", values: np.ndarray) -> dict[str, np.ndarray]:
    return {shape.name: x for shape, x in zip(link.shapes, values, strict=True)}


@dataclass(frozen=True)
class ShapeTable:
    """Equal tables share their cached pieces."""

    link: "Link"
    evaluate: Callable[["Link", dict[str, np.ndarray]], np.ndarray]
    """From each shape as (set, 1) to values as (set, item)."""
    piece_width: float
    max_error: float
    """Of the coefficients of the highest degree."""
    min_set_count: int = 0
    """A piece that holds fewer sets is not expanded."""

    def interpolate(self, shapes: np.ndarray, item_count: int) -> np.ndarray:
        """`evaluate` for `shapes` as (shape, set), or NaN where that is not accurate."""
        pairs = zip(self.link.shapes, shapes, strict=True)
        scaled = np.array([shape.scale.forward(np, x) for shape, x in pairs])
        pieces, x = np.divmod(scaled / self.piece_width, 1)
        bases = chebyshev.chebvander(2 * x - 1, NODE_COUNT - 1)
        result, order = np.full((x.shape[1], item_count), np.nan), np.lexsort(pieces)
        for sets in np.split(order, 1 + np.flatnonzero(np.diff(pieces[:, order]).any(axis=0))):
            if len(sets) >= self.min_set_count and np.isfinite(piece := pieces[:, sets[0]]).all():
                basis = reduce(_multiply_bases, bases[:, sets])
                result[sets] = basis @ _expand_piece(self, tuple(piece.tolist()))
        return result


def _multiply_bases(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    return (first[:, :, None] * second[:, None]).reshape(len(first), -1)


@lru_cache(maxsize=512)
def _expand_piece(table: ShapeTable, piece: tuple[float, ...]) -> np.ndarray:
    """The coefficients as (term, item). Those of an item that is not accurate are NaN."""
    axes = (
        shape.scale.backward(np, table.piece_width * (start + (NODES + 1) / 2))
        for shape, start in zip(table.link.shapes, piece, strict=True)
    )
    shapes = build_shape_dict(table.link, np.array(list(product(*axes))).T[..., None])
    coefficients = reduce(np.kron, [TO_CHEBYSHEV] * len(piece)) @ table.evaluate(table.link, shapes)
    is_highest = np.indices([NODE_COUNT] * len(piece)).max(axis=0).ravel() == NODE_COUNT - 1
    errors = np.abs(coefficients[is_highest]).sum(axis=0)
    return np.where(errors < table.max_error, coefficients, np.nan)
