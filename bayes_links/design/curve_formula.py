"""The formula of a monotone curve, in which the dose enters as an offset."""

from dataclasses import replace

import pandas as pd

from bayes_links.design.formula import Formula, format_factor, parse_formula
from bayes_links.design.table import TableLike, convert_to_frame, normalise_name, select
from bayes_links.design.values import is_missing, is_number, is_text, read_numbers, validate_rows
from bayes_links.errors import FormulaError


def move_dose_to_offset(formula: Formula, data: TableLike, *, logged: bool = True) -> Formula:
    """The dose is the numeric term named so, or else the first that is not an indicator. The text
    stays as it was written."""
    columns, frame = formula.covariates, convert_to_frame(data)
    template = "log(`{}`)" if logged else "I(`{}`)"
    offset_columns = [name for own in columns.offsets.values() for name in own.columns.values()]
    if len(offset_columns) == 1 and [*columns.offsets] == [template.format(*offset_columns)]:
        (dose,) = offset_columns  # A model derived from another has the offset already.
    else:
        terms = [str(term.factors[0].expr) for term in formula.terms if len(term.factors) == 1]
        table = select(frame, [name for name in terms if name in columns.plain], FormulaError)
        numeric = [name for name, column in table.items() if is_number(column)]
        for name, column in table.items():
            is_candidate = is_text(column) and (not numeric or normalise_name(name) == "dose")
            if is_candidate and pd.to_numeric(column, errors="coerce").notna().any():
                read_numbers(column[~is_missing(column)])  # Raises, and names the rows with text.
        if not numeric or columns.offsets:
            raise FormulaError(
                "A curve takes the untransformed dose as a numeric term of its own, and no offset, "
                f"as in `~ dose`; got {formula.text!r}."
            )
        numeric = [name for name in numeric if not table[name].isin([0, 1]).all()] or numeric
        dose = next((name for name in numeric if normalise_name(name) == "dose"), numeric[0])
        validate_rows(
            table[dose],
            table[dose].fillna(0) < 0,
            "is negative",
            "A curve takes the dose itself, and not its logarithm.",
        )
    others = [term for term in formula.terms if [factor.expr for factor in term.factors] != [dose]]
    written = [":".join(map(format_factor, term.factors)) for term in others]
    slopes = [term for group in formula.groups for term in group.slope or ()]
    used = (
        columns.expressions.get(factor.expr)
        for term in [*others, *slopes]
        for factor in term.factors
    )
    if (
        "1" not in written
        or columns.powers
        or any(own and dose in own.columns.values() for own in used)
    ):
        raise FormulaError(
            f"A curve has an intercept and no estimated power, and {dose!r} appears once in its "
            f"formula. Other "
            "terms scale the dose, as in `~ dose + sex`. For separate curves, use fit_many(by=...)."
        )
    moved = parse_formula(
        formula.rewrite(" + ".join([*written, f"offset({template.format(dose)})"]))
    )
    return replace(moved, text=formula.text, covariates=replace(moved.covariates, dose=dose))
