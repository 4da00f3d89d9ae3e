"""Groups against a reference, optionally per complier."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from ssdist.estimands.distribution import Distribution
from ssdist.inference.bands import CdfContrast
from ssdist.inference.functionals import estimate_mean
from ssdist.inference.linearized import LinearizedEstimates


@dataclass(frozen=True)
class Contrasts:
    """Each distribution after the first, minus the first.

    Attributes
    ----------
    first_stage : LinearizedEstimates or None
        With an instrument, its effect on take-up, by which every difference is divided.
    """

    distributions: tuple[Distribution, ...]
    first_stage: LinearizedEstimates | None = None

    @classmethod
    def from_distributions(
        cls, distributions: Sequence[Distribution], take_up: Sequence[Distribution] = ()
    ) -> Contrasts:
        """With ``take_up``, each arm's distribution of the treatment, they are per complier."""
        if not take_up:
            return cls(tuple(distributions))
        stage = cls(tuple(take_up)).estimate_difference(
            lambda d: estimate_mean(d, "first stage"), [""], 0
        )
        if not stage.values[0]:
            raise ValueError("the instrument does not change take-up, so there are no compliers")
        return cls(tuple(distributions), stage)

    def list_curves(self, *, scaled: bool = True) -> list[CdfContrast]:
        reference, *others = self.distributions
        stage = self.first_stage
        if stage is None or not scaled:
            return [CdfContrast((reference, other)) for other in others]
        return [
            CdfContrast((reference, other), stage.values[0], stage.influence) for other in others
        ]

    def estimate_difference(
        self,
        compute: Callable[[Distribution], LinearizedEstimates],
        labels: Sequence[str],
        seed: int,
    ) -> LinearizedEstimates:
        """The difference in a functional, with one label for each contrast."""
        reference, *others = map(compute, self.distributions)
        names = [
            f"{name}: {label}" if len(others) > 1 else name
            for label, other in zip(labels, others, strict=True)
            for name in other.names
        ]
        size = len(reference.names)
        positions = np.arange(len(names))
        indices = np.array([size + positions, positions % size])
        if self.first_stage is None:
            joint = LinearizedEstimates.join([reference, *others])
            return joint.combine(np.subtract, indices, names, seed)
        # The profile of this ratio inverts the test by assignment (Anderson and Rubin 1949).
        joint = LinearizedEstimates.join([reference, *others, self.first_stage])
        indices = np.vstack([indices, np.full(len(names), size + len(names))])
        span = np.ptp(reference.bounds, axis=0)[positions % size]
        return joint.combine(
            lambda treated, control, stage: (treated - control) / stage,
            indices,
            names,
            seed,
            bounds=(-span, span),
        )
