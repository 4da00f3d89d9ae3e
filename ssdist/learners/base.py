"""Parameters and representation of the built-in learners, in scikit-learn's conventions."""

import inspect
from typing import Any, Self


class BaseLearner:
    """The subset of ``sklearn.base.BaseEstimator`` that needs no import of scikit-learn."""

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """Return the constructor's arguments; with ``deep``, also those of nested estimators."""
        params = {name: getattr(self, name) for name in self._get_defaults()}
        for name, value in list(params.items()):
            if deep and hasattr(value, "get_params"):
                params |= {f"{name}__{key}": item for key, item in value.get_params().items()}
        return params

    def set_params(self, **params: Any) -> Self:
        """Validate and set arguments named as in `get_params`, and return the learner."""
        valid = self.get_params()
        if unknown := [name for name in params if name not in valid]:
            raise ValueError(f"{self!r} has no parameter {unknown[0]!r}; it has {list(valid)}")
        arguments = {name: params.pop(name, valid[name]) for name in self._get_defaults()}
        type(self).__init__(self, **arguments)
        for key, value in params.items():
            name, _, nested_name = key.partition("__")
            arguments[name].set_params(**{nested_name: value})
        return self

    def __repr__(self) -> str:
        defaults = self._get_defaults()
        changed = [
            f"{name}={value!r}"
            for name, value in self.get_params(deep=False).items()
            if repr(value) != repr(defaults[name])
        ]
        return f"{type(self).__name__}({', '.join(changed)})"

    def _get_defaults(self) -> dict[str, Any]:
        parameters = inspect.signature(type(self)).parameters.values()
        return {p.name: p.default for p in parameters if p.default is not p.empty}
