"""Validation of the options that describe a survey."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from ssdist._checks import check_choice
from ssdist._types import Floats
from ssdist.data.survey_columns import DesignColumns
from ssdist.design.replicates import REPLICATE_METHODS

MIN_REPLICATE_COUNT = 4


def read_design_options(options: Mapping[str, Any]) -> tuple[DesignColumns, Any]:
    """Return the design's columns, and any ``population=`` frame, if the options are consistent."""
    population = options["population"]
    census = None
    if not isinstance(population, str | int | float | None):
        census = population
    elif population not in ("infinite", "finite"):
        raise ValueError(
            "population must be one of 'infinite', 'finite', or a frame of the whole population, "
            f"not {population!r}"
        )
    replicate_weights = _read_replicate_columns(options)
    given = {name for name, value in options.items() if value is not None}
    if census is not None and "unlabeled" in given:
        raise ValueError("a population= frame holds every unit, so unlabeled must be None")
    if census is None and population == "finite" and given & {"fpc", "replicate_weights"}:
        raise ValueError(
            "population='finite' means that the rows are the whole population, but fpc= and "
            "replicate_weights= describe a sample of it; pass one or the other"
        )
    if given >= {"fpc", "replicate_weights"}:
        raise ValueError("replicate_weights= determines the variance, so fpc must be None")
    if "strata" in given and "weights" not in given:
        if given >= {"fpc", "unlabeled"}:
            raise ValueError(
                "strata= and fpc= give the weights only if all rows are in data; with unlabeled=, "
                "pass weights="
            )
        if census is not None and not given & {"fpc", "label_prob"}:
            raise ValueError(
                "strata= with a population= frame needs each stratum's sampling rate: pass "
                "weights=, fpc= or label_prob="
            )
    names = {name: options[name] for name in ("weights", "label_prob", "cluster", "strata", "fpc")}
    return DesignColumns(**names, replicate_weights=replicate_weights), census


def read_replicate_scales(scale: Any, replicate_count: int) -> Floats | None:
    """``replicate_scale=`` as a factor for each replicate."""
    if scale is None:
        return None
    scales = np.asarray(scale)
    is_valid = scales.dtype.kind in "iuf" and scales.shape in ((), (replicate_count,))
    if not (is_valid and np.isfinite(scales).all() and scales.min() >= 0 and scales.any()):
        raise ValueError(
            f"replicate_scale must be a positive number, or one for each of the {replicate_count} "
            f"replicate_weights; got {scale!r:.80}"
        )
    return np.full(replicate_count, scales, dtype=float)


def _read_replicate_columns(options: Mapping[str, Any]) -> tuple[str, ...]:
    columns = options["replicate_weights"]
    if columns is None:
        for name in ("replicate_method", "replicate_scale"):
            if options[name] is not None:
                raise ValueError(f"{name}={options[name]!r} requires replicate_weights=")
        return ()
    is_list = isinstance(columns, Iterable) and not isinstance(columns, str)
    names = tuple(columns) if is_list and not hasattr(columns, "columns") else (columns,)
    if not is_list or not all(isinstance(name, str) for name in names):
        raise TypeError(
            "replicate_weights must be a list of column names, such as "
            f"data.filter(like='repwt').columns, not {type(columns).__name__}"
        )
    if len(set(names)) < max(len(names), MIN_REPLICATE_COUNT):
        raise ValueError(
            f"replicate_weights must list at least {MIN_REPLICATE_COUNT} columns, each once; got "
            f"{len(set(names))} distinct names among {len(names)}"
        )
    check_choice("replicate_method", options["replicate_method"], REPLICATE_METHODS)
    if options["weights"] is None or options["weights"] in names:
        raise ValueError(
            "replicate_weights= requires weights=, the column of full-sample weights, which must "
            "not be among the replicates"
        )
    return names
