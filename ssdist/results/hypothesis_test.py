"""The outcome of a test."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

import pandas as pd

from ssdist.report import summaries
from ssdist.report.layout import sanitize_text, truncate_text
from ssdist.report.numbers import format_number, format_pvalue
lazy from ssdist.report.tables import Summary

_MAX_HYPOTHESIS_WIDTH = 200


@dataclass(frozen=True, repr=False)
class HypothesisTest:
    """A test, which prints its hypotheses in words and unpacks as ``statistic, pvalue``.

    Attributes
    ----------
    statistic, pvalue : float
    null, alternative : str
    labeled_only : HypothesisTest or None
        The same test from the labels alone, if unlabeled rows were used.
    parameters : dict
        The fitted parameters, when the null is a family.

    Examples
    --------
    >>> import ssdist
    >>> res = ssdist.fit("price ~ carat", ssdist.datasets.diamonds(300))
    >>> statistic, pvalue = res.kstest("norm")
    >>> pvalue < 0.001
    True
    """

    name: str
    statistic: float
    pvalue: float
    null: str
    alternative: str
    labeled_only: HypothesisTest | None = None
    parameters: Mapping[str, float] = field(default_factory=dict)

    def summary_frame(self) -> pd.DataFrame:
        """One row: ``statistic`` and ``pvalue``, then the same from the labels alone."""
        columns = {
            prefix + name: float(getattr(test, name))
            for prefix, test in (("", self), ("labeled_", self.labeled_only))
            if test is not None
            for name in ("statistic", "pvalue")
        }
        return pd.DataFrame(columns, [self.name])

    def summary(self) -> Summary:
        """The hypotheses and `summary_frame`, for any output format."""
        facts = self._format_hypotheses()
        return summaries.summarize_frame(self.name, facts, self.summary_frame())

    def __iter__(self) -> Iterator[float]:
        return iter((self.statistic, self.pvalue))

    def __repr__(self) -> str:
        lines = [self.name] + [
            f"  {name}: {truncate_text(sanitize_text(text), _MAX_HYPOTHESIS_WIDTH)}"
            for name, text in self._format_hypotheses()
        ]
        for prefix, test in (("", self), ("labels only: ", self.labeled_only)):
            if test is not None:
                numbers = format_number(test.statistic), format_pvalue(test.pvalue)
                lines.append("  {}statistic {}, p-value {}".format(prefix, *numbers))
        return "\n".join(lines)

    def _format_hypotheses(self) -> list[tuple[str, str]]:
        fitted = ", ".join(f"{name} = {format_number(x)}" for name, x in self.parameters.items())
        return [
            ("H0", self.null),
            ("H1", self.alternative),
            *[("parameters", fitted)] * bool(fitted),
        ]
