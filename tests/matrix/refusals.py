"""The cells that must raise an error. Every other cell must return correct results."""

import re
from dataclasses import dataclass

# The messages with which pdf() may refuse a discrete response or a small group, and plan() a fit
# without unlabeled rows.
DENSITY_REFUSAL = "a density needs at least"
PLAN_REFUSAL = r"plan\(\) requires (a fit with n_unlabeled > 0|a pilot interval .* got (?!inf|nan))"


@dataclass(frozen=True)
class Refusal:
    """The error of the cells that have all ``options``, and match ``analysis`` and ``pool``.

    Each of ``options``, ``analysis`` and ``pool`` is a regular expression for a whole key.
    """

    message: str
    options: tuple[str, ...]
    analysis: str = ".*"
    pool: str = ".*"
    error_type: type[Exception] = ValueError

    def matches_cell(self, cell):
        return bool(
            re.fullmatch(self.analysis, cell.analysis)
            and re.fullmatch(self.pool, cell.pool)
            and all(any(re.fullmatch(x, name) for name in cell.options) for x in self.options)
        )


# The first match applies.
REFUSALS = [
    Refusal(
        "unexpected keyword argument 'by'",
        ("by.*",),
        "(compare|regress|conformal|kernel).*",
        error_type=TypeError,
    ),
    Refusal("kernel_regression has no replicate variance", ("replicate.*",), "kernel_regression"),
    Refusal("label_prob='estimate' cannot be continued", ("estimate",), "select_second_round"),
    Refusal("replicate_weights= determines the variance", ("fpc", "replicate.*")),
    Refusal("describe a sample of it; pass one or the other", ("finite", "fpc|replicate.*")),
    Refusal("whole population, but weights='weight' expands them", ("finite", "weights")),
    Refusal(
        "whole population, but label_prob='probability' implies",
        ("finite", "label_prob"),
        pool="no_pool",
    ),
    Refusal('label_prob="estimate" requires unlabeled rows', ("estimate",), pool="no_pool"),
    Refusal(
        "give the weights only if all rows are in data", ("strata", "fpc"), pool="frame|stream|dask"
    ),
    Refusal("needs each stratum's sampling rate", ("strata", "cluster|by.*"), pool="census"),
]


def find_refusal(cell):
    return next((refusal for refusal in REFUSALS if refusal.matches_cell(cell)), None)
