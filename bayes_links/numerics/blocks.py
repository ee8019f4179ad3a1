"""Splitting large arrays into blocks that fit the cache, and evaluating them in threads."""

import os
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import reduce
from itertools import product
from operator import add

import numpy as np

from bayes_links.arrays import ignore_float_errors
from bayes_links.progress import progress

BLOCK_SIZE = 2**15
"""Elements per block: enough to hide NumPy's overhead, and few enough to stay in cache."""
MIN_TILE_HEIGHT = 64
"""Points in a tile, over which the work that depends only on its rows is spread."""
HEAP_THRESHOLD = 30 * 2**20
"""In bytes. glibc returns free memory to the kernel once that exceeds twice the largest block yet
freed, up to 32 MiB (mallopt(3), M_MMAP_THRESHOLD). Under a low threshold, page faults on the
temporaries of each block take up to 40% of the time."""

np.empty(HEAP_THRESHOLD, np.uint8)  # Freed at once, and never touched.


def split_into_slices(length: int, size: int) -> list[slice]:
    size = max(size, 1)
    return [slice(start, start + size) for start in range(0, length, size)]


def map_in_threads[S, T](f: Callable[[S], T], parts: Iterable[S]) -> Iterable[T]:
    """`f` of each part, in order. Many parts are spread over the cores, as NumPy frees the GIL."""
    parts, thread_count = list(parts), min(os.process_cpu_count() or 1, 4)
    if len(parts) < 12:
        return map(f, parts)
    with ThreadPoolExecutor(thread_count) as pool:  # It starts no thread until it is used.
        results = pool.map(f, parts) if thread_count > 1 else map(f, parts)
        return list(progress(results, "Evaluating the likelihood", len(parts)))


def sum_in_threads[S](
    f: Callable[[S], tuple[np.ndarray, ...]], parts: Iterable[S]
) -> Sequence[np.ndarray]:
    """Each of the results of `f`, summed over the parts. NumPy is kept `ignore_float_errors` in
    every thread."""

    def evaluate_silently(part: S) -> tuple[np.ndarray, ...]:
        with ignore_float_errors():
            return f(part)

    return reduce(
        lambda total, terms: tuple(map(add, total, terms, strict=True)),
        map_in_threads(evaluate_silently, parts),
    )


def split_into_tiles(
    points: int, rows: int, depth: int = 1, min_height: int = MIN_TILE_HEIGHT
) -> Iterable[tuple[slice, slice]]:
    """Blocks of points by rows, each of about `BLOCK_SIZE` elements, or a few times that if
    deep."""
    size = max(BLOCK_SIZE * min(depth, 4) // depth, 1)
    height = min(max(size // max(rows, 1), min(min_height, size)), points)
    return product(
        split_into_slices(points, height), split_into_slices(rows, size // max(height, 1))
    )


def evaluate_in_tiles(
    f: Callable[[np.ndarray, np.ndarray], np.ndarray],
    points: np.ndarray,
    rows: np.ndarray,
    depth: int,
    min_height: int = MIN_TILE_HEIGHT,
) -> np.ndarray:
    """`f(points, rows)`, as (point, row)."""
    result = np.empty((len(points), len(rows)), order="F")

    def fill_tile(tile: tuple[slice, slice]) -> None:
        with ignore_float_errors():
            result[tile] = f(points[tile[0]], rows[tile[1]])

    list(map_in_threads(fill_tile, split_into_tiles(len(points), len(rows), depth, min_height)))
    return result
