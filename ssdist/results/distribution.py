"""The results of `ssdist.fit`."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from ssdist._checks import check_alpha, check_choice
from ssdist._types import warnings_enabled
from ssdist.estimands.cdf import CdfFit
from ssdist.estimands.distribution import Distribution
from ssdist.estimation.groups import Group
from ssdist.estimation.prediction import ConditionalModel
from ssdist.estimation.working_model import WorkingModel
from ssdist.inference import goodness_of_fit
from ssdist.inference.bands import CdfContrast, compute_variance_ratio
from ssdist.inference.groups import estimate_in_domain, has_intervals
from ssdist.learners.protocol import Learner
from ssdist.report import plots, summaries
from ssdist.report.numbers import format_number
from ssdist.results.curves import (
    build_band_frames,
    build_simultaneous_frame,
    resolve_levels,
    trim_to_labels,
)
from ssdist.results.diagnostics import Diagnostics
from ssdist.results.estimates import Estimates, joint
from ssdist.results.functionals import Compute, Functionals
from ssdist.results.hypothesis_test import HypothesisTest
from ssdist.results.levels import adapt_cdf_to_codes
from ssdist.results.metadata import FitMetadata
from ssdist.results.plan import PlanningMethods
from ssdist.results.prediction import DensityMethods, PredictionMethods
from ssdist.results.proportions import is_binary
lazy from ssdist.report.plots import Axes
lazy from ssdist.report.tables import Summary

_MIN_REPORTED_MASS = 1e-9  # tilting leaves rounding error on values without mass


@dataclass(frozen=True, eq=False, repr=False)
class DistributionResults(Functionals, PredictionMethods, DensityMethods, PlanningMethods):
    """An estimated distribution. See `Functionals` for ``mean``, ``quantile`` and the rest.

    Examples
    --------
    >>> import ssdist
    >>> res = ssdist.fit("price ~ carat", ssdist.datasets.diamonds(300))
    >>> res.cdf([1000, 5000]).round(1)
    array([0.3, 0.7])
    >>> list(res.band().columns)
    ['estimate', 'lower', 'upper']
    """

    _semi_supervised: Distribution
    _labeled_only: Distribution | None
    _model: WorkingModel
    _calibration: pd.DataFrame
    _metadata: FitMetadata
    _conditional: ConditionalModel
    _line_names: tuple[str, ...]
    _population: DistributionResults | None = None  # all groups, if this is one of them
    _group: Group | None = None

    @classmethod
    def from_fit(
        cls, fit: CdfFit, metadata: FitMetadata, group: Group | None = None
    ) -> DistributionResults:
        """Wrap one domain's output of the pipeline. This is not part of the public interface."""
        # A fully labeled group keeps a labels-only version, which combines with the others'.
        has_unlabeled_rows = fit.unlabeled_count or metadata.n_unlabeled
        if group is not None:
            metadata = metadata.select_group(group.name, group.labeled_count, fit.unlabeled_count)
        labeled_only = fit.labeled_only if has_unlabeled_rows else None
        return cls(
            fit.semi_supervised,
            labeled_only,
            fit.model,
            fit.calibration,
            metadata,
            fit.conditional,
            fit.line_names,
            _group=group,
        )

    @property
    def n_labeled(self) -> int:
        """The number of labeled rows."""
        return self._metadata.n_labeled

    @property
    def n_unlabeled(self) -> int:
        """The number of unlabeled rows."""
        return self._metadata.n_unlabeled

    @cached_property
    def effective_n(self) -> float:
        """How many labels alone would estimate the CDF as precisely."""
        if not has_intervals(self._semi_supervised):
            return float(self.n_labeled)
        ratio = max(self._compute_variance_ratio()[2], 1e-12)
        if self._metadata.design.is_finite:  # the ECDF's variance is proportional to 1/n - 1/N
            ratio += (1 - ratio) * self.n_labeled / (self.n_labeled + self.n_unlabeled)
        return self.n_labeled / ratio

    @cached_property
    def labeled_only(self) -> DistributionResults:
        """The same results without the unlabeled rows: the empirical distribution."""
        if self._labeled_only is None:
            return self
        model = replace(self._model, models={}, stack={})
        metadata = self._metadata.labeled_only()
        return replace(
            self,
            _semi_supervised=self._labeled_only,
            _labeled_only=None,
            _model=model,
            _line_names=(),
            _calibration=self._calibration[:0],
            _metadata=metadata,
            _population=self._population and self._population.labeled_only,
        )

    @property
    def models(self) -> dict[str, list[Learner]]:
        """The fitted learners by name, one for each fold."""
        return {name: list(folds) for name, folds in self._model.models.items()}

    @property
    def learner_weights(self) -> pd.Series:
        """Each learner's weight in the working model. All 0 means the labels alone."""
        return pd.Series(self._model.stack, dtype=float, name="weight")

    @property
    def masses(self) -> pd.Series:
        """The estimated probability of each value."""
        values = pd.Index(
            self._metadata.decode_levels(self._semi_supervised.values), name=self._metadata.response
        )
        return pd.Series(self._semi_supervised.weights, values, name="mass")

    def cdf(self, y: ArrayLike, *, rearrange: bool = True) -> Any:
        """P(Y <= y), as a number or an array.

        Parameters
        ----------
        y : array_like
        rearrange : bool
            If false, the raw estimator, which may decrease or leave [0, 1].
        """
        return self._semi_supervised.evaluate(self._metadata.encode_levels(y), rearrange=rearrange)[
            ()
        ]

    def sf(self, y: ArrayLike) -> Any:
        """P(Y > y), as a number or an array."""
        return 1 - self.cdf(y)

    def band(
        self, y: ArrayLike | None = None, *, alpha: float = 0.05, kind: str = "constant"
    ) -> pd.DataFrame:
        """A confidence band for the CDF.

        Parameters
        ----------
        y : array_like, optional
            The points at which the band holds together. By default it holds on the whole
            line, and has a row for each step, the first at minus infinity.
        alpha : float
            The error rate.
        kind : {"constant", "studentized", "pointwise"}
            One width throughout; a width that follows the standard error, which is narrower
            in the tails; or intervals that hold one at a time.

        Returns
        -------
        DataFrame
            ``estimate``, ``lower`` and ``upper``, indexed by y.
        """
        return build_band_frames(
            [CdfContrast((self._semi_supervised,))], self._metadata, y, alpha, kind
        )[0]

    def quantile_band(self, q: ArrayLike | None = None, *, alpha: float = 0.05) -> pd.DataFrame:
        """A band for the quantile function, simultaneous over ``q`` (0.05 to 0.95)."""
        levels = resolve_levels("q", q)
        return build_simultaneous_frame(self.quantile(levels), pd.Index(levels, name="q"), alpha)

    def lorenz_band(self, p: ArrayLike | None = None, *, alpha: float = 0.05) -> pd.DataFrame:
        """A band for the Lorenz curve, simultaneous over ``p`` (0.05 to 0.95)."""
        levels = resolve_levels("p", p)
        return build_simultaneous_frame(self.lorenz(levels), pd.Index(levels, name="p"), alpha)

    def kstest(
        self, cdf: Any, *, alternative: str = "two-sided", fixed: Mapping[str, float] | None = None
    ) -> HypothesisTest:
        """The Kolmogorov-Smirnov test of goodness of fit.

        Parameters
        ----------
        cdf : callable, scipy distribution, scipy family, or a family's name
            The null, continuous or discrete. A family such as ``scipy.stats.lognorm`` is
            fitted, and the p-value allows for that.
        alternative : {"two-sided", "greater", "less"}
            How the true CDF lies relative to the null's somewhere, as in scipy.
        fixed : mapping, optional
            A family's parameters that are not to be fitted. By default, ``loc=0`` for a
            family that starts at 0.
        """
        check_choice("alternative", alternative, goodness_of_fit.SIDES)
        side = goodness_of_fit.SIDES[alternative]
        return self._test_fit(
            "Kolmogorov-Smirnov test",
            lambda d, null: goodness_of_fit.kolmogorov_smirnov(d, null, side, self._metadata.seed),
            cdf,
            fixed,
            ["differs from", "is above", "is below"][side],
        )

    def cramervonmises(
        self, cdf: Any, *, fixed: Mapping[str, float] | None = None
    ) -> HypothesisTest:
        """The Cramér-von Mises test of goodness of fit. The arguments are `kstest`'s."""
        return self._test_fit(
            "Cramér-von Mises test",
            lambda d, null: goodness_of_fit.cramer_von_mises(d, null, self._metadata.seed),
            cdf,
            fixed,
            "differs from",
        )

    def diagnostics(self) -> Diagnostics:
        """The covariates' balance and the learner's out-of-fold calibration."""
        return Diagnostics(self._metadata, self._calibration)

    def summary_frame(
        self, alpha: float = 0.05, *, q: ArrayLike = (0.1, 0.25, 0.5, 0.75, 0.9)
    ) -> pd.DataFrame:
        """The table of `summary`, with the columns of `Estimates.summary_frame`."""
        if is_binary(self._semi_supervised):
            name = f"P({self._metadata.response} = {(self._metadata.levels or [1])[-1]})"
            return self.mean().rename(name).summary_frame(alpha)
        means = [self.mean()] if self._metadata.levels is None else []
        return joint(*means, self.quantile(q)).summary_frame(alpha)

    def summary(
        self, alpha: float = 0.05, *, q: ArrayLike = (0.1, 0.25, 0.5, 0.75, 0.9)
    ) -> Summary:
        """The mean, the quantiles ``q`` and the band, beside what the labels alone give."""
        metadata = self._metadata
        widths = [
            self._compute_band_width(check_alpha(alpha)),
            self.labeled_only._compute_band_width(alpha),
        ]
        facts = metadata.format_header_rows()
        facts.insert(2, ("Learner", self._describe_learner()))
        efficiency_rows = summaries.format_efficiency_gain(
            widths, alpha, self.n_labeled, self.n_unlabeled, self.effective_n
        )
        if is_binary(self._semi_supervised):  # the band says no more than the rate's interval
            efficiency_rows = efficiency_rows[1:]
        frame = self.summary_frame(alpha, q=q)
        title = f"Distribution of {metadata.response}"
        return summaries.summarize_estimates(
            title,
            facts,
            frame,
            alpha,
            [*self._describe_extrapolation(), *metadata.notes],
            efficiency_rows,
        )

    def plot(
        self,
        ax: Axes | None = None,
        *,
        alpha: float = 0.05,
        kind: str = "constant",
        label: str | None = None,
        color: Any = None,
    ) -> Axes:
        """Draw the CDF with its band, over the ECDF's band, and return the axes.

        Parameters
        ----------
        ax : Axes, optional
        alpha, kind
            As in `band`.
        label : str, optional
            The legend entry. The labels-only band is then omitted, so that fits can share ``ax``.
        color : color, optional
            By default, the next one that ssdist has not used on ``ax``.
        """
        coded = replace(self, _metadata=replace(self._metadata, levels=None))
        frames = coded._build_both_frames(
            lambda res: trim_to_labels(res.band(alpha=alpha, kind=kind), self._list_curves())
        )
        options = {"x_levels": self._metadata.levels, "label": label, "color": color}
        return plots.plot_band(*frames, alpha, "cumulative probability", ax, steps=True, **options)

    def plot_quantiles(
        self,
        ax: Axes | None = None,
        *,
        alpha: float = 0.05,
        label: str | None = None,
        color: Any = None,
    ) -> Axes:
        """Draw the quantile function with its band, and return the axes."""
        coded = replace(self, _metadata=replace(self._metadata, levels=None))
        frames = coded._build_both_frames(lambda res: res.quantile_band(alpha=alpha))
        options = {"y_levels": self._metadata.levels, "label": label, "color": color}
        return plots.plot_band(*frames, alpha, self._metadata.response, ax, **options)

    def plot_lorenz(
        self,
        ax: Axes | None = None,
        *,
        alpha: float = 0.05,
        label: str | None = None,
        color: Any = None,
    ) -> Axes:
        """Draw the Lorenz curve with its band, and return the axes."""
        frames = self._build_both_frames(lambda res: res.lorenz_band(alpha=alpha))
        return plots.plot_lorenz(
            *frames, alpha, self._metadata.response, ax, label=label, color=color
        )

    def plot_variance_ratio(
        self, ax: Axes | None = None, *, label: str | None = None, color: Any = None
    ) -> Axes:
        """Draw the CDF's variance over the ECDF's at each y, and return the axes."""
        return plots.plot_variance_ratio(
            *self._compute_variance_ratio(), self._metadata.response, ax, label=label, color=color
        )

    def __repr__(self) -> str:
        return (
            f"<DistributionResults {self._metadata.formula[:60]!r}: {self.n_labeled:,} labeled, "
            f"{self.n_unlabeled:,} unlabeled, as precise as {self.effective_n:,.0f} labels>"
        )

    def _get_population(self) -> Functionals:
        return self._population or self

    def _estimate(
        self, compute: Compute, *, linear: bool = False, coded: bool = False
    ) -> Estimates:
        semi_supervised = estimate_in_domain(compute, self._semi_supervised)
        with warnings_enabled.set(False):  # the line above has issued them
            labeled_only = (
                estimate_in_domain(compute, self._labeled_only) if self._labeled_only else None
            )
        return Estimates(semi_supervised, labeled_only, self._metadata, _coded=coded)

    def _build_both_frames(
        self, frame: Callable[[DistributionResults], pd.DataFrame]
    ) -> tuple[pd.DataFrame, pd.DataFrame | None]:
        return frame(self), None if self._labeled_only is None else frame(self.labeled_only)

    def _describe_learner(self) -> str:
        description = summaries.describe_stack(self._model.stack, self._metadata.folds)
        if self._line_names and not self._model.is_used:
            return f"none; the mean is adjusted linearly for {', '.join(self._line_names)}"
        return description

    def _describe_extrapolation(self) -> list[str]:
        """A note for each end of the labels beyond which there is mass."""
        distribution, notes = self._semi_supervised, []
        values, masses = distribution.values, distribution.weights
        covariates = dict.fromkeys(name.partition("[T.")[0] for name in self._line_names)
        for sign, label in zip((-1, 1), distribution.label_range, strict=True):
            is_beyond = (sign * values > sign * label) & (masses > _MIN_REPORTED_MASS)
            if self._line_names and is_beyond.any():
                side = "above the largest" if sign > 0 else "below the smallest"
                notes.append(
                    f"{format_number(100 * masses[is_beyond].sum(), 2)}% of the mass lies {side} "
                    f"label, {format_number(label)}, as far as "
                    f"{format_number(sign * (sign * values[is_beyond]).max())}. It is extrapolated "
                    f"from {', '.join(covariates)}."
                )
        return notes

    def _compute_variance_ratio(self) -> tuple[np.ndarray, np.ndarray, float]:
        return compute_variance_ratio(
            CdfContrast((self._semi_supervised,)),
            CdfContrast((self._labeled_only or self._semi_supervised,)),
        )

    def _list_curves(self) -> list[CdfContrast]:
        return [CdfContrast((self._semi_supervised,))]

    def _test_fit(
        self,
        name: str,
        run: Callable[[Distribution, goodness_of_fit.Null], tuple[float, float]],
        cdf: Any,
        fixed: Mapping[str, float] | None,
        departs: str,
    ) -> HypothesisTest:
        if not has_intervals(self._semi_supervised):
            raise ValueError(f"this group has {self.n_labeled} labels, too few for a test")
        null = goodness_of_fit.resolve_null(
            self._semi_supervised, adapt_cdf_to_codes(cdf, self._metadata.levels), fixed
        )
        labeled_only = None
        if self._labeled_only is not None:
            labeled_only = self.labeled_only._test_fit(name, run, cdf, fixed, departs)
        return HypothesisTest(
            name,
            *run(self._semi_supervised, null),
            f"{self._metadata.response} follows {null.description}",
            f"its CDF {departs} the null's somewhere",
            labeled_only,
            null.parameters,
        )
