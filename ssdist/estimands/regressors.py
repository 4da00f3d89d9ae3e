"""The columns of a regression, in an orthonormal basis."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.linalg import qr, solve_triangular

from ssdist._types import Floats

MAX_COEFFICIENTS = 500


@dataclass(frozen=True)
class RegressorBasis:
    """The regression's columns, and the matrix ``basis`` that makes them orthonormal."""

    names: Sequence[str]
    intercept: bool
    basis: Floats

    @classmethod
    def from_labeled(cls, columns: Floats, names: Sequence[str], intercept: bool) -> RegressorBasis:
        """From the labeled rows' columns, without the intercept."""
        names = ["Intercept", *names] if intercept else names
        n = len(columns)
        k = len(names)
        if not 0 < k <= min(n // 2, MAX_COEFFICIENTS):
            raise ValueError(
                f"the formula has {k} coefficients for {n} labels; it needs at least one, at "
                f"most {MAX_COEFFICIENTS}, and two labels for each"
            )
        X = cls(names, intercept, np.eye(k)).build_design(columns)
        triangle = qr(X, mode="r")[0][:k]
        tolerance = 1e-7 * np.sqrt(n) * X.std(axis=0) + 1e-14 * np.linalg.norm(X, axis=0)
        redundant = np.abs(np.diag(triangle)) <= tolerance
        if redundant.any():
            raise ValueError(
                f"{names[redundant.argmax()]!r} is constant or a combination of earlier terms in "
                "the labeled rows, so its coefficient is not determined; drop it from the formula"
            )
        return cls(names, intercept, solve_triangular(triangle, np.sqrt(n) * np.eye(k)))

    def build_design(self, columns: Floats | None) -> Floats:
        """The rows in the orthonormal basis, column-major."""
        assert columns is not None
        design = self.basis[int(self.intercept) :].T @ columns.T
        if self.intercept:
            design += self.basis[0, :, None]
        return design.T
