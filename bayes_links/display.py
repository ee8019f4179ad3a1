"""Results as text and as HTML, from one list of sentences and tables."""

from abc import ABC, abstractmethod
from collections.abc import Container, Hashable, Mapping
from html import escape

import numpy as np
import pandas as pd

from bayes_links.errors import escape_control_characters

type Block = str | pd.DataFrame


class Displayable(ABC):
    @abstractmethod
    def _build_blocks(self) -> list[Block]:
        """A title, and then the sentences and tables to show."""

    def __repr__(self) -> str:
        return format_text(self._build_blocks())

    def _repr_html_(self) -> str:
        title, *rest = self._build_blocks()
        return "\n".join(
            [f"<div><strong>{escape(str(title))}</strong></div>", *map(format_html, rest)]
        )


def format_text(blocks: list[Block]) -> str:
    lines = (
        block if isinstance(block, str) else f"\n{block.to_string(float_format=format_number)}\n"
        for block in blocks
    )
    return escape_control_characters("\n".join(lines).rstrip())


def format_html(block: Block) -> str:
    inner = escape(block) if isinstance(block, str) else block.to_html(float_format=format_number)
    # The class keeps a notebook from reading $ in a label as mathematics.
    return f'<div class="tex2jax_ignore mathjax_ignore">{inner}</div>'


def format_setting(setting: Mapping[str, object] | pd.Series) -> str:
    parts = (f"{k} = {v:.4g}" if isinstance(v, float) else f"{k} = {v}" for k, v in setting.items())
    return ", ".join(parts)


def format_number(value: float) -> str:
    return f"{value:.5g}" if abs(value) < 1e4 or abs(value) > 1e9 else f"{value:.1f}"


def format_dose(value: float, digits: int = 3) -> str:
    """With thousands separators, and an exponent only at the extremes."""
    if not (np.isfinite(value) and 1e-6 < abs(value) < 1e9):
        return f"{value:.{digits}g}"
    rounded = float(f"{value:.{digits}g}")
    return (
        f"{rounded:,.0f}" if abs(rounded) >= 1000 else np.format_float_positional(rounded, trim="-")
    )


def format_interval(level: float, kind: str) -> str:
    return f"{100 * level:g}% {kind}"


def format_warning(note: str) -> list[str]:
    """A table's note as a sentence of its own, or nothing if it is empty."""
    return [f"WARNING: {note}."] if note else []


def join_notes(*notes: str | None) -> str:
    return "; ".join(filter(None, notes))


def add_note(table: pd.DataFrame, note: str) -> pd.DataFrame:
    """With `note` first in each row's `note` column, which is added if needed."""
    if not note:
        return table
    others = table.get("note", [""] * len(table))
    return table.assign(note=[join_notes(note, other) for other in others])


def rename_covariate(name: Hashable, result_names: Container[Hashable]) -> Hashable:
    """A covariate named like a result's column gains a `_`."""
    return f"{name}_" if name in result_names else name


def join_columns(covariates: pd.DataFrame, results: pd.DataFrame) -> pd.DataFrame:
    return pd.concat(
        [covariates.rename(columns=lambda name: rename_covariate(name, results)), results], axis=1
    )
