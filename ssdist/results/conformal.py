"""The results of `ssdist.conformal`."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from ssdist._checks import check_alpha, check_choice
from ssdist.data.blocks import read_numbers
from ssdist.data.tables import as_frame
from ssdist.inference.conformal import conformal_pvalues, conformal_threshold
from ssdist.report import summaries
from ssdist.results.distribution import DistributionResults
lazy from ssdist.report.tables import Summary

_GUARANTEE = (
    "The labels-only versions are valid exactly, for any number of exchangeable labels. The "
    "semi-supervised ones are valid as the number of labels grows, and vary less between samples."
)


@dataclass(frozen=True, eq=False, repr=False)
class ConformalResults:
    """Conformal p-values and prediction intervals, each beside its exact labels-only version.

    Attributes
    ----------
    scores : DistributionResults
        The estimated distribution of the calibration scores.

    Examples
    --------
    >>> import ssdist
    >>> df = ssdist.datasets.linear(200, 2000, p=1).data
    >>> res = ssdist.conformal("y ~ x1", df)
    >>> list(res.pvalues([0.0, 3.0]).columns)
    ['pvalue', 'labeled_pvalue']
    """

    scores: DistributionResults
    _prediction: str | None

    def pvalues(self, scores: ArrayLike, *, tail: str = "upper") -> pd.DataFrame:
        """P-values for new scores being exchangeable with the calibration scores.

        Parameters
        ----------
        scores : array_like
            With ``prediction=``, the absolute errors.
        tail : {"upper", "lower"}
            Whether large or small scores are the unusual ones.
        """
        check_choice("tail", tail, ("upper", "lower"))
        values = np.atleast_1d(self.scores._metadata.encode_levels(scores))
        columns = {
            f"{prefix}pvalue": conformal_pvalues(res._semi_supervised, values, tail)
            for prefix, res in self._versions()
        }
        return pd.DataFrame(columns, scores.index if isinstance(scores, pd.Series) else None)

    def threshold(self, alpha: float = 0.05) -> pd.Series:
        """The score that a new one exceeds with probability at most ``alpha``."""
        thresholds = pd.Series(
            {
                f"{prefix}threshold": conformal_threshold(res._semi_supervised, check_alpha(alpha))
                for prefix, res in self._versions()
            }
        )
        # A float32 score of 0.1 exceeds the float64 0.1, and must not exceed its own threshold.
        return np.maximum(thresholds, thresholds.astype(self.scores._metadata.float_type))

    def predict(self, newdata: Any, alpha: float = 0.05) -> pd.DataFrame:
        """Prediction intervals for new rows, which need the ``prediction`` column."""
        if self._prediction is None:
            raise ValueError("intervals need prediction=; for your own score, use threshold()")
        frame = as_frame("newdata", newdata)
        center = read_numbers(frame, self._prediction, "prediction")
        columns = {"estimate": center}
        epsilon = np.finfo(self.scores._metadata.float_type).eps
        for (prefix, _), threshold in zip(self._versions(), self.threshold(alpha), strict=True):
            # Rounding must not exclude a response whose score ties with the threshold.
            half_width = threshold + epsilon * (np.abs(center) + threshold)
            columns |= {
                f"{prefix}lower": center - half_width,
                f"{prefix}upper": center + half_width,
            }
        return pd.DataFrame(columns, frame.index)

    def summary_frame(self) -> pd.DataFrame:
        """The table of `summary`: `threshold` for each of four common ``alpha``."""
        thresholds = {alpha: self.threshold(alpha) for alpha in (0.2, 0.1, 0.05, 0.01)}
        return pd.DataFrame(thresholds).T.rename_axis("alpha")

    def summary(self) -> Summary:
        """The thresholds at common levels, and what each version guarantees."""
        metadata = self.scores._metadata
        facts = [*metadata.format_header_rows(), ("Learner", self.scores._describe_learner())]
        table = self.summary_frame()
        return summaries.summarize_thresholds(
            metadata.response, facts, table, [_GUARANTEE, *metadata.notes]
        )

    def __repr__(self) -> str:
        return self.summary().as_text()

    def _repr_html_(self) -> str:
        return self.summary().as_html()

    def _versions(self) -> list[tuple[str, DistributionResults]]:
        return [("", self.scores), ("labeled_", self.scores.labeled_only)]
