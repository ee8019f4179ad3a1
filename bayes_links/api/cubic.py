"""The result of `morgan_cubic`."""

from dataclasses import dataclass

from bayes_links.api.mle import MLE
from bayes_links.display import Block, Displayable


@dataclass(frozen=True, repr=False)
class Cubic(Displayable):
    """The predictor as a cubic in `term` - `centre`.

    Parameters
    ----------
    mle : MLE
        The fit of the cubic.
    term : str
        The term that it replaces.
    centre : float
        That term's mean.
    increasing, increasing_in_data : bool
        Whether the cubic increases everywhere, and whether it does over the data.
    """

    mle: MLE
    term: str
    centre: float
    increasing: bool
    increasing_in_data: bool

    def _build_blocks(self) -> list[Block]:
        verdict = "It falls within the data, so it is no tolerance distribution."
        if self.increasing_in_data:
            verdict = f"It increases {'everywhere' if self.increasing else 'over the data only'}."
        return [
            f"Morgan's cubic in {self.term} - {self.centre:g}",
            *self.mle._build_blocks()[1:],
            verdict,
        ]
