"""The options of estimation."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from ssdist._types import Floats


@dataclass(frozen=True)
class Settings:
    """The validated options that concern the working model and the computation."""

    learners: Sequence[Any]
    folds: int | None
    grid: Floats | None
    tune: bool
    seed: int
    n_jobs: int
    progress: bool | None

    @property
    def uses_auto(self) -> bool:
        """Whether the only learner is ``"auto"``, which is the only one left as a name."""
        return all(isinstance(learner, str) for learner in self.learners)
