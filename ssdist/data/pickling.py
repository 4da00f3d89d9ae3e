"""Pickling of the functions and variables that a formula names, without the caller's rows."""

import io
import pickle
import sys
from contextlib import suppress
from contextvars import ContextVar
from dataclasses import dataclass
from importlib import import_module
from operator import attrgetter
from typing import Any

import cloudpickle
import numpy as np
import pandas as pd

# A container this long may be a column. The lower end exceeds pickle's own state dicts.
_COLUMN_LENGTH_RANGE = 30, 100

includes_data = ContextVar("includes_data", default=False)


def dump_with_data(value: Any) -> bytes:
    """Pickle ``value``, with everything that any formula in it refers to."""
    with includes_data.set(True):
        return bytes(cloudpickle.dumps(value))


@dataclass(frozen=True)
class SavedValue:
    """A function or variable of the caller, which is loaded when the formula is next evaluated.

    Attributes
    ----------
    payload : bytes or None
        Its pickle; None if it refers to a table or a column, or cannot be pickled.
    location : (module, attribute) or None
        Where to find it without a payload; None for a local variable.
    """

    name: str
    payload: bytes | None
    location: tuple[str, str] | None

    @classmethod
    def from_value(cls, value: Any, name: str, module: str, row_count: int) -> SavedValue:
        """Save ``value``, which code in ``module`` calls ``name``, for data of ``row_count``."""
        buffer = io.BytesIO()
        with suppress(pickle.PicklingError, TypeError):
            _RowlessPickler(buffer, int(np.clip(row_count, *_COLUMN_LENGTH_RANGE))).dump(value)
            return cls(name, buffer.getvalue(), None)
        definition = getattr(value, "__module__", ""), getattr(value, "__qualname__", "")
        for location in (definition, (module, name)):
            with suppress(KeyError, AttributeError):
                if attrgetter(location[1])(sys.modules[location[0]]) is value:
                    return cls(name, None, location)
        return cls(name, None, None)

    def load(self) -> Any:
        """Return the value, or raise ValueError if it cannot be found again."""
        problem = "it is a local variable that refers to data or cannot be pickled"
        try:
            if self.payload is not None:
                return pickle.loads(self.payload)
            if self.location is not None:
                return attrgetter(self.location[1])(import_module(self.location[0]))
        except (ImportError, AttributeError) as error:
            problem = str(error)
        raise ValueError(
            f"{self.name!r} was not saved in the pickle, and cannot be found: {problem}. Define "
            "it at the top level of the module that made the fit, or fit again with its values "
            "as a column of data."
        )


class _RowlessPickler(cloudpickle.Pickler):
    """Raises PicklingError at any table or series, or container of ``max_length`` or more."""

    def __init__(self, file: io.BytesIO, max_length: int) -> None:
        super().__init__(file)
        self._max_length = max_length

    def persistent_id(self, value: Any) -> None:  # pickle calls this for every object
        is_table = isinstance(value, pd.DataFrame | pd.Series) or any(
            hasattr(type(value), name)
            for name in ("__arrow_c_stream__", "__arrow_c_array__", "collect_schema")
        )
        length = value.size if isinstance(value, np.ndarray) else 0
        if isinstance(value, list | tuple | dict | set | frozenset):
            length = len(value)
        if is_table or length >= self._max_length:
            raise pickle.PicklingError
