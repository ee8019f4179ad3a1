"""A check that a benchmark dose from links does not rest on the formula's scale of dose."""

import pandas as pd

from bayes_links.analysis.curve_average import CurveAverage
from bayes_links.analysis.doses import DoseQuery, tabulate_benchmark_doses
from bayes_links.display import add_note, format_dose, join_notes
from bayes_links.errors import ConvergenceError, DataError
from bayes_links.specification.curve_set import build_curve_specifications
from bayes_links.specification.regression import RegressionSpecification

UNCHECKED = "the BMDL assumes the formula's scale of dose, and was not checked by compare_curves"
MAX_CHECKED_DOSES, MAX_BMDL_RATIO = 30, 3.0
"""The first keeps the check quick. The second is EPA's limit for BMDLs that agree."""


def flag_scale_dependence(
    table: pd.DataFrame, specification: RegressionSpecification, risk: str, level: float
) -> pd.DataFrame:
    """With a note on each BMDL that is far from that of the monotone curves. Only a study with
    controls, one covariate and no group term is checked."""
    design, options = specification.design, specification.options
    dose, *others = design.covariates.columns
    doses = design.covariates[dose].unique()
    is_plain = not (
        others or design.groups or design.response.levels or design.terms.columns.offsets
    )
    if not (is_plain and doses.min() == 0 and 2 < len(doses) <= MAX_CHECKED_DOSES):
        return add_note(table, UNCHECKED)
    shared = {
        name: getattr(options, name) for name in ("family", "rho_by", "event", "design_effect")
    }
    specifications = build_curve_specifications(
        design.formula.rewrite(f"`{dose}`"), design.data, None, shared
    )
    query = DoseQuery(None, None, level, None)
    try:
        source = CurveAverage.from_specifications(*specifications).source
        references = tabulate_benchmark_doses(source, table["bmr"].to_numpy(), risk, query)["lower"]
    except ConvergenceError, DataError:
        return add_note(table, UNCHECKED)
    notes = [
        f"the BMDL depends on the formula's scale of dose: compare_curves gives "
        f"{format_dose(reference)}"
        * (not 1 / MAX_BMDL_RATIO <= lower / reference <= MAX_BMDL_RATIO)
        for lower, reference in zip(table["lower"], references, strict=True)
    ]
    return table.assign(note=list(map(join_notes, notes, table["note"], strict=True)))
