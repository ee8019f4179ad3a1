"""The Python expressions inside a formula: which are allowed, and which columns they use."""

import ast
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import lru_cache
from types import CodeType, SimpleNamespace
from typing import Any

import numpy as np
from formulaic.transforms.identity import identity
from formulaic.utils.code import sanitize_variable_names

from bayes_links.arrays import ignore_float_errors
from bayes_links.arrays.aliases import Array, Namespace
from bayes_links.design.powers import Power, box_cox, evaluate_box_cox_term, read_power
from bayes_links.design.splines import SIZE_PARAMETERS, count_basis_columns, evaluate_natural_spline
from bayes_links.errors import FormulaError, suggest_choice

LOGS = {"log", "log2", "log10"}
ELEMENTWISE = {name: getattr(np, name) for name in (*sorted(LOGS), "log1p", "exp", "sqrt", "abs")}
CONTEXT = {
    **ELEMENTWISE,
    "boxcox": evaluate_box_cox_term,
    "cr": evaluate_natural_spline,
    "np": SimpleNamespace(**ELEMENTWISE),
}
"""All that a formula can see besides its data and formulaic's own transforms."""

_CONTRASTS = ("Treatment", "Sum", "contr.treatment", "contr.sum")
_FUNCTIONS = [
    *ELEMENTWISE,
    *("boxcox", "I", "C", "scale", "center", "standardize", "poly", "bs", "cr"),
    *_CONTRASTS,
]
_OPERATORS = (ast.BinOp, ast.UnaryOp, ast.Compare, ast.List, ast.Tuple, ast.Constant, ast.keyword)
_SYNTAX = (*_OPERATORS, ast.operator, ast.unaryop, ast.cmpop, ast.Load)


@dataclass(frozen=True)
class Expression:
    """A factor of a term, checked."""

    code: str
    columns: Mapping[str, str]
    """By the name that each has in the code."""
    functions: frozenset[str] = frozenset()
    column_count: int = 1
    """A lower bound, for a polynomial or a spline."""

    @property
    def arithmetic(self) -> bool:
        """Whether each row's value comes from that row alone, if the columns are numbers."""
        return self.functions <= {*ELEMENTWISE, "I", "boxcox"}

    @property
    def coding(self) -> bool:
        """Whether each row's value comes from its levels alone, if the columns are labels."""
        return self.functions <= {"I", "C", *_CONTRASTS}

    def __call__(self, values: Mapping[str, Array], context: Mapping[str, Any] = CONTEXT) -> Array:
        own = {name: values[column] for name, column in self.columns.items()}
        return eval(_compile_code(self.code), {"__builtins__": {}, "I": identity, **context}, own)


def build_arithmetic_context(xp: Namespace) -> dict[str, Any]:
    """For an `arithmetic` expression of arrays of any shape, or of tensors."""

    def transform(x: Array, power: float | None = None, **_: Any) -> Array:
        return xp.zeros_like(x) + 1 if power is None else box_cox(xp, x, xp.asarray(power))

    functions = {name: getattr(xp, name) for name in ELEMENTWISE}
    return {**functions, "boxcox": transform, "np": SimpleNamespace(**functions)}


@lru_cache(maxsize=1024)
def _compile_code(code: str) -> CodeType:
    return compile(code, "<formula>", "eval")


@dataclass
class Columns:
    """The columns that a formula uses, by how it uses them."""

    plain: list[str] = field(default_factory=list)
    """Standing alone, where the column's type decides between number and factor."""
    numeric: list[str] = field(default_factory=list)
    factors: list[str] = field(default_factory=list)
    """Declared with `C()`, or compared with a label."""
    logged: list[str] = field(default_factory=list)
    """Doses whose zero puts a zero inside a logarithm, which makes the row a control."""
    powers: dict[str, Power] = field(default_factory=dict)
    """Every boxcox() whose power is estimated, by its text."""
    expressions: dict[str, Expression] = field(default_factory=dict)
    """Every factor that is not a bare number, by its text."""
    offsets: dict[str, Expression] = field(default_factory=dict)
    """The argument of every offset(), by its text."""
    background_by: str | None = None
    dose: str | None = None
    """Of a monotone curve, whose predictor has its log as the offset."""

    @property
    def names(self) -> list[str]:
        return list(dict.fromkeys([*self.plain, *self.numeric, *self.factors]))


