"""Checks of a fit's assumptions and of its working model."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from ssdist.data.values import level_key
from ssdist.design.balance import BALANCE_COLUMNS, BALANCE_TEST_ALPHA
from ssdist.report import plots, summaries
from ssdist.results.metadata import FitMetadata
lazy from ssdist.report.plots import Axes
lazy from ssdist.report.tables import Summary


@dataclass(frozen=True, eq=False, repr=False)
class Diagnostics:
    """Imbalance can bias the results. Poor calibration only costs precision.

    Examples
    --------
    >>> import ssdist
    >>> checks = ssdist.fit("price ~ carat", ssdist.datasets.diamonds(300)).diagnostics()
    >>> checks.balance["covariate"].tolist()
    ['carat']
    >>> list(checks.calibration.columns)
    ['predicted', 'observed', 'share']
    """

    _metadata: FitMetadata
    _calibration: pd.DataFrame

    @property
    def balance(self) -> pd.DataFrame:
        """Weighted means among labeled and unlabeled rows, with Bonferroni p-values.

        ``std_diff`` is their difference in standard deviations. The p-value tests location
        and spread in ranks.
        """
        balance = self._metadata.balance
        return pd.DataFrame(columns=BALANCE_COLUMNS) if balance is None else balance.table.copy()

    @property
    def calibration(self) -> pd.DataFrame:
        """How often a label fell at or below a knot, by its out-of-fold predicted probability.

        For a response with two values, how often it was the second: the event, such as 1.
        """
        return self._calibration.copy()

    def summary_frame(self) -> pd.DataFrame:
        """The `balance` table."""
        return self.balance

    def summary(self) -> Summary:
        """Both tables."""
        header_rows = self._metadata.format_header_rows()
        header_rows.append(("Calibration", f"of {self._describe_event()}"))
        return summaries.summarize_diagnostics(header_rows, self.balance, self._calibration)

    def plot_balance(self, ax: Axes | None = None) -> Axes:
        """Draw the largest standardized differences, and return the axes."""
        return plots.plot_balance(self.balance, BALANCE_TEST_ALPHA, ax)

    def plot_calibration(
        self, ax: Axes | None = None, *, label: str | None = None, color: Any = None
    ) -> Axes:
        """Draw observed against predicted probabilities, and return the axes."""
        return plots.plot_calibration(self._calibration, ax, label=label, color=color)

    def _describe_event(self) -> str:
        response, event = self._metadata.response, self._calibration.attrs.get("event")
        if event is None:
            return f"P({response} <= value), pooled over values"
        return f"P({response} = {level_key(self._metadata.decode_levels(np.array([event]))[0])})"

    def __repr__(self) -> str:
        return self.summary().as_text()

    def _repr_html_(self) -> str:
        return self.summary().as_html()
