"""A teratology study, from one row for each implant or for each litter."""

from collections.abc import Hashable
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import compress
from typing import ClassVar

import numpy as np
import pandas as pd

from bayes_links.design.groups import Grouping, read_grouping
from bayes_links.design.response import read_counts
from bayes_links.design.table import (
    DROP_MISSING,
    TableLike,
    convert_to_frame,
    describe_dropped,
    has_column,
    normalise_name,
    select,
    select_complete_rows,
)
from bayes_links.design.values import factorise_column, is_missing, read_numbers, validate_rows
from bayes_links.errors import DataError, FormulaError, check_choice, format_list
from bayes_links.messages import Message, Option

STATISTICS = (
    "dead",
    "malformed",
    "examined",
    "weighed",
    "mean_weight",
    "weight_squares",
    "cross_products",
    "malformation_squares",
)
"""What a litter's likelihood depends on. The last three are of deviations from its means, over
the weighed fetuses."""
WEIGHT_RATIO_RANGE = 0.2, 2.5
"""No live fetus lies outside it, and one mistyped weight can raise a BMDL 10-fold."""
EVENT_LABELS, OTHER_LABELS = ("1", "true", "yes", "y", "x"), ("0", "false", "no", "n")


@dataclass(frozen=True)
class TeratologyColumns:
    dose: str
    litter: tuple[str, ...]
    dead: str
    malformed: str
    weight: str | None
    implants: str | None
    dead_findings: str
    missing: str


@dataclass(frozen=True)
class Fetuses:
    """Those that are alive and weighed."""

    litter: np.ndarray
    weight: np.ndarray
    malformed: np.ndarray


@dataclass(frozen=True, eq=False)
class TeratologyDesign:
    columns: TeratologyColumns
    data: pd.DataFrame
    dropped: list[Hashable]
    labels: pd.Index
    dose: np.ndarray
    implants: np.ndarray
    statistics: np.ndarray
    """(litter, statistic)."""
    fetuses: Fetuses
    notes: list[str]
    groups: ClassVar[tuple[Grouping, ...]] = ()
    """None, since a litter is one observation."""
    row_unit: ClassVar[str] = "one whole litter"

    @property
    def has_weights(self) -> bool:
        return self.columns.weight is not None

    @cached_property
    def doses(self) -> np.ndarray:
        return np.unique(self.dose)

    @cached_property
    def dose_index(self) -> np.ndarray:
        return np.searchsorted(self.doses, self.dose)

    @property
    def covariates(self) -> pd.DataFrame:
        return pd.DataFrame({"dose": self.dose, "implants": self.implants}, self.labels)

    @cached_property
    def litters(self) -> pd.DataFrame:
        return self.covariates.assign(**dict(zip(STATISTICS, self.statistics.T, strict=True)))

    def sum_by_dose(self) -> pd.DataFrame:
        litters = self.litters.assign(litters=1, weight=self.litters.eval("weighed * mean_weight"))
        totals = litters.groupby("dose").sum()
        table = totals[["litters", "implants", "dead", "examined", "malformed"]].astype(int)
        return (
            table.assign(mean_weight=totals["weight"] / totals["weighed"])
            if self.has_weights
            else table
        )

    def describe(self) -> list[str]:
        dead, malformed, _, weighed, *_ = self.statistics.sum(axis=0)
        totals = (
            f"Data: {len(self.labels)} litters at {len(self.doses)} doses; "
            f"{self.implants.sum():.0f} implants, {dead:.0f} dead, {malformed:.0f} malformed"
        )
        return [
            totals + f", {weighed:.0f} weighed" * self.has_weights,
            *self.notes,
            *describe_dropped(self.dropped),
        ]