def inspect_expression(code: str, columns: Columns) -> None:
    """Refuse `code` unless it only does arithmetic with known functions; record its columns."""
    quoted: dict[str, str] = {}
    taken, named, functions = dict.fromkeys(re.findall(r"\w+", code)), {}, set()
    column_counts = [1]

    def visit(node: ast.AST, used: list[str]) -> None:
        if isinstance(node, ast.Name):
            named[node.id] = quoted.get(node.id, node.id)
            used.append(named[node.id])
        elif isinstance(node, ast.Call):
            functions.add(function := _read_function_name(node.func, code))
            # NumPy would take a second argument as the place to write its result.
            if function in ELEMENTWISE and (len(node.args) != 1 or node.keywords):
                raise FormulaError(
                    f"{function}() takes one argument (in {code}). For another base, use log2(), "
                    "log10() or a quotient, as in I(log(x) / log(3))."
                )
            # formulaic pastes the text of such a call into code, between double quotes.
            if function not in ("I", *ELEMENTWISE) and re.search(r'["\\]', ast.unparse(node)):
                raise FormulaError(
                    f"A label inside {function}() cannot hold a quotation mark or a backslash (in "
                    f"{code}). Rename it, or order the levels with pd.Categorical."
                )
            for argument in [*node.args, *node.keywords]:
                if not (function == "C" and ast.unparse(argument) in _FUNCTIONS):
                    declared = function == "C" and isinstance(argument, ast.Name)
                    visit(argument, columns.factors if declared else columns.numeric)
            if function in SIZE_PARAMETERS:
                sizes = _evaluate_size_arguments(node, SIZE_PARAMETERS[function], code)
                column_counts.append(count_basis_columns(function, sizes, code))
            if function == "boxcox":
                _record_power(read_power(node, quoted, code), code, node is tree.body, columns)
            if function in LOGS:
                columns.logged += [
                    quoted.get(name, name) for name in _find_zeroing_columns(node.args[0])
                ]
        elif isinstance(node, ast.BinOp) and _is_unbounded(node):
            raise FormulaError(
                f"Cannot evaluate {ast.unparse(node)} (in {code}). Write the number."
            )
        elif isinstance(node, ast.BitXor):
            raise FormulaError(f"Inside a function, write a power as ** and not as ^ (in {code}).")
        elif isinstance(node, _SYNTAX):
            children = list(ast.iter_child_nodes(node))
            labelled = any(isinstance(getattr(child, "value", 0), str) for child in children)
            for child in children:
                visit(child, columns.factors if labelled else used)
        else:
            raise FormulaError(
                f"A formula cannot contain {ast.unparse(node)!r} (in {code}). "
                "Put a column's name in backticks, or compute the value as a column."
            )

    try:  # Backticks go as formulaic takes them, so that this is the code that it will run.
        tree = ast.parse(sanitize_variable_names(code, taken, quoted), mode="eval")
    except SyntaxError as error:
        raise FormulaError(f"Cannot read the term {code}: {error.msg}.") from None
    visit(tree.body, columns.numeric)
    columns.expressions[code] = Expression(
        ast.unparse(tree), named, frozenset(functions), max(column_counts)
    )


def _evaluate_size_arguments(call: ast.Call, names: tuple[str, ...], code: str) -> dict[str, Any]:
    """The values of the arguments `names`, whose syntax has been checked."""
    nodes: dict[Any, ast.expr] = dict(zip(names, call.args[1:], strict=False))
    nodes |= {keyword.arg: keyword.value for keyword in call.keywords if keyword.arg in names}
    if None in (keyword.arg for keyword in call.keywords):
        raise FormulaError(f"Write each argument by name, without ** (in {code}).")
    values: dict[str, Any] = {}
    for name, node in nodes.items():
        if name == "knots" and isinstance(node, ast.List | ast.Tuple):
            values[name] = node.elts
            continue
        try:
            with ignore_float_errors():
                values[name] = Expression(ast.unparse(node), {})({})
        except NameError, TypeError, ValueError, ArithmeticError:
            raise FormulaError(f"{name} must be a constant in {code}. Write its value.") from None
    return values


def _is_unbounded(node: ast.BinOp) -> bool:
    """Whether Python's unbounded integers, or repeated text, could make this take for ever."""
    if any(isinstance(part, ast.List | ast.Tuple) for part in (node.left, node.right)):
        return True
    if any(isinstance(getattr(part, "value", 0), str | bytes) for part in (node.left, node.right)):
        return True
    constant = not any(isinstance(part, ast.Name) for part in ast.walk(node))
    small = re.fullmatch(r"\(?-?[\d.]+\)? \*\* \(?-?\d{1,2}(\.\d+| / \d+)?\)?", ast.unparse(node))
    return constant and isinstance(node.op, ast.Pow | ast.LShift) and not small


def _record_power(power: Power, code: str, alone: bool, columns: Columns) -> None:
    if power.fixed is not None:
        columns.logged += [power.column] * (power.fixed == 0)
    elif not alone:
        raise FormulaError(
            f"An estimated power cannot stand inside another function, as in {code}."
        )
    elif any(other.column == power.column and other != power for other in columns.powers.values()):
        raise FormulaError(
            f"boxcox({power.column}) has one power, so write it the same way each time."
        )
    else:
        columns.powers[code] = power


def _read_function_name(node: ast.expr, code: str) -> str:
    written = ast.unparse(node)
    name = written.removeprefix("np.")
    if name not in (_FUNCTIONS if name == written else ELEMENTWISE):
        raise FormulaError(
            f"A formula cannot call {written}() (in {code}); compute the value as a column, or "
            f"use center() or scale() for a statistic of the data. "
            f"{suggest_choice(name, _FUNCTIONS)}"
        )
    return name


def _find_zeroing_columns(argument: ast.expr) -> list[str]:
    """The columns whose zero alone makes this arithmetic zero: `dose` in `dose / weight`."""
    nodes = list(ast.walk(argument))
    if any(isinstance(node, ast.Call) for node in nodes):
        return []
    names = sorted({node.id for node in nodes if isinstance(node, ast.Name)})
    code = compile(ast.Expression(argument), "<formula>", "eval")

    def value(zero: str | None) -> Any:
        values = {name: np.float64(0 if name == zero else 1 + i) for i, name in enumerate(names)}
        with ignore_float_errors():
            return eval(code, {"__builtins__": {}}, values)

    try:
        return [name for name in names if value(name) == 0]
    except (TypeError, ArithmeticError, ValueError) as error:
        raise FormulaError(f"Cannot evaluate {ast.unparse(argument)}: {error}.") from None
