"""Messages that carry the options they mention as data, so that each interface can spell them."""

from collections.abc import Iterator
from dataclasses import dataclass
from string.templatelib import Template, convert
from typing import Self


@dataclass(frozen=True)
class Option:
    """An argument that a message names, with any value that it suggests."""

    name: str
    value: object = None
    python_text: str = ""
    """Replaces `name=value`, where Python needs other words."""

    def __str__(self) -> str:
        return self.python_text or f"{self.name}={'' if self.value is None else repr(self.value)}"


FROM_FIT = Option("mle", False, "from fit()")
"""Completes "use the posterior"."""


class Message(str):
    """Text for a Python user. `parts` holds the same text with each `Option` intact."""

    parts: tuple[str | Option, ...]

    def __new__(cls, template: Template | str) -> Self:
        parts = tuple(_flatten(template))
        message = super().__new__(cls, "".join(map(str, parts)))
        message.parts = parts
        return message


def _flatten(value: object) -> Iterator[str | Option]:
    if isinstance(value, Template):
        for part in value:
            if isinstance(part, str):
                yield part
            elif part.conversion or part.format_spec:
                yield format(convert(part.value, part.conversion), part.format_spec)
            else:
                yield from _flatten(part.value)
    elif isinstance(value, Message):
        yield from value.parts
    else:
        yield value if isinstance(value, Option) else str(value)
