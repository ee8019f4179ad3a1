"""The errors that bayes_links raises, and the phrases their messages share."""

import re
from collections.abc import Iterable
from difflib import get_close_matches
from itertools import islice
from numbers import Integral
from string.templatelib import Template
from typing import TYPE_CHECKING

from bayes_links.messages import Message, Option

if TYPE_CHECKING:
    import numpy as np
    from xarray import DataTree


class BayesLinksError(Exception):
    """The base of this library's errors.

    Parameters
    ----------
    message : str or Template
        What happened, and what to do about it.
    """

    def __init__(self, message: str | Template) -> None:
        self.message = Message(message)
        super().__init__(self.message)

    @property
    def options(self) -> list[str]:
        """The names of the arguments that the message mentions."""
        return [part.name for part in self.message.parts if isinstance(part, Option)]


class DataError(BayesLinksError, ValueError):
    """The data, or a value given with them, cannot be used as they are.

    Parameters
    ----------
    message : str or Template
        What is wrong, where, and what to do about it.
    """

    rows: "np.ndarray | None" = None
    """If the fault lies in some rows of a table, a mask of them all."""


class FormulaError(BayesLinksError, ValueError):
    """The model's specification cannot be read, names something unknown, or does not apply.

    Parameters
    ----------
    message : str or Template
        What is wrong, and what to do about it.
    """


class InapplicablePropertyError(FormulaError, AttributeError):
    """A property does not apply to this response, and so `hasattr` is false.

    Parameters
    ----------
    message : str or Template
        What to use instead.
    """


class ConvergenceError(BayesLinksError, RuntimeError):
    """No trustworthy result was reached.

    Parameters
    ----------
    message : str or Template
        Which check failed, and what may help.
    idata : DataTree, optional
        The draws, if there were any.
    """

    def __init__(self, message: str | Template, idata: "DataTree | None" = None) -> None:
        super().__init__(message)
        self.idata = idata


def escape_control_characters(text: str) -> str:
    """With control characters spelled out, so that a label cannot steer a terminal."""
    return re.sub(r"[\x00-\x09\x0b-\x1f\x7f-\x9f]", lambda match: repr(match[0])[1:-1], text)


def format_list(items: Iterable[object], max_count: int = 5) -> str:
    """The first few items, separated by commas."""
    shown = [str(item) for item in islice(items, max_count + 1)]
    return ", ".join(shown[:max_count]) + (", ..." if len(shown) > max_count else "")


def suggest_choice(name: object, known: Iterable[object]) -> str:
    """A sentence that offers the nearest known name, and lists the choices."""
    choices = {str(choice).casefold(): str(choice) for choice in known}
    nearest = get_close_matches(str(name).casefold(), choices, n=1)
    guess = f"Did you mean {choices[nearest[0]]!r}? " if nearest else ""
    return f"{guess}The choices are: {format_list(choices.values(), 20) or 'none'}."


def check_choice(option: str, value: object, known: Iterable[str]) -> None:
    """Refuse an option's value unless it is one of the known ones."""
    known = list(known)
    if value not in known:
        raise FormulaError(f"Unknown {option} {value!r}. {suggest_choice(value, known)}")


def check_level(level: float, lowest: float = 0.0) -> float:
    if not lowest < level < 1:
        raise DataError(f"level must lie between {lowest:g} and 1, as in level=0.95; got {level}.")
    return level


def check_count(name: str, value: object, minimum: int = 1) -> int:
    if not isinstance(value, Integral) or value < minimum:
        raise DataError(f"{name} is a whole number from {minimum} up; got {value!r}.")
    return int(value)
