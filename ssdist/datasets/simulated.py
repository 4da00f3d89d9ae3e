"""The simulation designs of Wen, Jia, Ren, Wang and Zou, with their true distributions."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy.special import ndtr, ndtri

from ssdist._types import Floats
from ssdist.datasets.truth import nonlinear_cdf, untreated_cdf

_ALWAYS_TAKER_FRACTION = _NEVER_TAKER_FRACTION = 0.2


@dataclass(frozen=True)
class Oracle:
    """A learner that returns the true conditional normal distribution of the response."""

    location_scale: Callable[[Floats], tuple[Floats, Floats]]
    name = "oracle"

    def fit(self, X: Floats, y: Floats) -> Self:
        """Return the learner, which has no parameters to fit."""
        return self

    def cdf(self, X: Floats, grid: Floats) -> Floats:
        """Return P(Y <= grid[j] | X[i]) as an array of rows by grid points."""
        location, scale = self.location_scale(np.asarray(X, dtype=float))
        return ndtr((np.asarray(grid) - location[:, None]) / scale[:, None])


@dataclass(frozen=True, eq=False)
class Study:
    """One simulated data set and its true distribution.

    Attributes
    ----------
    data : pandas.DataFrame
        Columns ``y``, ``x1``, ..., ``xp``. The labeled rows come first; ``y`` is NaN on the rest.
    cdf : callable
        The true marginal CDF of ``y``.
    grid : numpy.ndarray
        The 99 points at which the design is scored.
    oracle : learner
        The true conditional CDF, for the formula ``y ~ .``.

    Examples
    --------
    >>> from ssdist.datasets import linear
    >>> study = linear(100, 400, p=2)
    >>> study.cdf(study.grid[:3]).round(2)
    array([0.01, 0.02, 0.03])
    """

    data: pd.DataFrame = field(repr=False)
    cdf: Callable[[ArrayLike], Floats] = field(repr=False)
    grid: Floats = field(repr=False)
    oracle: Oracle = field(repr=False)

    def __repr__(self) -> str:
        rows, columns = self.data.shape
        return f"<Study: {rows} rows, {self.data['y'].count()} labeled, {columns - 1} covariates>"


@dataclass(frozen=True, eq=False)
class Experiment:
    """One simulated experiment with noncompliance and its true distribution.

    Attributes
    ----------
    data : pandas.DataFrame
        The response ``y``, the assigned arm ``z``, the treatment taken ``d``, and ``x1`` to ``x5``.
    effect : float
        What taking the treatment adds to ``y``.

    Examples
    --------
    >>> from ssdist.datasets import experiment
    >>> trial = experiment(200, effect=0.4)
    >>> bool(trial.cdf(5.0, z=1) < trial.cdf(5.0, z=0))
    True
    """

    data: pd.DataFrame = field(repr=False)
    effect: float

    def cdf(self, y: ArrayLike, *, z: int) -> Floats:
        """The true CDF of the response in arm ``z``, 0 or 1."""
        treated_fraction = {0: _ALWAYS_TAKER_FRACTION, 1: 1 - _NEVER_TAKER_FRACTION}[z]
        return treated_fraction * self.complier_cdf(y, d=1) + (
            1 - treated_fraction
        ) * self.complier_cdf(y, d=0)

    def complier_cdf(self, y: ArrayLike, *, d: int) -> Floats:
        """The true CDF of the compliers' response under treatment ``d``, 0 or 1."""
        return untreated_cdf(np.asarray(y, dtype=float) - self.effect * d)


