"""The options of a regression, validated without its data."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from numbers import Real

import numpy as np

from bayes_links.design.effective_counts import SPECIES_REGRESSIONS
from bayes_links.errors import DataError, FormulaError, check_choice
from bayes_links.likelihood.curves.base import MonotoneCurve
from bayes_links.likelihood.curves.dose_effect import MEASUREMENT_CURVES
from bayes_links.likelihood.curves.registry import CURVES, LITTER_CURVES
from bayes_links.likelihood.responses.measurements import MEASUREMENT_RESPONSES, build_mean_link
from bayes_links.links import get_link
from bayes_links.links.base import Link
from bayes_links.messages import Message, Option
from bayes_links.parameters import Role

CATEGORICAL_FAMILIES = ("multinomial", "ordinal")
FAMILIES = (
    "binomial",
    "quasi_binomial",
    "beta_binomial",
    *CATEGORICAL_FAMILIES,
    *MEASUREMENT_RESPONSES,
)


@dataclass(frozen=True)
class RegressionOptions:
    """The keyword arguments of `Model`, normalised."""

    family: str
    link: Link
    background: bool | float
    maximum: bool | float
    background_by: str | None
    levels: Sequence[Hashable] | None
    event: Hashable
    rho_by: str | None
    nonparallel: bool | tuple[str, ...]
    same_litter: bool
    curve: str | None = None
    restricted: bool = True
    design_effect: str | None = None
    variance: str | None = None
    """`dose` if a measurement's residual SD changes along its curve."""
    litter_covariate: str | None = None


def parse_options(
    *,
    family: str | None = None,
    link: str | Link | None = None,
    background: bool | float | None = None,
    maximum: bool | float | None = None,
    background_by: str | None = None,
    levels: Sequence[Hashable] | None = None,
    event: Hashable = None,
    rho_by: str | None = None,
    nonparallel: bool | str | Sequence[str] = False,
    same_litter: bool = False,
    curve: str | None = None,
    restricted: bool = True,
    design_effect: str | None = None,
    variance: str | None = None,
    litter_covariate: str | None = None,
) -> RegressionOptions:
    family = family or ("beta_binomial" if curve in LITTER_CURVES else "binomial")
    if litter_covariate is not None:
        if (
            curve not in LITTER_CURVES
            or not isinstance(litter_covariate, str)
            or background_by not in (None, litter_covariate)
        ):
            raise FormulaError(
                t"{Option('litter_covariate')} names a column, for "
                t"{Option('curve', 'nested_logistic')} or {Option('curve', 'nctr')}, and "
                t"replaces {Option('background_by')}."
            )
        background_by = litter_covariate
    check_choice("variance", variance or "constant", ["constant", "dose"])
    if variance == "dose" and not (curve and family in ("normal", "lognormal")):
        raise FormulaError(
            t"{Option('variance', 'dose')} needs {Option('curve')}, and the normal or lognormal "
            t"family."
        )
    check_choice("family", family, FAMILIES)
    if family in MEASUREMENT_RESPONSES:
        others = {
            "background": background,
            "maximum": maximum,
            "background_by": background_by,
            "levels": levels,
            "event": event,
            "rho_by": rho_by,
            "nonparallel": nonparallel,
            "design_effect": design_effect,
        }
        mean_link = _parse_measurement_link(family, link, curve, others)
        return RegressionOptions(
            family,
            mean_link,
            False,
            False,
            None,
            None,
            None,
            None,
            False,
            same_litter,
            curve,
            bool(restricted),
            variance="dose" if variance == "dose" else None,
        )
    categorical, link = family in CATEGORICAL_FAMILIES, get_link("logit" if link is None else link)
    if curve is not None:
        check_choice("curve", curve, CURVES)
        if link.name != "logit" or maximum or categorical:
            raise FormulaError(
                t"{Option('curve')} needs a binary or binomial response, and replaces "
                t"{Option('link')} and {Option('maximum')}."
            )
        background, maximum = True if background is None else background, CURVES[curve].has_maximum
    elif not restricted:
        raise FormulaError(t"restricted= applies only with {Option('curve')}.")
    background, maximum = _parse_asymptotes(background, maximum, background_by)
    if curve is not None:
        link = _select_curve_link(CURVES[curve], restricted, background, background_by)
    if not isinstance(nonparallel, bool):
        nonparallel = (nonparallel,) if isinstance(nonparallel, str) else tuple(nonparallel or ())
    intercepts = "Its intercepts give the controls' risks."
    for name, is_given, applies, hint in (
        (
            "levels",
            levels is not None,
            categorical,
            Message(t"Use {Option('event')}, or {Option('family', 'ordinal')}."),
        ),
        ("event", event is not None, not categorical, Message(t"Use {Option('levels')}.")),
        ("background", background, family != "multinomial", intercepts),
        (
            "design_effect",
            design_effect,
            family == "binomial",
            "It stands in for a model of litters.",
        ),
        ("maximum", maximum, not categorical, "Model one grade at a time."),
        (
            "nonparallel",
            nonparallel,
            family == "ordinal",
            Message(t"It needs {Option('family', 'ordinal')}."),
        ),
        (
            "rho_by",
            rho_by,
            family == "beta_binomial",
            Message(t"It needs {Option('family', 'beta_binomial')}."),
        ),
    ):
        if is_given and not applies:
            raise FormulaError(t"{Option(name)} does not apply to the {family} family. {hint}")
    if not isinstance(design_effect, str | None):
        raise FormulaError(
            t"{Option('design_effect')} is a column's name, 'rat', 'mouse' or 'rabbit'; got "
            t"{design_effect!r}."
        )
    if design_effect and design_effect.lower() in SPECIES_REGRESSIONS:
        design_effect = design_effect.lower()
    if family == "ordinal" and background and background is not True:
        raise FormulaError(t"Each grade has its own background. Pass {Option('background', True)}.")
    return RegressionOptions(
        family,
        link,
        background,
        maximum,
        background_by,
        levels,
        event,
        rho_by,
        nonparallel,
        same_litter,
        curve,
        bool(restricted),
        design_effect,
        litter_covariate=litter_covariate,
    )


