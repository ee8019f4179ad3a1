"""Orthonormal coordinates for the coefficients.

Under an isotropic prior these make the model blind to units, origins and reference levels: any
linear recoding of the columns only rotates them.
"""

from dataclasses import dataclass

import numpy as np
from scipy.linalg.lapack import dpotrf, dtrtri

from bayes_links.arrays import ignore_float_errors
from bayes_links.errors import DataError, format_list
from bayes_links.numerics.blocks import map_in_threads, split_into_slices, sum_in_threads


@dataclass(frozen=True)
class Basis:
    """The columns of `(matrix - centre) @ rotation` have mean square 1 and are orthogonal."""

    centre: np.ndarray
    rotation: np.ndarray
    to_coefficients: np.ndarray
    """The coefficients of the original columns are `to_coefficients @ coordinates`."""
    constant: np.ndarray
    """The coordinates of the predictor nearest to 1, which is 1 if there is an intercept."""
    defect: str = ""
    """Why the data alone cannot determine the coefficients. The columns are then only scaled."""

    def apply(self, matrix: np.ndarray) -> np.ndarray:
        """Overwrites `matrix`, which may be most of the memory in use."""

        def rotate(part: slice) -> None:
            with ignore_float_errors():
                matrix[part] = (matrix[part] - self.centre) @ self.rotation

        list(map_in_threads(rotate, split_into_slices(len(matrix), 4096)))
        return matrix


def find_basis(matrix: np.ndarray, weights: np.ndarray, names: list[str]) -> Basis:
    """The basis of a design whose rows hold `weights` individuals. Refuses collinear columns."""
    if not names:
        return Basis(np.empty(0), np.eye(0), np.eye(0), np.empty(0))
    share = weights / weights.sum()
    mean = share @ matrix
    centre = mean * (np.arange(len(names)) > 0) * (names[:1] == ["Intercept"])

    def products(part: slice) -> tuple[np.ndarray]:
        weighted = (matrix[part] - centre) * np.sqrt(share[part])[:, None]
        return (weighted.T @ weighted,)

    gram = sum_in_threads(products, split_into_slices(len(matrix), max(4096, 50 * len(names))))[0]
    spread = np.sqrt(gram.diagonal())
    if (flat := spread <= 1e-13 * np.abs(mean)).any():
        raise DataError(
            f"{names[flat.argmax()]} has the same value for everyone tested, so its effect cannot "
            "be estimated. Remove the term, or add rows at other values."
        )
    factor = _factorise(gram / spread / spread[:, None], names) * spread[:, None]
    rotation = dtrtri(factor, lower=True)[0].T
    to_coefficients = rotation.copy()
    to_coefficients[:1] -= centre @ rotation
    return Basis(centre, rotation, to_coefficients, (mean - centre) @ rotation)


def build_scaled_basis(matrix: np.ndarray, weights: np.ndarray, defect: str) -> Basis:
    """For columns that are linearly dependent."""
    size = np.sqrt(np.average(matrix**2, axis=0, weights=weights))
    rotation = np.diag(1 / np.where(size > 0, size, 1.0))
    is_constant = (matrix[weights > 0] == 1).all(axis=0)
    return Basis(
        0 * size, rotation, rotation, 1.0 * (is_constant & (np.arange(len(size)) == 0)), defect
    )


def _factorise(correlation: np.ndarray, names: list[str]) -> np.ndarray:
    """The lower factor. The first dependent column is named, with those that it repeats."""
    factor, failed = dpotrf(correlation, lower=True)
    small = np.flatnonzero(~(factor.diagonal()[: failed - 1 if failed else None] >= 1e-6))
    if not (failed or len(small)):
        return factor
    j = small[0] if len(small) else failed - 1
    used = np.abs(np.linalg.solve(correlation[:j, :j], correlation[:j, j])) > 1e-5
    raise DataError(
        f"{names[j]} is collinear with {format_list(np.array(names[:j])[used])}, so their effects "
        "cannot be told apart. Remove one of them, or add rows that separate them."
    )
