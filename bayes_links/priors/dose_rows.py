"""The design's rows as a differentiable function of the dose, at the default settings."""

from dataclasses import replace

import numpy as np

from bayes_links.arrays import namespace
from bayes_links.arrays.aliases import Array
from bayes_links.design.design import Design
from bayes_links.design.reference_grid import build_reference_grid, find_dose_column
from bayes_links.design.rows import Rows
from bayes_links.design.symbolic_rows import build_symbolic_rows, is_arithmetic
from bayes_links.errors import DataError, FormulaError


class DoseRows:
    """One row for each setting of the other covariates, as in a table of doses."""

    def __init__(self, design: Design, prior_name: str) -> None:
        terms, self._design = design.terms, design
        try:
            self.dose = find_dose_column(design, "dose" if "dose" in terms.possible_doses else None)
        except DataError:
            raise FormulaError(
                f"A prior on {prior_name} needs one numeric covariate, or one named 'dose'."
            ) from None
        if not is_arithmetic(terms):
            raise FormulaError(
                f"A prior on {prior_name} needs terms that are arithmetic, such as log(dose). "
                "Compute any scaled column beforehand, and leave out splines and polynomials."
            )
        self._settings = terms.typed(build_reference_grid(design, self.dose, None))

    def build(self, dose: Array) -> Rows:
        """`dose` has any batch axes, and a last one of length 1."""
        basis, zeros = (
            self._design.basis,
            namespace(dose).zeros_like(dose) + np.zeros(len(self._settings)),
        )
        rows = build_symbolic_rows(
            self._design.terms, self._settings.values | {self.dose: dose}, zeros
        )
        return replace(rows, matrix=(rows.matrix - basis.centre) @ basis.rotation)
