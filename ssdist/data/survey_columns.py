"""The columns that describe a survey: strata, sampling fractions and replicate weights."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from ssdist._types import Bools, Floats, Ints
from ssdist.data.columns import LevelReader, NumberReader, PreprocessingCounts, hash_ids

# The column in which weights derived from fpc= are stored
DERIVED_WEIGHTS = "(from fpc)"
_STRATUM_MULTIPLIER = np.uint64(0xD1B54A32D192ED03)


@dataclass(frozen=True)
class SurveyOptions:
    """The survey options that name columns, and a ``population=`` frame or stream."""

    strata: str | None = None
    fpc: str | None = None
    replicate_weights: tuple[str, ...] = ()
    census: Any = None

    @property
    def columns(self) -> dict[str, str | None]:
        """The name of each column, by the option that it is reported under."""
        replicates = {f"replicate_weights[{i}]": c for i, c in enumerate(self.replicate_weights)}
        return {"strata": self.strata, "fpc": self.fpc, **replicates}


NO_SURVEY = SurveyOptions()


def read_strata(reader: LevelReader, column: pd.Series) -> Ints:
    """The code of each row's stratum, which must have labeled rows."""
    strata = reader.read(column, PreprocessingCounts())
    if (strata.codes < 0).any():
        raise ValueError(
            f"the strata column {reader.name!r} has missing values; each row needs a stratum"
        )
    if len(unlabeled := strata.categories[len(reader.levels) :]):
        raise ValueError(
            f"the strata {list(unlabeled[:5])} of {reader.name!r} have no labeled rows; label "
            "some, or merge those strata with similar ones"
        )
    return strata.codes.astype(np.intp)


def nest_clusters(cluster: Ints, stratum: Ints | None) -> Ints:
    """Cluster hashes that differ between strata, as surveys reuse identifiers in each."""
    return cluster if stratum is None else cluster + stratum.astype(np.uint64) * _STRATUM_MULTIPLIER


def infer_clusters(weights: Floats, replicate_weights: Floats, row_hashes: Ints) -> Ints:
    """A hash that is common to the rows that the same replicates reduce and increase.

    Folds and the balance test need the clusters that replicate weights leave unnamed. A row that no
    replicate changes much is its own cluster.
    """
    keys = np.zeros(len(weights), dtype=np.uint64)
    multipliers = pd.util.hash_array(np.arange(2 * replicate_weights.shape[1]) + 1).reshape(-1, 2)
    for column, (reduced, increased) in zip(replicate_weights.T, multipliers, strict=True):
        keys += (column < 0.75 * weights) * reduced + (column > 1.6 * weights) * increased
    return np.where(keys == 0, row_hashes, keys)


def count_weightless_units(
    data: pd.DataFrame, is_weightless: Bools, strata: LevelReader | None, cluster: str | None
) -> Ints:
    """The number of rows or clusters without any weight, in each stratum that has labels."""
    stratum, stratum_count = np.zeros(len(data), dtype=np.intp), 1
    if strata is not None:
        stratum = strata.read(data[strata.name], PreprocessingCounts()).codes.astype(np.intp)
        stratum_count = len(strata.levels)
    is_counted = is_weightless & (stratum >= 0)
    if cluster is not None:
        ids = pd.Series(nest_clusters(hash_ids(cluster, data[cluster]), stratum))
        is_counted &= (~ids.isin(ids[~is_weightless]) & ~ids.duplicated()).to_numpy()
    return np.bincount(stratum[is_counted], minlength=stratum_count)[:stratum_count]


def read_fpc(name: str, column: pd.Series, stratum: Ints) -> Floats:
    """Each stratum's value of ``fpc=``: all population sizes, or all sampling fractions."""
    values = NumberReader(name).read(column)
    if not (values > 0).all():
        raise ValueError(
            f"the fpc column {name!r} must hold a population size or a sampling fraction on every "
            f"row; {np.sum(~(values > 0))} values are missing or not positive"
        )
    by_stratum = np.zeros(stratum.max() + 1)
    by_stratum[stratum] = values
    if not np.allclose(values, by_stratum[stratum], rtol=1e-6, atol=0):
        raise ValueError(
            f"the fpc column {name!r} must be constant within each stratum; if it differs between "
            "strata, name their column in strata="
        )
    if values.min() < 1 < values.max():
        raise ValueError(
            f"the fpc column {name!r} mixes sampling fractions ({values.min():g}) with population "
            f"sizes ({values.max():g}); use one kind"
        )
    return by_stratum


def compute_sampling_fractions(name: str, fpc: Floats, sampled_counts: Floats) -> Floats:
    """Each stratum's sampling fraction, given `read_fpc`'s values and its rows or clusters."""
    if fpc.max() <= 1:
        return fpc
    if (excess := sampled_counts > fpc * (1 + 1e-9)).any():
        raise ValueError(
            f"the fpc column {name!r} gives a population of {fpc[excess][0]:g} to a stratum with "
            f"{sampled_counts[excess][0]:g} sampled units; it must count the population's rows, or "
            "with cluster= its clusters"
        )
    return np.minimum(sampled_counts / fpc, 1)


def derive_weights(data: pd.DataFrame, fpc: str, strata: str | None, cluster: str | None) -> Floats:
    """The reciprocal of each row's sampling fraction, which is R's weight when none is given."""
    stratum = np.zeros(len(data), dtype=np.intp)
    if strata is not None:
        stratum = read_strata(LevelReader.learn(strata, data[strata]), data[strata])
    unit_strata = stratum
    if cluster is not None:
        ids = nest_clusters(hash_ids(cluster, data[cluster]), stratum)
        unit_strata = stratum[np.unique(ids, return_index=True)[1]]
    values = read_fpc(fpc, data[fpc], stratum)
    return 1 / compute_sampling_fractions(fpc, values, np.bincount(unit_strata))[stratum]
