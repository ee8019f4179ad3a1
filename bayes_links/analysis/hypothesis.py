"""The result of a significance test."""

from dataclasses import dataclass

from scipy.special import chdtrc

from bayes_links.display import Block, Displayable


@dataclass(frozen=True, repr=False)
class TestResult(Displayable):
    """The result of a significance test.

    Parameters
    ----------
    name : str
        The test.
    hypothesis : str
        The null hypothesis, in words.
    statistic, df, p_value : float
        NaN where they do not apply.
    note : str
        Any caveat.
    """

    name: str
    hypothesis: str
    statistic: float
    df: float
    p_value: float
    note: str = ""

    def _build_blocks(self) -> list[Block]:
        df = f" on {self.df:g} df" * bool(self.df > 0)
        statistics = f"Statistic {self.statistic:.4g}{df}, p = {self.p_value:.3g}"
        return [
            self.name,
            f"Null hypothesis: {self.hypothesis}",
            statistics,
            *filter(None, [self.note]),
        ]


def build_chi_square_test(
    name: str, hypothesis: str, statistic: float, df: int, note: str = "", *, untestable: str = ""
) -> TestResult:
    p_value = float(chdtrc(df, max(statistic, 0.0))) if df > 0 else float("nan")
    note = note if df > 0 else untestable or "No degrees of freedom are left, so there is no test."
    return TestResult(name, hypothesis, float(statistic), df, p_value, note)
