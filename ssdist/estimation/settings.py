"""The options of estimation."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from ssdist._types import Floats


@dataclass(frozen=True)
class Settings:
    """The validated options that concern the working model and the computation.

    The last four are on for ``learner="auto"``. A learner that the user names is used as given.

    Attributes
    ----------
    extrapolates_mean : bool
        Whether a tuned mean also has a linear control variate and a tail model.
    uses_shortcuts : bool
        Whether to save time by fewer folds for many labels, by a lookup table for a single
        covariate, and by least squares alone for a conditional mean that passes a test of fit.
    anchors_class_stack : bool
        Whether conditional class probabilities are shrunk toward the best model, and not toward
        the class frequencies.
    tolerates_learner_errors : bool
        Whether a learner that fails is left out with a warning.
    """

    learners: Sequence[Any]
    folds: int | None
    grid: Floats | None
    tune: bool
    seed: int
    n_jobs: int
    progress: bool | None
    extrapolates_mean: bool
    uses_shortcuts: bool
    anchors_class_stack: bool
    tolerates_learner_errors: bool
