"""A progress bar that appears only once work has become long."""

import sys
from collections.abc import Iterable

from tqdm import tqdm


def is_interactive() -> bool:
    """Whether standard error is a terminal or a notebook's output cell."""
    return type(sys.stderr).__module__.startswith("ipykernel") or (
        sys.stderr is not None and sys.stderr.isatty()
    )


def progress[T](steps: Iterable[T], label: str, total: int | None = None) -> Iterable[T]:
    """Pass `steps` through, with a bar on an interactive standard error after two seconds."""
    if not is_interactive():
        return steps
    return tqdm(steps, desc=label, total=total, delay=2, leave=False, mininterval=0.5)
