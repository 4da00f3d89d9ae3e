"""Models in the order of one metric."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from ssdist._types import Ints
from ssdist.report import summaries
from ssdist.report.numbers import format_level
from ssdist.results.estimates import Estimates
lazy from ssdist.report.plots import Axes
lazy from ssdist.report.tables import Summary


@dataclass(frozen=True, eq=False, repr=False)
class Leaderboard:
    """Each model's metric with its interval, and its rank with a rank interval, best first.

    Examples
    --------
    >>> import ssdist
    >>> df = ssdist.datasets.diamonds(n_labeled=400)
    >>> df["truth"] = (df["price"] > 4000).where(df["price"].notna())
    >>> df["long"], df["large"] = df["x"] > 5.5, df["carat"] > 0.9
    >>> board = ssdist.evaluate("truth ~ 1", df, prediction=["long", "large"]).leaderboard("f1")
    >>> board.summary_frame()["rank_upper"].to_dict()
    {'large': 1, 'long': 2}
    """

    _estimates: Estimates
    _ranks: pd.DataFrame
    _metric: str
    _alpha: float

    @classmethod
    def _from_ranks(
        cls,
        estimates: Estimates,
        ranks: pd.DataFrame,
        blocks: Sequence[Ints],
        metric: str,
        alpha: float,
    ) -> Leaderboard:
        rank = ranks["rank"].to_numpy(dtype=float, na_value=np.inf)
        order = np.concatenate([rows[np.argsort(rank[rows], kind="stable")] for rows in blocks])
        return cls(estimates._take(order, ranks.index[order]), ranks.iloc[order], metric, alpha)

    def summary_frame(self) -> pd.DataFrame:
        """``estimate``, ``lower``, ``upper``, ``rank``, ``rank_lower`` and ``rank_upper``."""
        frame = self._estimates.conf_int(self._alpha)
        frame.insert(0, "estimate", self._estimates.params.to_numpy())
        frame[["rank", "rank_lower", "rank_upper"]] = self._ranks.set_axis(frame.index)
        return frame

    def summary(self) -> Summary:
        """`summary_frame` as a table for text, HTML, Markdown, LaTeX or CSV."""
        metadata, level = self._estimates._metadata, format_level(self._alpha)
        note = f"The rank intervals hold together with {level} confidence."
        return summaries.summarize_estimates(
            f"Leaderboard by {self._metric} against {metadata.response}",
            metadata.format_header_rows(),
            self.summary_frame(),
            self._alpha,
            [note, *metadata.notes],
        )

    def plot(self, ax: Axes | None = None, *, label: str | None = None, color: Any = None) -> Axes:
        """Draw the intervals, best first, and return the axes. See `Estimates.plot`."""
        return self._estimates.plot(ax, alpha=self._alpha, label=label, color=color)

    def __repr__(self) -> str:
        return self.summary().as_text()

    def _repr_html_(self) -> str:
        return self.summary().as_html()
