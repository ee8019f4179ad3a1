"""Which parts of a model go together.

Each combination of family, group effect, kind of link, Box-Cox power and background is built on one
simulated study of 24 litters, fitted by each engine, and put through every analysis. The kinds of
link are the logit, one with a shape (`prentice_m1`) and one with bounded support
(`guerrero_johnson`). An offset, `maximum` and `background_by` are each added to the logit model.
A second table has monotone curves, measurements, random slopes, and nested and crossed groups.

Each result must pass the checks of `tests/composition.py`, and each refusal must be listed there
with its message. A fit that does not converge is a failure. An MLE's BMD has profile limits,
except where those can take minutes: with bounded support, and with groups and two or more of a
shape, a power and a background. The slowest beta-binomials in groups are marked as not run.
"""

import sys
import time
import traceback
from collections import defaultdict
from functools import partial
from itertools import product
from pathlib import Path

from shared import format_table, run_in_parallel

sys.path.append(str(Path(__file__).parent.parent / "tests"))
from composition import (
    ANALYSES,
    KINDS,
    Parts,
    assert_refused,
    build_model,
    check_analyses,
    find_refusal,
)

LINKS = {"logit": "logit", "prentice_m1": "shape", "guerrero_johnson": "bounded support"}
VARIANTS = [
    *product(LINKS, ["dose", "boxcox(dose)"], [None, "background"]),
    *product(["logit"], ["dose"], ["background_by", "maximum", "offset"]),
]
STRUCTURES = ["", ", litter", ", slope", ", nested", ", crossed"]
OTHER_PARTS = [
    *(Parts(f"binomial{structure}") for structure in STRUCTURES[2:]),
    *(
        Parts(kind, curve=curve)
        for kind in ("binomial", "beta-binomial")
        for curve in ("weibull", "hill", "flexible")
    ),
    *(Parts(f"binomial{structure}", curve="weibull") for structure in (", litter", ", nested")),
    *(
        Parts(family + structure)
        for family in ("normal", "lognormal", "poisson")
        for structure in STRUCTURES
    ),
    *(
        Parts(kind, curve=curve)
        for kind in ("normal", "normal, litter", "poisson")
        for curve in ("hill", "power")
    ),
]


def is_omitted(parts):
    """Each of these takes many minutes."""
    if find_refusal("Model", parts) or parts.group != "cage":
        return False
    return parts.link == "guerrero_johnson" or parts.extra_count > 1


def check_parts(parts):
    """The model's refusal, or the engines of each analysis, or None if a check failed."""
    if refusal := find_refusal("Model", parts):
        return assert_refused(refusal, build_model, parts)
    start = time.perf_counter()
    try:
        return check_analyses(parts)
    except Exception:
        traceback.print_exc()
        return None
    finally:
        print(parts, f"{time.perf_counter() - start:.0f} s", flush=True)


def format_engines(names):
    return "both" if len(names) == 2 else "".join(names) or "no"


def count_analyses(results, parts):
    if not (engines := results[parts]):
        return [parts, "FAILED", "FAILED"]
    return [parts, *(sum(name in own for own in engines.values()) for name in ("MLE", "posterior"))]


def run():
    cells = [Parts(kind, *variant) for variant in reversed(VARIANTS) for kind in KINDS]
    cells = [parts for parts in cells if not is_omitted(parts)] + OTHER_PARTS
    results = dict(zip(cells, run_in_parallel(check_parts, zip(cells)), strict=True))
    rows, reasons, offered = [], [], defaultdict(set)
    for link, term, extension in VARIANTS:
        rows.append([LINKS[link], "yes" * ("boxcox" in term), extension or ""])
        for kind in KINDS:
            match results.get(Parts(kind, link, term, extension), False):
                case False:
                    rows[-1].append("not run")
                case None:
                    rows[-1].append("FAILED")
                case str(reason):
                    reasons += [reason] * (reason not in reasons)
                    rows[-1].append(f"refused ({reasons.index(reason) + 1})")
                case engines:
                    rows[-1].append(format_engines(engines["summary"]))
                    for name, own in engines.items():
                        offered[name, kind] |= set(own)
    fitted = [kind for kind in KINDS if offered["summary", kind]]
    return [
        *format_table(["Link", "Box-Cox", "Extension", *KINDS], rows),
        "",
        "Refusals come at construction:",
        "",
        *(f"{i}. {reason}" for i, reason in enumerate(reasons, 1)),
        "",
        "The engines under which each analysis works, in a model that has the part it is about:",
        "",
        *format_table(
            ["Analysis", *fitted],
            (
                [f"`{name}`", *(format_engines(offered[name, kind]) for kind in fitted)]
                for name in ANALYSES
            ),
        ),
        "",
        "Curves, measurements and other group structures:",
        "",
        *format_table(
            ["Model", "Analyses under the MLE", "Under the posterior"],
            map(partial(count_analyses, results), OTHER_PARTS),
        ),
    ], None not in results.values()