def linear(
    n_labeled: int = 1000,
    n_unlabeled: int = 10_000,
    *,
    p: int = 100,
    noise: float = 0.5,
    rng: int | np.random.Generator = 0,
) -> Study:
    """Draw ``y = (x1 + ... + xs) / √s + noise * ε``, with ``s = ⌈p / 10⌉``.

    Parameters
    ----------
    n_labeled, n_unlabeled : int
        Numbers of rows with and without ``y``.
    p : int
        Number of covariates. They and ε are independent standard normals.
    noise : float
        Standard deviation of ``y`` given the covariates.
    rng : int or numpy.random.Generator
        Source of the draws.

    Returns
    -------
    Study
        Its grid holds the true percentiles.

    Examples
    --------
    >>> from ssdist.datasets import linear
    >>> linear(100, 400, p=3)
    <Study: 500 rows, 100 labeled, 3 covariates>
    """
    if p < 1:
        raise ValueError(f"p must be at least 1, not {p}")
    if not noise > 0:
        raise ValueError(f"noise must be positive, not {noise}")
    oracle = Oracle(partial(_compute_linear_moments, active_count=-(-p // 10), noise=noise))
    scale = float(np.hypot(1, noise))
    return Study(
        data=_draw_data(oracle, n_labeled, n_unlabeled, p, rng),
        cdf=partial(_normal_cdf, scale=scale),
        grid=scale * ndtri(np.arange(1, 100) / 100),
        oracle=oracle,
    )


def nonlinear(
    n_labeled: int = 1000, n_unlabeled: int = 10_000, *, rng: int | np.random.Generator = 0
) -> Study:
    """Draw ``y = 3 cos(x1 + x2 + x3) + ε exp((x4 + ... + x7) / 2) / 3``, with 50 covariates.

    Parameters
    ----------
    n_labeled, n_unlabeled : int
        Numbers of rows with and without ``y``.
    rng : int or numpy.random.Generator
        Source of the draws. The covariates and ε are independent standard normals.

    Returns
    -------
    Study
        Its grid is evenly spaced inside (−3.5, 4).

    Examples
    --------
    >>> from ssdist.datasets import nonlinear
    >>> nonlinear(100, 400)
    <Study: 500 rows, 100 labeled, 50 covariates>
    """
    oracle = Oracle(_compute_nonlinear_moments)
    return Study(
        data=_draw_data(oracle, n_labeled, n_unlabeled, 50, rng),
        cdf=nonlinear_cdf,
        grid=np.linspace(-3.5, 4, 101)[1:-1],
        oracle=oracle,
    )


def experiment(
    n: int = 1000, *, effect: float = 0.0, rng: int | np.random.Generator = 0
) -> Experiment:
    """Draw a randomized experiment: 60% compliers, 20% always-takers and 20% never-takers.

    The response is ``x1 + sin(x1) + x2 + sin(x2) + x1² + ... + x5² + ε + effect * d``, where the
    covariates and ε are independent standard normals. The arm ``z`` is Bernoulli(0.5).

    Parameters
    ----------
    n : int
        Number of rows, all labeled.
    effect : float
        What taking the treatment adds to the response.
    rng : int or numpy.random.Generator
        Source of the draws.

    Returns
    -------
    Experiment

    Examples
    --------
    >>> from ssdist.datasets import experiment
    >>> list(experiment(200).data)
    ['y', 'z', 'd', 'x1', 'x2', 'x3', 'x4', 'x5']
    """
    generator = np.random.default_rng(rng)
    X = generator.standard_normal((n, 5))
    z = generator.integers(2, size=n)
    compliance_type = generator.random(n)
    d = (
        compliance_type < np.where(z == 1, 1 - _NEVER_TAKER_FRACTION, _ALWAYS_TAKER_FRACTION)
    ).astype(int)
    y = (X[:, :2] + np.sin(X[:, :2])).sum(axis=1) + (X**2).sum(axis=1)
    y += generator.standard_normal(n) + effect * d
    covariates = dict(zip(_make_covariate_names(5), X.T, strict=True))
    return Experiment(pd.DataFrame({"y": y, "z": z, "d": d, **covariates}), effect)


def _draw_data(
    oracle: Oracle, n_labeled: int, n_unlabeled: int, p: int, rng: int | np.random.Generator
) -> pd.DataFrame:
    if min(n_labeled, n_unlabeled) < 0:
        raise ValueError("n_labeled and n_unlabeled must not be negative")
    # The first column holds ε until y replaces it, so the frame needs no copy.
    values = np.random.default_rng(rng).standard_normal((n_labeled + n_unlabeled, p + 1))
    location, scale = oracle.location_scale(values[:n_labeled, 1:])
    values[:n_labeled, 0] = location + scale * values[:n_labeled, 0]
    values[n_labeled:, 0] = np.nan
    return pd.DataFrame(values, columns=["y", *_make_covariate_names(p)], copy=False)


def _make_covariate_names(p: int) -> list[str]:
    return [f"x{j}" for j in range(1, p + 1)]


def _compute_linear_moments(X: Floats, active_count: int, noise: float) -> tuple[Floats, Floats]:
    return X[:, :active_count].sum(axis=1) / np.sqrt(active_count), np.full(len(X), noise)


def _compute_nonlinear_moments(X: Floats) -> tuple[Floats, Floats]:
    return 3 * np.cos(X[:, :3].sum(axis=1)), np.exp(X[:, 3:7].sum(axis=1) / 2) / 3


def _normal_cdf(y: ArrayLike, scale: float) -> Floats:
    return ndtr(np.asarray(y, dtype=float) / scale)
