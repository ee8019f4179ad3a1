"""The registry of links."""

from operator import attrgetter

from bayes_links.errors import FormulaError, check_choice
from bayes_links.links import aranda_ordaz, classical, power, prentice
from bayes_links.links.base import Link
from bayes_links.links.guerrero_johnson import GUERRERO_JOHNSON
from bayes_links.links.morgan import MORGAN_CUBIC
from bayes_links.links.omega import OMEGA
from bayes_links.links.pregibon import PREGIBON
from bayes_links.links.stukel import STUKEL, STUKEL_SYMMETRIC

_REGISTRY: dict[str, Link] = {}
_COMPARED: list[str] = []
_BUILT_IN_NAMES: set[str] = set()


def register_link(link: Link, *, compare: bool = False) -> Link:
    """Make a link available by name.

    Parameters
    ----------
    link : Link
        Your own link.
    compare : bool
        Add it to the links that `compare_links` fits by default.

    Returns
    -------
    Link
        The same link.
    """
    if link.name in _BUILT_IN_NAMES:
        raise FormulaError(f"{link.name!r} is a built-in link. Give yours another name.")
    _REGISTRY[link.name] = link
    if compare and link.name not in _COMPARED:
        _COMPARED.append(link.name)
    return link


def get_link(link: str | Link, /, **fixed: float) -> Link:
    """Look up a link, as in `get_link("stukel", alpha2=0)`.

    Parameters
    ----------
    link : str or Link
        A registered name, or a link.
    **fixed : float
        Shapes to fix, by name.

    Returns
    -------
    Link
        With those shapes fixed.
    """
    if not isinstance(link, Link):
        check_choice("link", link, _REGISTRY)
        link = _REGISTRY[link]
    return link.fix(**fixed) if fixed else link


def link_names(*, compared: bool = False) -> list[str]:
    """List the registered links.

    Parameters
    ----------
    compared : bool
        List only those that `compare_links` fits by default.

    Returns
    -------
    list of str
        Their names.
    """
    return list(_COMPARED if compared else _REGISTRY)


for _link in (
    classical.LOGIT,
    classical.PROBIT,
    classical.CLOGLOG,
    classical.LOGLOG,
    classical.CAUCHIT,
    prentice.PRENTICE,
    prentice.PRENTICE_M1,
    prentice.PRENTICE_M2,
    OMEGA,
    aranda_ordaz.SYMMETRIC,
    aranda_ordaz.ASYMMETRIC,
    STUKEL,
    PREGIBON,
    GUERRERO_JOHNSON,
    MORGAN_CUBIC,
):
    register_link(_link, compare=True)
for _link in (power.LOG, power.IDENTITY, power.POWER, STUKEL_SYMMETRIC):
    register_link(_link)
_BUILT_IN_NAMES.update(_REGISTRY)


def is_built_in(link: Link) -> bool:
    """Check whether the library defines this link's functions.

    Parameters
    ----------
    link : Link
        It may have fixed shapes or other ranges.

    Returns
    -------
    bool
        False for a user's own link.
    """
    functions = attrgetter("tails", "log_density", "inverse", "support", "standard")
    return link.name in _BUILT_IN_NAMES and functions(link) == functions(_REGISTRY[link.name])
