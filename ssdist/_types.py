"""Array aliases and the package's warning class."""

import os
import warnings
from contextvars import ContextVar
from typing import Any

import numpy as np
from numpy.typing import NDArray

# The names are for readers: NumPy's stubs misjudge the dtype of results such as bincount's.
Floats = NDArray[Any]
Ints = NDArray[Any]
Bools = NDArray[np.bool_]


class InferenceWarning(UserWarning):
    """The data may violate an assumption of a result.

    Examples
    --------
    >>> import warnings, ssdist
    >>> with warnings.catch_warnings():
    ...     warnings.simplefilter("error", ssdist.InferenceWarning)
    """


# Unlike warnings.catch_warnings, a context variable does not affect other threads.
warnings_enabled = ContextVar("warnings_enabled", default=True)


def warn(message: str) -> None:
    """Issue an `InferenceWarning` at the caller's line outside this package."""
    if warnings_enabled.get():
        package = os.path.dirname(__file__) + os.sep
        warnings.warn(message, InferenceWarning, skip_file_prefixes=(package,))
