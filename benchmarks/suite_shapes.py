"""Each link with shapes, against the same PyMC model through `pm.sample`."""

from collections.abc import Iterator

from timing import Row, format_ess, time_our_posterior, time_pymc_posterior

import bayes_links as bl


def rows() -> Iterator[Row]:
    formula, beetles = "dead | trials(n) ~ logdose", bl.datasets.load("beetles")
    for link in (name for name in bl.link_names(compared=True) if bl.get_link(name).free):
        ours, ess = time_our_posterior(formula, beetles, link=link)
        theirs, their_ess = time_pymc_posterior(bl.Model(formula, beetles, link=link))
        work = f"Posterior and LOO, beetles, {link}"
        yield Row(work, "`pm.sample`", ours, theirs, 5, format_ess(ess, their_ess))
