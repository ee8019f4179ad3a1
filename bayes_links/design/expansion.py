"""A formulaic parser that limits the number of terms while it expands a formula's operators."""

from collections.abc import Callable, Iterable
from functools import partial
from itertools import product
from math import prod
from typing import Any

from formulaic.parser import DefaultFormulaParser, DefaultOperatorResolver
from formulaic.parser.types import Operator, OrderedSet, Term

from bayes_links.errors import FormulaError

MAX_COLUMNS = 500
"""Of the design matrix. Each term has at least one."""
MAX_TERM_PAIRS = 20 * MAX_COLUMNS
"""For one `*` or `:`, before duplicate products are removed."""


def _validate_count(count: int, limit: int = MAX_COLUMNS) -> None:
    if count > limit:
        raise FormulaError(
            f"The formula expands to over {MAX_COLUMNS} columns. Use fewer terms, or limit the "
            "order of the interactions, as in (a + b + c)**2."
        )


def _collect_terms(terms: Iterable[Term]) -> OrderedSet:
    unique: dict[Term, None] = {}
    for term in terms:
        unique[term] = None
        _validate_count(len(unique))
    return OrderedSet(unique)


def _expand_power(base: OrderedSet, exponent: int) -> OrderedSet:
    """The terms of formulaic's `**`, without enumerating all `len(base) ** exponent` products."""
    terms = base
    for _ in range(min(exponent, len(base)) - 1):
        terms = _collect_terms(left * right for left, right in product(terms, base))
    return terms


def _apply_operator(
    symbol: str, to_terms: Callable[..., Any], *operands: Any, **kwargs: Any
) -> Any:
    if symbol in ("**", "^"):
        exponent = str(next(iter(operands[1]), ""))
        if len(operands[1]) != 1 or not exponent.isdecimal() or not int(exponent):
            raise FormulaError(f"The exponent after {symbol} must be a positive integer.")
        return _expand_power(operands[0], int(exponent))
    if symbol in ("*", ":"):
        _validate_count(prod(map(len, operands)), MAX_TERM_PAIRS)
    terms = to_terms(*operands, **kwargs)
    _validate_count(len(terms))
    return terms


class _BoundedOperatorResolver(DefaultOperatorResolver):
    @property
    def operators(self) -> list[Operator]:
        operators = super().operators
        for operator in operators:
            if not operator.structural:
                operator.to_terms = partial(_apply_operator, operator.symbol, operator.to_terms)
        return operators


PARSER = DefaultFormulaParser(operator_resolver=_BoundedOperatorResolver())