def read_teratology(data: TableLike, columns: TeratologyColumns) -> TeratologyDesign:
    check_choice("dead_findings", columns.dead_findings, ["raise", "ignore"])
    frame = convert_to_frame(data)
    dead, malformed = (_parse_indicator(text, frame) for text in (columns.dead, columns.malformed))
    if not (columns.implants or columns.weight or dead.labels) and has_column(frame, "implants"):
        is_unique = (
            not select(frame, [*columns.litter, columns.dose], DataError).frame.duplicated().any()
        )
        columns = replace(columns, implants="implants" if is_unique else None)
    if columns.implants and (columns.weight or dead.labels or malformed.labels):
        raise FormulaError(
            t"{Option('implants')} is for litter totals, which take neither weights nor labels. "
            t"Leave it out if each row is an implant."
        )
    names = [
        columns.dose,
        *columns.litter,
        dead.column,
        malformed.column,
        columns.implants,
        columns.weight,
    ]
    frame = select(frame, dict.fromkeys(filter(None, names)), FormulaError).frame.copy()
    is_marked = not columns.implants and dead.marks_events_only(frame[dead.column])
    required = [
        columns.dose,
        *columns.litter,
        *filter(None, [columns.implants]),
        *[dead.column] * (not is_marked),
    ]
    dropped = select_complete_rows(select(frame, required, DataError), columns.missing)[1]
    frame = frame[~np.any([is_missing(frame[name]) for name in required], axis=0)]
    litters, dose = read_grouping(columns.litter, frame), read_numbers(frame[columns.dose])
    first = np.unique(litters.member, return_index=True)[1]
    validate_rows(
        frame[columns.dose], dose < 0, "is negative", "Give the dose itself, and not its logarithm."
    )
    hint = Message(
        t"A litter has one dose. If the numbers restart in each group, pass "
        t"{Option('litter', [columns.dose, *columns.litter])}."
    )
    _validate_litters(
        frame[columns.dose], dose != dose[first][litters.member], "varies", litters, hint
    )
    if len(np.unique(dose)) < 2:
        raise DataError(
            f"Column {columns.dose!r} has the single value {dose[0]:g}. A curve needs two doses "
            f"or more."
        )
    if columns.implants:
        counts, notes = _read_totals(frame, columns, litters)
        fetuses = Fetuses(np.zeros(0, dtype=int), np.zeros(0), np.zeros(0))
    else:
        counts, fetuses, notes = _read_implants(frame, columns, litters, dead, malformed)
    implants, *totals = (np.bincount(litters.member, x) for x in counts)
    statistics = np.column_stack([*totals, *_summarise_weights(fetuses, len(first))])
    return TeratologyDesign(
        columns, frame, dropped, litters.labels, dose[first], implants, statistics, fetuses, notes
    )


@dataclass(frozen=True)
class _Indicator:
    """A column of 0 and 1, or one whose `labels` stand for 1."""

    column: str
    labels: tuple[str, ...] = ()

    def marks_events_only(self, column: pd.Series) -> bool:
        """Whether the column is blank wherever there is no event."""
        present = column[~is_missing(column)]
        return (
            0 < len(present) < len(column)
            and set(map(_normalise_label, present.unique())) <= self._event_keys
        )

    @property
    def _event_keys(self) -> set[str]:
        return set(map(_normalise_label, self.labels or EVENT_LABELS))

    def read(self, column: pd.Series, option: str) -> tuple[np.ndarray, list[str]]:
        """With NaN where it is missing, and a note on how any labels or blanks were read."""
        codes, found = factorise_column(column.where(~is_missing(column)))
        keys = [_normalise_label(label) for label in found]
        if not self.labels:
            example = Option(option, f"{self.column}=LABEL")
            hint = Message(
                t"Name the labels that count as {option}, as in {example}. For litter totals, "
                t"name the column of {Option('implants')}."
            )
            validate_rows(
                column,
                ~np.isin([*keys, "0"], EVENT_LABELS + OTHER_LABELS)[codes],
                "is neither 0 nor 1",
                hint,
            )
        if unknown := [label for label in self.labels if _normalise_label(label) not in keys]:
            raise DataError(
                f"Column {self.column!r} has no value {unknown[0]!r}. Its values are "
                f"{format_list(found, 10)}."
            )
        is_event, is_marked = np.isin(keys, list(self._event_keys)), self.marks_events_only(column)
        events, others = (format_list(compress(found, x), 10) for x in (is_event, ~is_event))
        others = others or "a blank"
        note = f"In column {self.column!r}, {events} counts as {option}, and {others} as not"
        return np.r_[is_event, 0.0 if is_marked else np.nan][codes], [note] * bool(
            self.labels or is_marked
        )


def _normalise_label(label: object) -> str:
    return normalise_name(label).removesuffix(".0")


def _parse_indicator(text: str, frame: pd.DataFrame) -> _Indicator:
    if "=" not in text or has_column(frame, text):
        return _Indicator(text)
    column, _, labels = text.partition("=")
    return _Indicator(column.strip(), tuple(label.strip() for label in labels.split(",")))


def _validate_litters(
    column: pd.Series, invalid: np.ndarray, problem: str, litters: Grouping, hint: str
) -> None:
    labels = format_list(litters.labels[np.unique(litters.member[invalid])])
    validate_rows(column, invalid, f"{problem} for litter {labels},", hint)