def _parse_measurement_link(
    family: str, link: str | Link | None, curve: str | None, others: Mapping[str, object]
) -> Link:
    """`others` holds the options that apply only to a risk."""
    for name, value in others.items():
        if value is not None and value is not False:
            raise FormulaError(t"{Option(name)} does not apply to the {family} family.")
    if curve is not None:
        check_choice("curve of a measurement", curve, MEASUREMENT_CURVES)
    if link is not None and str(link) != (link_name := MEASUREMENT_RESPONSES[family].link_name):
        raise FormulaError(
            t"The {family} family has the {link_name} link. Leave out {Option('link')}."
        )
    return build_mean_link(MEASUREMENT_RESPONSES[family].link_name)


def _select_curve_link(
    curve: MonotoneCurve, restricted: bool, background: bool | float, background_by: str | None
) -> Link:
    link = (
        curve.link.with_range(**curve.restrictions)
        if restricted and curve.restrictions
        else curve.link
    )
    if not any(shape.role is Role.ASYMPTOTE for shape in link.shapes):
        return link
    if background_by or not background:
        raise FormulaError(f"The {link} curve has one background above 0, which sets its shape.")
    return link if background is True else link.fix(background=background)


def _parse_asymptotes(
    background: bool | float | None, maximum: bool | float | None, background_by: str | None
) -> tuple[bool | float, bool | float]:
    if background_by is not None:
        if not isinstance(background_by, str):
            raise FormulaError(
                t"{Option('background_by')} is the name of a column; got {background_by!r}."
            )
        if not (background is None or (_is_flag(background) and background)):
            raise FormulaError(
                t"{Option('background_by')} estimates backgrounds. Leave out "
                t"{Option('background', background)}."
            )
        background = True
    if not (_is_flag(background) or (isinstance(background, Real) and 0 <= background < 1)):
        raise DataError(
            t"Pass {Option('background', True)} to estimate the natural response, or a proportion "
            t"from 0 to below 1 to fix it; got {background!r}."
        )
    lower = bool(background) if _is_flag(background) else float(background or 0)
    if _is_flag(maximum):
        return lower, bool(maximum)
    floor = 0.0 if lower is True else lower
    if not (isinstance(maximum, Real) and floor < maximum <= 1):
        raise DataError(
            t"Pass {Option('maximum', True)} to estimate the upper asymptote, or a proportion "
            t"above the background ({floor:g}) and up to 1 to fix it; got {maximum!r}."
        )
    return lower, float(maximum) if maximum < 1 else False


def _is_flag(value: object) -> bool:
    return value is None or isinstance(value, bool | np.bool_)
