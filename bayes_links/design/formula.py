"""Reading a model formula. The response is ours to parse; the terms go to formulaic."""

import re
from dataclasses import dataclass, replace
from functools import lru_cache
from itertools import accumulate, pairwise
from unicodedata import normalize

import formulaic
from formulaic.errors import FormulaicError
from formulaic.parser.types import Factor

from bayes_links.design.expansion import PARSER
from bayes_links.design.expression import Columns, Expression, inspect_expression
from bayes_links.design.table import normalise_name
from bayes_links.errors import FormulaError
from bayes_links.messages import Option

NAME = r"(`[^`]+`|[^\W\d][\w.]*)"
QUOTED = r"`[^`]*`|'[^']*'|\"[^\"]*\""
_FORMS = "`y ~ dose` (0/1), `dead | trials(n) ~ dose` or `y | weights(count) ~ dose`"


@dataclass(frozen=True)
class GroupTerm:
    """`(1 | a:b)`, `(1 + x + z | a)`, `(0 + x | a)` or `(1 + x || a)`."""

    columns: tuple[str, ...]
    slope: formulaic.Formula | None = None
    """All the terms before the bar, if there is more than an intercept."""
    has_intercept: bool = True
    is_correlated: bool = True

    @property
    def name(self) -> str:
        return ":".join(self.columns)


@dataclass(frozen=True)
class Formula:
    text: str
    response: str
    trials: tuple[str, ...] | int | None
    """The columns whose sum is the number tested, or a constant."""
    weights: str | None
    terms: formulaic.Formula
    covariates: Columns
    groups: tuple[GroupTerm, ...]
    parts: tuple[str, str, str, str]
    """The text of the response, of the fixed terms, of the offsets, and of the group terms."""

    def rewrite(self, terms: str | None = None, *, groups: bool = True) -> str:
        """With other fixed `terms`. The offsets stay, unless `terms` has its own."""
        left, fixed, offsets, grouped = self.parts
        terms = fixed if terms is None else terms
        return f"{left} ~ {terms}{offsets * (not _extract_offsets(terms)[1])}{grouped * groups}"

    def with_background_by(self, column: str | None) -> "Formula":
        """With the column as a covariate that acts on the background. `C(x)` makes it a factor."""
        if column is None:
            return self
        declared = re.fullmatch(rf"C\(\s*{NAME}\s*\)", column)
        name, own = declared[1].strip("`") if declared else column, self.covariates
        name = next((n for n in own.names if normalise_name(n) == normalise_name(name)), name)
        if name == self.response or name in own.logged:
            raise FormulaError(
                t"{Option('background_by')} cannot name {name!r}, the response or the dose. Name "
                t"the column that says which controls each row belongs with."
            )
        plain, factors = [*own.plain, name], own.factors + [name] * bool(declared)
        return replace(
            self, covariates=replace(own, plain=plain, factors=factors, background_by=name)
        )

    @property
    def count_columns(self) -> list[str]:
        """Those in trials() and weights()."""
        trials = self.trials if isinstance(self.trials, tuple) else ()
        return [*trials, self.weights] if self.weights else list(trials)

    @property
    def observation_columns(self) -> list[str]:
        """Those whose every cell is counted. With weights() alone, the response is a label."""
        return [self.response] * bool(self.trials or not self.weights) + self.count_columns

    @property
    def columns(self) -> list[str]:
        """Every column that the formula names."""
        names = [self.response, *self.count_columns, *self.covariates.names]
        return list(dict.fromkeys(names + [name for g in self.groups for name in g.columns]))

    def list_columns_with(self, *others: str | None) -> list[str]:
        return self.columns + [name for name in others if name]


def parse_formula(text: str) -> Formula:
    if not isinstance(text, str) or _mask_quotes(text).count("~") != 1:
        raise FormulaError(f"A formula is text with one `~`, such as {_FORMS}; got {text!r}.")
    return _parse_text(text)


