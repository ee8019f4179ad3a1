"""The units that a likelihood is a sum over, and that cross-validation leaves out."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
import pandas as pd
from scipy.sparse import csr_array

from bayes_links.design.collapse import find_unique_sets
from bayes_links.design.groups import Grouping


@dataclass(frozen=True)
class Partition:
    """What cross-validation leaves out, one at a time. Identical units share a cell."""

    description: str
    labels: pd.Index
    cell: np.ndarray
    repeats: np.ndarray
    """How many units each label stands for: its frequency weight."""
    dim: str = "row"
    contents: csr_array | None = None
    """If the units are groups of independent rows: each cell's count of each cell of those rows."""
    is_conditional: bool = False
    """Whether a unit's likelihood is given the other units, so that they do not sum to the whole.
    `contents` then holds 1 for its group's cell, and -1 for that of the group without it."""

    @classmethod
    def from_groups(
        cls, group: Grouping, cell: np.ndarray, contents: csr_array | None = None
    ) -> Self:
        description = f"one whole {group.name}"
        return cls(description, group.labels, cell, np.ones(len(cell)), "litter", contents)

    def merge_units(self, group: Grouping) -> Self:
        """The partition in which each group of rows is one unit."""
        return self.from_groups(group, *find_unique_sets(group.member, self.cell, self.repeats))

    @cached_property
    def multiplicity(self) -> np.ndarray:
        """The number of units in each cell."""
        return np.bincount(self.cell, self.repeats)

    @cached_property
    def expansion(self) -> np.ndarray:
        """For each unit, the index of its label."""
        return np.repeat(np.arange(len(self.cell)), self.repeats.astype(np.int64))

    @cached_property
    def index(self) -> pd.Index:
        """One unique coordinate per unit: the data's own labels where they can serve."""
        is_unweighted = np.all(self.repeats == 1)
        return label_units(self.labels) if is_unweighted else pd.RangeIndex(len(self.expansion))


def label_units(labels: pd.Index) -> pd.Index:
    """The labels if they can be a coordinate, and otherwise positions."""
    is_usable = labels.nlevels == 1 and labels.is_unique
    return labels.rename(None) if is_usable else pd.RangeIndex(len(labels))
