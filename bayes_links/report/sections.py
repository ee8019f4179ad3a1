"""The parts of a report."""

import platform
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from importlib.metadata import version

from bayes_links.display import Block

PACKAGES = ("bayes-links", "pymc", "arviz", "nutpie", "numpy", "scipy", "pandas", "formulaic")


@dataclass(frozen=True)
class Section:
    title: str
    blocks: list[Block]
    figures: dict[str, Callable[[], object]] = field(default_factory=dict)
    """By caption. Each is drawn only when a page needs it."""
    details: Sequence[Block] = ()
    """Shown after the figures."""


def list_versions() -> dict[str, str]:
    return {"python": platform.python_version()} | {name: version(name) for name in PACKAGES}


def describe_versions() -> str:
    return ", ".join(f"{name} {number}" for name, number in list_versions().items())
