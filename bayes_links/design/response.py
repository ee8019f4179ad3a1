"""The response, with its trials and frequency weights."""

from collections.abc import Hashable
from dataclasses import dataclass
from functools import reduce

import numpy as np
import pandas as pd
from pandas.api.types import is_numeric_dtype

from bayes_links.design.formula import Formula
from bayes_links.design.table import Tabular
from bayes_links.design.values import read_numbers, validate_rows
from bayes_links.errors import DataError, FormulaError, format_list, suggest_choice
from bayes_links.messages import Message, Option

DATE = r"(?i)^\d+[-/.]\d+[-/.]\d+|^\d+[-. ]+[^\W\d]{3}\.?$|^[^\W\d]{3}-\d\d$|\d月\d"


@dataclass(frozen=True)
class ResponseData:
    """One entry per row of the data."""

    values: np.ndarray
    """The number of events, the position of the category, or the measurement."""
    trials: np.ndarray
    weights: np.ndarray
    event: str
    """Which outcome is counted, in words."""
    levels: tuple[Hashable, ...] = ()
    ordered: bool = False
    design_effect: str = ""
    """Its source, if the counts are effective ones, which may be fractions."""
    is_measurement: bool = False
    """Whether the values are measurements, or counts without trials."""

    @property
    def events(self) -> np.ndarray:
        """With categories, an event is anything but the first."""
        return np.minimum(self.values, 1.0) if self.levels else self.values

    def describe(self) -> str:
        individuals = f"{self.trials @ self.weights:.0f} individuals"
        if self.is_measurement:
            return f"{self.event} has mean {np.average(self.values, weights=self.weights):.4g}"
        if self.design_effect:
            trials, events = self.trials @ self.weights, self.values @ self.weights
            source = f"{self.event}; design effect: {self.design_effect}"
            return f"{trials:.5g} effective trials, {events:.5g} effective events ({source})"
        if not self.levels:
            return f"{individuals}, {self.values @ self.weights:.0f} events ({self.event})"
        totals = np.bincount(self.values, self.weights)
        first, *others = (f"{k} ({n:.0f})" for k, n in zip(self.levels, totals, strict=True))
        if self.ordered:
            return f"{individuals}; {self.event}: {' < '.join([first, *others])}"
        return f"{individuals}; {self.event}: {', '.join(others)}, against the baseline {first}"


def read_counts(column: pd.Series, fraction_hint: str = "", *, whole: bool = True) -> np.ndarray:
    values = read_numbers(column)
    validate_rows(column, values < 0, "has a negative count", "Counts start at 0.")
    hint = Message(t"Counts are whole numbers.{' ' * bool(fraction_hint)}{fraction_hint}")
    validate_rows(column, whole & (values != np.round(values)), "has a fraction", hint)
    validate_rows(
        column, values > 1e12, "has a count above 1e12", "Check that it is the right column."
    )
    return values


def read_weights(formula: Formula, table: Tabular) -> np.ndarray:
    if formula.weights is None:
        return np.ones(len(table))
    return read_counts(table[formula.weights], "weights() says how many times a row occurred.")


def read_response(
    formula: Formula, table: Tabular, event: Hashable, *, whole: bool = True
) -> ResponseData:
    """Unless `whole`, the trials may be fractions."""
    column, name = table[formula.response], formula.response
    if event is None and (cells := _read_litter_cells(column, formula)):
        (events, trials), label = cells, name
    elif formula.trials is None:
        events, trials = read_binary(column, event), np.ones(len(table))
        label = f"{name} = {1 if event is None else event!r}"
    elif event is not None:
        raise DataError(
            t"With trials(), {name!r} counts the events itself. Leave out {Option('event')}."
        )
    else:
        events = read_counts(column, "Give the number of events, not their proportion.")
        hint = Message(t"For effective counts, pass {Option('design_effect')}.")
        if isinstance(formula.trials, tuple):
            trials = reduce(
                np.add, (read_counts(table[term], hint, whole=whole) for term in formula.trials)
            )
            written = " + ".join(formula.trials)
        else:
            trials, written = np.full(len(table), float(formula.trials)), str(formula.trials)
        problem = f"has more events than there are trials ({written})"
        validate_rows(column, events > trials, problem, "Check whether the two are swapped.")
        label = name
    weights = read_weights(formula, table)
    if not np.any(trials * weights):
        raise DataError("Every row has zero trials or zero weight, so there is nothing to fit.")
    return ResponseData(events, trials, weights, label)