@lru_cache(maxsize=256)
def _parse_text(text: str) -> Formula:
    left, right = _split(text, "~")
    response, trials, weights = _parse_response(left)
    fixed, grouped = _extract_groups(right)
    fixed, offsets = _extract_offsets(fixed)
    terms = parse_terms(fixed, covariates := Columns())
    for offset in offsets:
        _parse_offset(offset, covariates)
    groups = tuple(term for text in grouped for term in _parse_group(text, covariates))
    if response in covariates.names:
        raise FormulaError(f"{response!r} is the response, so it cannot also be a covariate.")
    return Formula(
        text.strip(),
        response,
        trials,
        weights,
        terms,
        covariates,
        groups,
        (
            left,
            fixed,
            "".join(f" + offset({text})" for text in offsets),
            "".join(f" + ({text})" for text in grouped),
        ),
    )


def _extract_groups(right: str) -> tuple[str, list[str]]:
    """The fixed terms, and the inside of each `+ (... | ...)`."""
    pattern = r"(?:^|\+)\s*\(((?:[^()|]|\([^|]*?\))*\|[^()]*)\)\s*(?=[-+]|$)"
    fixed, grouped = right, []
    while match := re.search(pattern, _mask_quotes(fixed)):
        grouped.append(fixed[match.start(1) : match.end(1)])
        fixed = f"{fixed[: match.start()]} {fixed[match.end() :]}".strip().removeprefix("+")
    return fixed.strip() or "1" * bool(grouped), grouped


def _extract_offsets(terms: str) -> tuple[str, list[str]]:
    """The other terms, and the argument of each `+ offset(...)`."""
    masked = _mask_quotes(terms)
    depths = list(accumulate((char == "(") - (char == ")") for char in masked))
    for match in re.finditer(r"(?:^|\+)\s*offset\s*\(", masked):
        if depths[match.end() - 1] == 1 and 0 in depths[match.end() :]:
            end = depths.index(0, match.end())
            if re.match(r"\s*([-+]|$)", masked[end + 1 :]):
                rest = f"{terms[: match.start()]} {terms[end + 1 :]}".strip().removeprefix("+")
                rest, others = _extract_offsets(rest.strip() or "1")
                return rest, [terms[match.end() : end].strip(), *others]
    return terms, []


def _parse_offset(text: str, covariates: Columns) -> None:
    own = Columns()
    inspect_expression(code := f"I({text})", own)
    if not own.numeric or own.factors or own.powers or not own.expressions[code].arithmetic:
        raise FormulaError(
            f"offset({text}) must be arithmetic on numeric columns, as in offset(log(cells)). "
            "Compute anything else as a column."
        )
    if text in covariates.offsets:
        raise FormulaError(f"The formula has offset({text}) twice. Remove one.")
    covariates.offsets[text] = own.expressions[code]
    covariates.numeric += own.numeric
    covariates.logged += own.logged


def _parse_group(text: str, covariates: Columns) -> list[GroupTerm]:
    effects, *bars = _split(text, "|")
    levels = [_split(level, ":") for level in _split(bars[-1], "/")]
    terms = list(parse_terms(effects, covariates))
    if any(factor.expr in covariates.powers for term in terms for factor in term.factors):
        raise FormulaError("A random slope cannot have an estimated power. Fix it: boxcox(x, 0.5).")
    readable = all(re.fullmatch(NAME, name) for level in levels for name in level)
    is_double = len(bars) == 2 and not bars[0].strip()
    if len(bars) > 1 + is_double or not readable or not terms:
        raise FormulaError(
            f"Cannot use the group term ({text}). Write (1 | litter), (1 | group:litter), "
            "(1 | town/village), (1 + x | litter), (0 + x | litter) or (1 + x || litter)."
        )
    has_intercept = str(terms[0]) == "1"
    slope = formulaic.Formula(terms) if len(terms) > has_intercept else None
    nested = accumulate(tuple(name.strip("`") for name in level) for level in levels)
    return [GroupTerm(columns, slope, has_intercept, not is_double) for columns in nested]


