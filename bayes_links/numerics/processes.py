"""Sharing a list of jobs between this process and worker processes.

Workers take seconds to import the library. This process therefore starts on the jobs at once, and
each worker takes jobs from the same queue once it has started.
"""

import multiprocessing
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future
from contextlib import suppress
from importlib import import_module
from queue import SimpleQueue
from threading import Event, Thread

import loky
from threadpoolctl import threadpool_limits

START_DELAY, IDLE_TIMEOUT = 1.5, 300.0
"""Seconds of work before a worker is started, and without work before it exits."""
MAX_PROCESSES = 4
"""Each holds its own copy of the data and of the library."""


_EXECUTORS: dict[int, loky.ProcessPoolExecutor] = {}
"""Each has one process, which is kept for later calls."""


def _get_executor(index: int) -> loky.ProcessPoolExecutor:
    if index not in _EXECUTORS:
        _EXECUTORS[index] = loky.ProcessPoolExecutor(1, timeout=IDLE_TIMEOUT)
    return _EXECUTORS[index]


def stop_workers() -> None:
    """The interpreter would otherwise wait at exit for a worker that is busy or still starting."""
    while _EXECUTORS:
        _EXECUTORS.popitem()[1].shutdown(kill_workers=True)


def _import_module(name: str) -> None:
    import_module(name)


def _run_job[S, T](f: Callable[[S], T], job: S) -> T:
    """The idle threads of BLAS spin, and would take a core from another process."""
    with threadpool_limits(1):
        return f(job)


def count_workers() -> int:
    """It is 0 inside a worker of any pool, which already has the cores in use."""
    return 0 if multiprocessing.parent_process() else min(loky.cpu_count(), MAX_PROCESSES) - 1


def map_in_processes[S, T](
    f: Callable[[S], T], jobs: Sequence[S], worker_count: int
) -> Iterator[tuple[int, T]]:
    """Each job's index and result, as they finish. `f` is a module's function, which gives the same
    result in any process. A job that fails in a worker, or cannot be sent to one, runs in this
    process."""
    pending, is_finished = deque(range(len(jobs))), Event()
    result_queue = SimpleQueue[tuple[int, Future[T] | None]]()
    delay = 0.0 if _EXECUTORS else START_DELAY

    def take_job() -> int | None:
        with suppress(IndexError):
            return pending.popleft()
        return None

    def dispatch_jobs(worker: int) -> None:
        if is_finished.wait(delay) or len(pending) < 2:
            return
        try:
            executor = _get_executor(worker)
            executor.submit(_import_module, f.__module__).result()
            while not is_finished.is_set() and (index := take_job()) is not None:
                future = None
                try:
                    (future := executor.submit(_run_job, f, jobs[index])).exception()
                finally:
                    result_queue.put((index, future))
        except RuntimeError, OSError:  # The worker could not start, or was killed.
            _EXECUTORS.pop(worker, None)

    for worker in range(worker_count):
        Thread(target=dispatch_jobs, args=(worker,), daemon=True).start()
    try:
        for _ in jobs:
            index, future = take_job() if result_queue.empty() else None, None
            if index is None:
                index, future = result_queue.get()
            yield (
                index,
                future.result() if future and not future.exception() else _run_job(f, jobs[index]),
            )
    except BaseException:
        is_finished.set()
        stop_workers()
        raise
    is_finished.set()
