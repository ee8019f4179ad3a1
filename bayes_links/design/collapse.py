"""Finding the rows that are the same, so that each is computed once."""

import numpy as np
import pandas as pd
from scipy.sparse import csr_array

MAX_SORTED_ROWS = 1_000
"""Up to this many rows one sort is quickest, and beyond it hashing each column."""


def find_unique_rows(*columns: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each row's group, and the first row of each. Groups are in the order of their values."""
    size = len(columns[0])
    if size <= MAX_SORTED_ROWS:
        order, new = np.lexsort(columns[::-1]), np.arange(size) == 0
        for ordered in (column[order] for column in columns):
            new[1:] |= ordered[1:] != ordered[:-1]
        group = np.empty(size, dtype=np.int64)
        group[order] = new.cumsum() - 1
        return group, order[new]
    group, count = np.zeros(size, dtype=np.int64), 1
    for column in columns:
        if count < size:
            codes, values = rank_values(column)
            group, values = (
                rank_values(group * len(values) + codes) if count > 1 else (codes, values)
            )
            count = len(values)
    member = np.empty(count, dtype=np.int64)
    member[group[::-1]] = np.arange(size)[::-1]
    return group, member


def rank_codes(codes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For small whole numbers from 0 up: the rank of each among those in use, and those."""
    used = np.bincount(codes) > 0
    return (used.cumsum() - 1)[codes], used.nonzero()[0]


def rank_values(column: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each value's rank among the distinct values, and those."""
    if column.dtype.kind == "i" and 0 <= column.min() <= column.max() < 8 * len(column):
        return rank_codes(column)
    return pd.factorize(column, sort=True, use_na_sentinel=False)


def is_unique(column: np.ndarray) -> bool:
    """Sorting is much quicker than numbering a column that has nothing to collapse."""
    if len(set(first := column[:40].tolist())) < len(first):
        return False
    ordered = np.sort(column)
    return not np.count_nonzero(ordered[1:] == ordered[:-1])


def find_unique_sets(
    group: np.ndarray, item: np.ndarray, count: np.ndarray | None = None
) -> tuple[np.ndarray, csr_array]:
    """Each group's kind, and how many of each item a group of each kind holds."""
    contents = csr_array((np.ones(len(item)) if count is None else count, (group, item)))
    contents.eliminate_zeros()
    # Two random 64-bit sums tell the contents apart.
    keys = np.random.default_rng(0).integers(2**63, size=(contents.shape[1], 2), dtype=np.uint64)
    kind, member = find_unique_rows(
        np.diff(contents.indptr), *(contents.astype(np.uint64) @ keys).T
    )
    return kind, contents[member]


def sum_by(values: np.ndarray, group: np.ndarray) -> np.ndarray:
    """Sums along the last axis, within groups numbered from zero."""
    members = csr_array((np.ones(len(group), dtype=values.dtype), (np.arange(len(group)), group)))
    return values @ members