def parse_terms(text: str, columns: Columns) -> formulaic.Formula:
    """Terms for formulaic. The columns that they use are added to `columns`."""
    if "|" in _mask_quotes(text):
        raise FormulaError("Add a group term in brackets, as in `~ dose + (1 | litter)`.")
    if re.search(r"(?<![\w.])offset\s*\(", _mask_quotes(text)):
        raise FormulaError(
            "An offset is a term of its own, as in `~ dose + offset(log(time))`, with any sign or "
            f"factor inside it; got {text.strip()!r}."
        )
    if "." in _mask_quotes(text).replace("+", " ").split():
        raise FormulaError("List the covariates by name, in place of `.`.")
    # Python normalises names (the micro sign becomes a mu), and formulaic then loses them.
    text = "".join(
        part if part[:1] in "'\"" else normalize("NFKC", part)
        for part in re.split(f"({QUOTED})", text)
    )
    try:
        terms = formulaic.Formula(text, _parser=PARSER)
    except (FormulaicError, SyntaxError, RecursionError) as error:
        reason = str(error).splitlines()[0]
        raise FormulaError(f"Cannot read the terms {text.strip()!r}: {reason}") from None
    if not text.strip() or not len(terms):
        raise FormulaError("The formula has no terms. For an intercept alone, write `~ 1`.")
    for factor in (factor for term in terms for factor in term.factors):
        if factor.eval_method.value == "lookup":
            columns.plain.append(factor.expr)
            columns.expressions[factor.expr] = Expression("x", {"x": factor.expr})
        elif factor.eval_method.value == "python":
            inspect_expression(factor.expr, columns)
    return terms


def _mask_quotes(text: str) -> str:
    """`text` with quoted names and labels blanked out, at the same length."""
    return re.sub(QUOTED, lambda match: "_" * len(match[0]), text)


def _split(text: str, sign: str) -> list[str]:
    cuts = [-1, *(i for i, char in enumerate(_mask_quotes(text)) if char == sign), len(text)]
    return [text[start + 1 : end].strip() for start, end in pairwise(cuts)]


def _parse_response(left: str) -> tuple[str, tuple[str, ...] | int | None, str | None]:
    response, *additions = _split(left, "|")
    if not re.fullmatch(NAME, response) or len(additions) > 1:
        pair = re.fullmatch(rf"{NAME}\s*[/+]\s*{NAME}", response)
        hint = f"`{pair[1]} | trials({pair[2]}) ~ ...`" if pair else _FORMS
        raise FormulaError(
            t"Cannot read the response {left!r}. Write {hint}, where trials() names the "
            t"number tested, or a sum such as trials(dead + alive). Put a name with spaces or "
            t"signs in backticks."
        )
    found: dict[str, str] = {}
    arguments = {"trials": rf"\d+|{NAME}(\s*\+\s*{NAME})*", "weights": rf"\d+|{NAME}"}
    for addition in _split_additions(additions[0]) if additions else []:
        match = re.fullmatch(r"(trials|weights)\(\s*(.*?)\s*\)", addition, re.DOTALL)
        if not match or match[1] in found or not re.fullmatch(arguments[match[1]], match[2]):
            raise FormulaError(
                f"Cannot read {addition!r} after the `|`. Write {_FORMS}. trials() takes a number, "
                "a column or a sum of columns, and weights() takes a column."
            )
        found[match[1]] = match[2]
    trials: tuple[str, ...] | int | None = None
    if text := found.get("trials"):
        trials = int(text) if text.isdecimal() else tuple(n.strip("`") for n in _split(text, "+"))
    return response.strip("`"), trials, found.get("weights", "").strip("`") or None


def _split_additions(text: str) -> list[str]:
    """Split at each `+` that is outside parentheses."""
    masked = re.sub(r"\([^()]*\)", lambda match: "_" * len(match[0]), _mask_quotes(text))
    cuts = [-1, *(match.start() for match in re.finditer(r"\+", masked)), len(text)]
    return [text[start + 1 : end].strip() for start, end in pairwise(cuts)]


def format_factor(factor: Factor) -> str:
    """As text that a formula can hold."""
    return f"`{factor.expr}`" if factor.eval_method.value == "lookup" else factor.expr