def read_measurements(formula: Formula, table: Tabular, family: str) -> ResponseData:
    column = table[formula.response]
    if formula.trials is not None:
        raise FormulaError(
            f"The {family} family has no trials(). For an exposure, add offset(log(n))."
        )
    values = read_counts(column) if family == "poisson" else read_numbers(column)
    hint = Message(t"The lognormal family needs positive values: use {Option('family', 'normal')}.")
    validate_rows(column, family == "lognormal" and values <= 0, "is zero or negative", hint)
    if not (weights := read_weights(formula, table)).any():
        raise DataError("Every row has zero weight, so there is nothing to fit.")
    return ResponseData(values, np.ones(len(table)), weights, formula.response, is_measurement=True)


def _read_litter_cells(column: pd.Series, formula: Formula) -> tuple[np.ndarray, np.ndarray] | None:
    """The events and trials of a column of cells such as 3/8."""
    if is_numeric_dtype(column):
        return None
    codes, labels = pd.factorize(column)
    text = pd.Series(labels).astype(str).str.normalize("NFKC")
    parts = text.str.extract(r"^\s*(\d{1,12})\s*/\s*(\d{1,12})\s*$")
    dates = text.str.contains(DATE).to_numpy()[codes]
    hint = "A spreadsheet turns a cell such as 3/8 into one. Format the column as text, and retype."
    validate_rows(column, dates, "holds a date", hint)
    if parts[0].isna().all():
        return None
    hint = "Write every cell as affected/total. A long number may be a date that was once 3/8."
    events, trials = parts.to_numpy(dtype=float)[codes].T
    validate_rows(column, np.isnan(events), "is not of the form 3/8", hint)
    validate_rows(column, events > trials, "has more events than trials", "Write affected/total.")
    if formula.trials is not None:
        raise DataError(f"The cells of {column.name!r} hold their own totals. Leave out trials().")
    return events, trials


def read_binary(column: pd.Series, event: Hashable) -> np.ndarray:
    as_counts = f"write `{column.name} | trials(n) ~ ...`, where n is the number tested"
    if event is None and is_numeric_dtype(column):
        values = read_numbers(column)
        hint = Message(
            t"Give the number of events in its place, and {as_counts}. For a measurement, pass "
            t"{Option('family', 'normal')}."
        )
        validate_rows(
            column, (values > 0) & (values < 1), "holds a proportion without trials", hint
        )
        hint = Message(
            t"For counts, {as_counts}. For two codes, name the event with {Option('event')}."
        )
        validate_rows(column, (values != 0) & (values != 1), "is neither 0 nor 1", hint)
        return values
    labels = list(column.unique())
    if len(labels) > 2:
        rare = ~column.isin(column.value_counts().index[:2])
        hint = Message(t"Correct it or, for counts, {as_counts}.")
        validate_rows(column, rare, f"has more than two outcomes ({format_list(labels)})", hint)
    if event is None:
        raise DataError(
            t"Column {column.name!r} holds the labels {format_list(map(repr, labels))}. "
            t"Say which is the event, as in {Option('event', labels[0])}."
        )
    if event not in labels:
        raise DataError(
            f"{event!r} is not in column {column.name!r}. {suggest_choice(event, labels)}"
        )
    return (column == event).to_numpy(dtype=float)
