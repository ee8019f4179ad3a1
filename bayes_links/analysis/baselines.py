"""The least-squares methods for interval data, and cross-validation against them."""

from collections.abc import Callable
from functools import cached_property
from numbers import Integral

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy.optimize import nnls

from bayes_links.design.controls import validate_positive_logs
from bayes_links.design.intervals import IntervalDesign, to_bounds
from bayes_links.design.table import TableLike
from bayes_links.display import Block, Displayable
from bayes_links.errors import DataError, check_choice, check_count
from bayes_links.mle.estimator import MLEstimator
from bayes_links.mle.refits import refit

BASELINE_METHODS = {
    "CM": {"centre": False},
    "CCM": {"centre": True},
    "CRM": {"centre": False, "range": False},
    "CCRM": {"centre": False, "range": True},
    "MinMax": {"lower": False, "upper": False},
}
"""The features that each method fits, and whether their coefficients are kept from going below 0.
A method with one equation applies it to the covariates' lower and upper bounds."""


class Baseline(Displayable):
    """A least-squares fit of an interval model's terms."""

    def __init__(self, design: IntervalDesign, method: str) -> None:
        check_choice("method", method, BASELINE_METHODS)
        self.design, self.method, formula = design, method, design.formula
        self._equations = {
            name: formula.design(design.data, name) for name in BASELINE_METHODS[method]
        }
        self._x = {
            name: self._build_matrix(design.covariates, name, name) for name in self._equations
        }

    @cached_property
    def _coefficients(self) -> list[np.ndarray]:
        return self.solve_coefficients(np.ones(len(self.design.data), dtype=bool))

    @property
    def params(self) -> pd.Series:
        """The coefficients, named as an `IntervalModel`'s are."""
        names = [f"{t}[{name}]" for name, own in self._equations.items() for t in own.terms.names]
        return pd.Series(np.concatenate(self._coefficients), names, name="estimate")

    def _build_matrix(self, frame: pd.DataFrame, equation: str, feature: str) -> np.ndarray:
        own = self._equations[equation]
        values = own.terms.read(self.design.formula.feature(frame, feature))
        validate_positive_logs(own.formula, values)
        return own.terms.rows(values).matrix

    def solve_coefficients(self, used: np.ndarray) -> list[np.ndarray]:
        """Each equation's coefficients, from these rows."""
        found = []
        for name, constrained in BASELINE_METHODS[self.method].items():
            x, y = self._x[name][used], self._equations[name].response.values[used]
            size = np.linalg.norm(x, axis=0)
            found.append((nnls if constrained else np.linalg.lstsq)(x / size, y)[0] / size)
        return found

    def build_predictor(self, frame: pd.DataFrame) -> Callable[[list[np.ndarray]], np.ndarray]:
        """A function from coefficients to the (row, bound) predictions for these covariates."""
        is_single = len(self._equations) == 1
        features = ["lower", "upper"] if is_single else list(self._equations)
        x = [self._build_matrix(frame, "centre" if is_single else name, name) for name in features]
        mixing = to_bounds(features)
        return lambda found: np.column_stack([x[0] @ found[0], x[1] @ found[-1]]) @ mixing

    def predict(self, new: TableLike | None = None) -> pd.DataFrame:
        """Predict both bounds as the method gives them.

        Parameters
        ----------
        new : table, optional
            Values of the covariates. By default, the rows of the data.

        Returns
        -------
        DataFrame
            The bounds, and whether they are `crossed`.
        """
        frame = self.design.covariates if new is None else self.design.read(new)
        bounds = self.build_predictor(frame)(self._coefficients)
        table = pd.DataFrame(bounds, frame.index, list(self.design.outcomes))
        return table.assign(crossed=bounds[:, 0] > bounds[:, 1])

    def _build_blocks(self) -> list[Block]:
        return [f"Least squares, {self.method}", *self.design.describe(), self.params.to_frame()]


def cross_validate(
    design: IntervalDesign,
    mle: MLEstimator,
    folds: ArrayLike,
    repeats: int,
    seed: int,
    pooled: bool,
) -> pd.DataFrame:
    likelihood = mle.estimate.likelihood
    assigned = _assign_folds(folds, repeats, seed, len(design.data))
    splits = [(r, own == fold) for r, own in enumerate(assigned) for fold in np.unique(own)]
    training = np.array([~held_out for _, held_out in splits])
    for (r, held_out), x in ((split, x) for split in splits for x in likelihood.response.x):
        if np.linalg.matrix_rank(x[~held_out].T @ x[~held_out], hermitian=True) < x.shape[1]:
            raise DataError(
                f"Without the fold that holds row {design.data.index[held_out][0]} in repeat "
                f"{r + 1}, "
                "a coefficient cannot be estimated. Merge rare levels, or use more folds."
            )
    points = refit(likelihood, mle.points, 1.0 * training).points
    methods = {
        "BGLM": lambda i: likelihood.response.compute_means(points[i], likelihood.response.x)
    }
    for name in BASELINE_METHODS:
        baseline = Baseline(design, name)
        predict = baseline.build_predictor(design.covariates)
        methods[name] = lambda i, f=predict, solve=baseline.solve_coefficients: f(
            solve(training[i])
        )  # type: ignore[misc]
    rows = {}
    for name, method in methods.items():
        bounds = np.empty((*assigned.shape, 2))
        for i, (r, held_out) in enumerate(splits):
            bounds[r, held_out] = method(i)[held_out]
        squares = (bounds - design.response.values) ** 2
        means = squares.mean(axis=1) if pooled else [squares[r, h].mean(axis=0) for r, h in splits]
        rows[name] = [*np.sqrt(means).mean(axis=0), np.mean(bounds[..., 0] > bounds[..., 1])]
    table = pd.DataFrame(rows, ["rmse_lower", "rmse_upper", "share_crossed"]).T
    return table.assign(rmse="pooled" if pooled else "mean of folds").rename_axis("method")


def _assign_folds(folds: ArrayLike, repeats: int, seed: int, rows: int) -> np.ndarray:
    """(repeat, row)."""
    if not isinstance(folds, Integral):
        if (given := np.atleast_2d(folds)).shape[1:] != (rows,):
            raise DataError(f"folds is a number, or a fold for each of the {rows} rows.")
        return given
    if check_count("folds", folds, 2) > rows:
        raise DataError(f"There cannot be {folds} folds of {rows} rows.")
    even = np.tile(np.arange(rows) % int(folds), (check_count("repeats", repeats), 1))
    return np.random.default_rng(seed).permuted(even, axis=1)
