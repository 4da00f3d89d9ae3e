"""The methods of `DistributionResults` that predict new rows and smooth the distribution."""

from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from ssdist._checks import check_alpha
from ssdist._types import Floats
from ssdist.data.tables import as_frame
from ssdist.estimands.density import MIN_CONTINUOUS_VALUE_COUNT, Density, DensitySmoother
from ssdist.estimands.distribution import Distribution
from ssdist.estimation.groups import Group
from ssdist.estimation.prediction import ConditionalModel
from ssdist.inference.density_intervals import choose_plot_points, compute_density_limits
from ssdist.report import density as density_plot
from ssdist.results.metadata import FitMetadata
lazy from ssdist.report.plots import Axes


class PredictionMethods:
    """Conditional distributions of new rows."""

    _semi_supervised: Distribution
    _conditional: ConditionalModel
    _group: Group | None
    _metadata: FitMetadata

    def predict(self, newdata: Any, q: ArrayLike = (0.1, 0.5, 0.9)) -> pd.DataFrame:
        """Summarize the distribution of the response given each new row.

        Unlike the marginal results, predictions are only as good as the working model. They stay
        within the range of the labels. The first call refits the learners to all the labels.

        Parameters
        ----------
        newdata : DataFrame or dict of columns
            The formula's covariates, untransformed. One group's results need no group column.
        q : array_like
            Quantile levels, in [0, 1].

        Returns
        -------
        DataFrame
            ``mean``, ``std``, and a column for each level, named by that number. It is indexed
            like ``newdata``. With three or more ordered levels, the moments are NaN.

        Examples
        --------
        >>> import ssdist
        >>> res = ssdist.fit("price ~ carat", ssdist.datasets.diamonds(500))
        >>> predictions = res.predict({"carat": [0.3, 1.0]}, q=[0.1, 0.9])
        >>> list(predictions.columns), predictions["mean"].round(-3).tolist()
        (['mean', 'std', 0.1, 0.9], [1000.0, 5000.0])
        """
        levels = np.atleast_1d(np.asarray(q, dtype=float))
        if levels.ndim != 1 or not ((levels >= 0) & (levels <= 1)).all():
            raise ValueError(f"q must be a number or a list of numbers in [0, 1]; got {q!r}")
        frame, cells = self._read_newdata(newdata), self._conditional.cells
        chunks = [
            [*cells.compute_moments(cdfs), *(cells.compute_quantile(cdfs, p) for p in levels)]
            for cdfs in self._conditional.iterate_cdfs(frame, self._semi_supervised.evaluate)
        ]
        mean, std, *quantiles = np.hstack(chunks)
        if len(self._metadata.levels or ()) > 2:  # moments of the codes have no meaning
            mean = std = np.full(len(frame), np.nan)
        decoded = (self._metadata.decode_levels(values) for values in quantiles)
        columns = {"mean": mean, "std": std} | dict(zip(levels.tolist(), decoded, strict=True))
        return pd.DataFrame(columns, index=frame.index)

    def predict_cdf(self, newdata: Any, y: ArrayLike) -> Floats:
        """P(Y <= y) given each new row, as an array of rows by points. See `predict`.

        Examples
        --------
        >>> import ssdist
        >>> res = ssdist.fit("price ~ carat", ssdist.datasets.diamonds(500))
        >>> res.predict_cdf({"carat": [0.3, 1.0]}, [2000, 15000]).round(1)
        array([[1., 1.],
               [0., 1.]])
        """
        points = np.atleast_1d(self._metadata.encode_levels(y))
        if points.ndim != 1:
            raise ValueError(f"y must be one value or a list of values; got shape {points.shape}")
        frame, cells = self._read_newdata(newdata), self._conditional.cells
        chunks = self._conditional.iterate_cdfs(frame, self._semi_supervised.evaluate)
        return np.vstack([cells.evaluate_cdf(cdfs, points) for cdfs in chunks])

    def _read_newdata(self, newdata: Any) -> pd.DataFrame:
        """A group's results supply the group columns that ``newdata`` lacks."""
        frame, reader = as_frame("newdata", newdata), self._conditional.group_reader
        if self._group is None or reader is None:
            return frame
        levels = self._group.level if len(reader.names) > 1 else (self._group.level,)
        pairs = zip(reader.names, levels, strict=True)
        return frame.assign(**{name: level for name, level in pairs if name not in frame})


class DensityMethods:
    """The smoothed density of the response."""

    _semi_supervised: Distribution
    _labeled_only: Distribution | None
    _metadata: FitMetadata

    def pdf(self, y: ArrayLike) -> Any:
        """The smoothed density at ``y``, as a number or an array.

        It is 0 outside ``bounds=``. Point masses are not smoothed, so it integrates to one minus
        their total. A response with few values has no density: see ``masses``.

        Examples
        --------
        >>> import ssdist
        >>> res = ssdist.fit("y ~ .", ssdist.datasets.linear(p=2).data)
        >>> res.pdf([0, 2]).round(1)
        array([0.4, 0.1])
        """
        return self._density.evaluate(self._metadata.encode_levels(y))[()]

    def plot_density(
        self,
        ax: Axes | None = None,
        *,
        alpha: float = 0.05,
        label: str | None = None,
        color: Any = None,
    ) -> Axes:
        """Draw `pdf` with pointwise intervals, over that of the labels alone; return the axes.

        Dotted lines mark point masses. The arguments are those of ``plot``.
        """
        alpha, smoother = check_alpha(alpha), self._density.smoother
        points = choose_plot_points(self._density)

        def build_frame(density: Density) -> pd.DataFrame:
            lower, upper = compute_density_limits(density, points, alpha)
            columns = {"estimate": density.evaluate(points), "lower": lower, "upper": upper}
            return pd.DataFrame(columns, pd.Index(points, name=self._metadata.response))

        baseline = self._labeled_only and build_frame(Density(self._labeled_only, smoother))
        masses = pd.Series(self._semi_supervised.weights, self._semi_supervised.values)
        return density_plot.plot_density(
            build_frame(self._density),
            baseline,
            masses[~smoother.find_continuous(self._semi_supervised)],
            alpha,
            ax,
            label=label,
            color=color,
        )

    @cached_property
    def _density(self) -> Density:
        if self._metadata.levels is not None:
            raise ValueError(
                f"{self._metadata.response} is categorical and has no density; use masses"
            )
        if self._metadata.n_labeled < MIN_CONTINUOUS_VALUE_COUNT:
            raise ValueError(
                f"a density needs at least {MIN_CONTINUOUS_VALUE_COUNT} labels, and this group has "
                f"{self._metadata.n_labeled}"
            )
        smoother = DensitySmoother.from_labels(self._labeled_only or self._semi_supervised)
        return Density(self._semi_supervised, smoother)