def _read_totals(
    frame: pd.DataFrame, columns: TeratologyColumns, litters: Grouping
) -> tuple[list[np.ndarray], list[str]]:
    """Each row's implants, and its dead, malformed and examined ones. Also any notes."""
    implants, dead = (read_counts(frame[name]) for name in (str(columns.implants), columns.dead))
    is_absent, malformed = is_missing(column := frame[columns.malformed]), np.zeros(len(frame))
    if not is_absent.all():
        malformed[~is_absent] = read_counts(column[~is_absent].infer_objects())
    is_unexamined = is_absent & (dead < implants)
    hint = Message(
        t"Write 0 if it means none. If the litter was not examined, pass {DROP_MISSING} to count "
        t"its deaths alone."
    )
    _validate_litters(
        column, is_unexamined & (columns.missing == "raise"), "is blank", litters, hint
    )
    _validate_litters(
        frame[columns.litter[-1]],
        np.bincount(litters.member)[litters.member] > 1,
        "has several rows",
        litters,
        "Litter totals take one row for each litter.",
    )
    _validate_litters(
        frame[columns.dead],
        dead > implants,
        "has more dead than implants",
        litters,
        "Correct the counts.",
    )
    _validate_litters(
        frame[columns.malformed],
        malformed > implants - dead,
        "has more malformed than live fetuses",
        litters,
        "Count malformations among the living alone.",
    )
    note = f"Column {column.name!r} is missing for {is_unexamined.sum()} litters with live fetuses"
    return [implants, dead, malformed, (implants - dead) * ~is_absent], [note] * bool(
        is_unexamined.any()
    )


def _read_implants(
    frame: pd.DataFrame,
    columns: TeratologyColumns,
    litters: Grouping,
    death: _Indicator,
    malformation: _Indicator,
) -> tuple[list[np.ndarray], Fetuses, list[str]]:
    dead, notes = death.read(frame[death.column], "dead")
    malformed, label_notes = malformation.read(column := frame[malformation.column], "malformed")
    is_live, notes = dead == 0, notes + label_notes
    if np.any(is_invalid := ~is_live & (malformed == 1)):
        hint = Message(
            t"The model counts malformations among the living. Correct the rows, or pass "
            t"{Option('dead_findings', 'ignore')} to count these implants as dead alone."
        )
        _validate_litters(
            column,
            is_invalid & (columns.dead_findings == "raise"),
            "records a malformation of a dead implant",
            litters,
            hint,
        )
        notes.append(f"Not used: the malformations of {is_invalid.sum()} dead implants")

    def select_recorded(column: pd.Series, is_absent: np.ndarray) -> np.ndarray:
        hint = Message(
            t"Correct the values, or pass {DROP_MISSING} to count such fetuses as alive without "
            t"this result."
        )
        _validate_litters(
            column,
            is_live & is_absent & (columns.missing == "raise"),
            "lacks a live fetus's value",
            litters,
            hint,
        )
        if count := np.count_nonzero(is_live & is_absent):
            notes.append(f"Column {column.name!r} is missing for {count} live fetuses")
        return is_live & ~is_absent

    is_examined = select_recorded(column, np.isnan(malformed))
    is_weighed, weight = np.zeros(len(frame), dtype=bool), np.zeros(len(frame))
    if columns.weight:
        is_absent = is_missing(column := frame[columns.weight])
        is_recorded = select_recorded(column, is_absent)
        weight[is_recorded] = read_numbers(column[is_recorded].infer_objects())
        _validate_litters(
            column,
            is_recorded & (weight <= 0),
            "is zero or negative",
            litters,
            "Correct it, or leave it empty if the fetus was not weighed.",
        )
        _validate_weights(
            column, pd.Series(weight).where(is_recorded), frame[columns.dose], litters
        )
        is_weighed = is_recorded & is_examined
        if count := np.count_nonzero(~is_absent & ~is_weighed):
            notes.append(
                f"Not used: the weights of {count} implants that are dead or were not examined"
            )
        if not np.any(
            pd.Series(weight[is_weighed]).groupby(litters.member[is_weighed]).nunique() > 1
        ):
            raise DataError(
                f"Column {columns.weight!r} varies within no litter. Give each fetus's own "
                f"weight, or leave the weights out."
            )
    counts = [np.ones(len(frame)), dead, is_examined & (malformed == 1), is_examined]
    return (
        counts,
        Fetuses(litters.member[is_weighed], weight[is_weighed], malformed[is_weighed]),
        notes,
    )


def _validate_weights(
    column: pd.Series, weights: pd.Series, doses: pd.Series, litters: Grouping
) -> None:
    ratios = weights / weights.groupby(doses.to_numpy()).transform("median")
    lowest, highest = WEIGHT_RATIO_RANGE
    problem = f"is under {lowest:g} or over {highest:g} times its dose's median"
    hint = Message(
        t"Check the decimal point. To leave a weight out, empty it and pass {DROP_MISSING}."
    )
    _validate_litters(
        column, ((ratios < lowest) | (ratios > highest)).to_numpy(), problem, litters, hint
    )


def _summarise_weights(fetuses: Fetuses, litter_count: int) -> list[np.ndarray]:
    total = partial(np.bincount, fetuses.litter, minlength=litter_count)
    count = total()
    means = [total(x) / np.maximum(count, 1) for x in (fetuses.weight, fetuses.malformed)]
    w, m = fetuses.weight - means[0][fetuses.litter], fetuses.malformed - means[1][fetuses.litter]
    return [count, means[0], total(w * w), total(w * m), total(m * m)]
