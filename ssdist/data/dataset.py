"""The one path from a call's formula and frames to arrays."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from ssdist._types import Floats, Ints
from ssdist.data.blocks import Block, BlockReader, get_design_column, read_weights
from ssdist.data.census import attach_census, compute_response_rates
from ssdist.data.columns import LevelReader, NumberReader, PreprocessingCounts, hash_ids
from ssdist.data.contrasts import check_design_size
from ssdist.data.encoder import Encoder
from ssdist.data.formula import Factor, RightSide, missing_column, parse_right_side, split_formula
from ssdist.data.groups import UNLABELED_GROUP, GroupReader
from ssdist.data.label_columns import LabelColumns
from ssdist.data.pool import Pool
from ssdist.data.predictions import PredictionReader
from ssdist.data.response import (
    UNBOUNDED,
    CategoricalResponse,
    JointLeftSide,
    JointResponse,
    LeftSide,
    Response,
    read_response,
)
from ssdist.data.row_checks import BlankRowFilter
from ssdist.data.survey_columns import (
    DERIVED_WEIGHTS,
    NO_SURVEY,
    SurveyOptions,
    count_weightless_units,
    derive_weights,
)
from ssdist.data.tables import INDEX_COLUMNS, as_frame, is_single_table
from ssdist.data.thresholds import check_arithmetic
from ssdist.data.values import MAX_EXAMPLE_COUNT, shorten_text

MIN_LABEL_COUNT = 10
SELECTION_COLUMNS = ("selected", "label_prob")  # what select_labels returns
# More indicators slow the working model, and each has few labels (benchmarks/groups.py).
_MAX_MODELED_LEVEL_COUNT = 50
_MAX_NOTES_PER_ACTION = 4
_NOTE_TEMPLATES = {
    "missing": "{name}: {count:,} missing values were filled and flagged.",
    "unseen": "{name}: {count:,} rows have levels without labels ({levels}).",
    "respelled": "{name}: {levels} read as the labeled rows spell it.",
    "weightless": "{name}: {count:,} rows of weight 0 count only as sampled units.",
    "blank": "{count:,} wholly blank rows were ignored.",
    "partial": "{count:,} rows have only some of {name}, and count as unlabeled.",
}


@dataclass(frozen=True)
class Dataset:
    """The labeled rows as arrays, and the means to visit the unlabeled ones.

    Attributes
    ----------
    bounds : (float, float)
        The response's known range, with infinite ends where it is unknown.
    label_prob : (n,) or None
        Known probabilities of being labeled.
    frame : DataFrame
        The labeled rows as given, for columns that one entry point alone reads.
    weightless_counts : (strata,) or 0
        The number of rows or clusters of ``data`` whose weight is 0. They are in no other field.
    """

    y: Floats
    bounds: tuple[float, float]
    labeled: Block
    label_prob: Floats | None
    pool: Pool
    frame: pd.DataFrame
    preprocessing_counts: PreprocessingCounts
    weightless_counts: Ints | int = 0

    @property
    def reader(self) -> BlockReader:
        return self.pool.reader

    def replace_response(self, response: Response, y: Floats) -> Dataset:
        """The same rows with another response."""
        pool = replace(self.pool, reader=replace(self.reader, response=response))
        return replace(self, y=y, bounds=response.bounds, pool=pool)

    def split_responses(self) -> list[Dataset]:
        """One data set for each response of the formula."""
        response = self.reader.response
        if not isinstance(response, JointResponse):
            return [self]
        pairs = zip(response.members, np.ascontiguousarray(self.y.T), strict=True)
        return [self.replace_response(*pair) for pair in pairs]

    def add_predictions(self, readers: Sequence[PredictionReader]) -> Dataset:
        """Append to every block's ``predictions``. The readers' columns must be covariates."""
        reader = replace(self.reader, predictions=[*self.reader.predictions, *readers])
        predictions = self.labeled.predictions + [part.read(self.frame) for part in readers]
        labeled = replace(self.labeled, predictions=predictions)
        return replace(self, labeled=labeled, pool=replace(self.pool, reader=reader))

    def notes(self, unlabeled: PreprocessingCounts) -> list[str]:
        """Describe each preprocessing step that changed the data."""
        response, encoders = self.reader.response, (self.reader.regressors, self.reader.encoder)
        members = response.members if isinstance(response, JointResponse) else [response]
        notes = [f"{part.name} is measured in {part.unit}." for part in members if part.unit]
        notes += [
            f"Every label of {part.name} is {y[0]:g}, which gives no scale for the values that "
            "were not observed. Pass bounds=(lower, upper) for finite limits."
            for part, y in zip(members, self.y.reshape(len(self.y), -1).T, strict=True)
            if not np.ptp(y) and np.isinf(part.bounds).any()
        ]
        for encoder in filter(None, encoders):
            notes += _truncate_notes(encoder.notes)
        counts: dict[str, dict[str, dict[str, int]]] = {}
        for (action, name, level), count in (self.preprocessing_counts + unlabeled).items():
            if action != UNLABELED_GROUP:
                counts.setdefault(action, {}).setdefault(name, {})[level] = count
        for action, by_name in counts.items():
            notes += _truncate_notes(
                [
                    _NOTE_TEMPLATES[action].format(
                        name=name,
                        count=sum(by_level.values()),
                        levels=", ".join(map(shorten_text, list(by_level)[:MAX_EXAMPLE_COUNT])),
                    )
                    for name, by_level in by_name.items()
                ]
            )
        return notes


def build_dataset(
    formula: str,
    data: Any,
    *,
    namespace: Mapping[str, Any],
    unlabeled: Any = None,
    bounds: tuple[float, float] = UNBOUNDED,
    weights: str | None = None,
    label_prob: str | None = None,
    cluster: str | None = None,
    groups: Sequence[str] = (),
    models_groups: bool = True,
    survey: SurveyOptions = NO_SURVEY,
    auxiliary: str | None = None,
    label_columns: Sequence[str] = (),
    reserved: Mapping[str, str | None] | None = None,
    strict: bool = False,
    any_response: bool = False,
    seed: int = 0,
) -> Dataset:
    """Learn the encoding from the labeled rows.

    Parameters
    ----------
    namespace : mapping
        Where the formula's functions are looked up; see `get_caller_namespace`.
    groups : sequence of str
        The columns that define groups.
    models_groups : bool
        Add those columns to the working model's covariates, if it has any.
    auxiliary : str, optional
        With it, the formula's right side is the estimand and is read strictly; the working
        model gets both right sides.
    label_columns : list of str
        With ``auxiliary``, the estimand's covariates that only labeled rows have.
    reserved : mapping, optional
        Further options that name columns, which ``.`` leaves out.
    strict : bool
        Refuse missing covariates and unseen levels, in place of filling and pooling.
    any_response : bool
        Accept several responses, and more than two unordered classes.
    """
    data = as_frame("data", data)
    census = survey.census
    if census is not None and is_single_table(census):
        census = as_frame("population", census)
    data, weights = _supply_weights(data, weights, cluster, survey, census, unlabeled)
    columns = data.columns.tolist()
    options = {"weights": weights, "label_prob": label_prob, "cluster": cluster}
    design = check_design_columns({**options, **survey.columns, **(reserved or {})}, columns)
    for name in groups:
        design |= check_design_columns({"by": name}, columns)
    if SELECTION_COLUMNS[0] in columns and (label_prob or SELECTION_COLUMNS[1] in columns):
        design.update(SELECTION_COLUMNS)
    left, right_text = split_formula(formula, columns)
    parts = [LeftSide(factor, data, namespace) for factor in left]
    left_side = JointLeftSide(parts) if len(parts) > 1 else parts[0]
    excluded = {*design, *left_side.columns, *data.attrs.get(INDEX_COLUMNS, ())}
    dot = [name for name in columns if name not in excluded]
    right = parse_right_side(right_text, columns, dot)
    if isinstance(left_side, JointLeftSide):
        if not any_response:
            raise ValueError(
                f"the left side {left_side.name!r} must be one response, as only fit takes "
                f"several; write a sum as I({left_side.name})"
            )
        complete = [(Factor(name, True),) for name in left_side.find_complete_columns(data)]
        right = replace(right, terms=tuple(dict.fromkeys([*right.terms, *complete])))

    preprocessing_counts = PreprocessingCounts()
    pool_source = unlabeled if census is None else census
    label = LabelColumns.from_names(label_columns, left[0], left_side.columns, data, pool_source)
    find_labeled = (label or left_side).find_labeled
    is_labeled = find_labeled(data)
    check_design_size(int(np.count_nonzero(is_labeled)), _count_numeric_terms(right, data))
    labeled = data.take(np.flatnonzero(is_labeled))
    if weights is not None:
        labeled = labeled[read_weights(labeled, weights) > 0]
    if len(labeled) < MIN_LABEL_COUNT:
        subject = f"each of {list(label.names)}" if label else f"the response {left_side.name!r}"
        raise ValueError(
            f"data has {len(labeled)} rows with a value of {subject}; "
            f"at least {MIN_LABEL_COUNT} labeled rows are needed"
        )
    if label:
        label.check_response(labeled)
    response, y = read_response(left_side, labeled, bounds)
    if isinstance(response, CategoricalResponse) and response.bounds[1] > 1 and not any_response:
        raise ValueError(
            f"the response {response.name!r} has more than two classes and no order; make it an "
            f"ordered categorical, or pick one class with I({response.name} == ...)"
        )

    regressors = None
    if auxiliary is not None:
        check_arithmetic(response.name, response.levels, "a regression")
        regressors = Encoder(right, labeled, namespace, rows=len(data), strict=True)
        if label:
            right = label.select_known_terms(right, regressors)
            dot = [name for name in dot if name not in label.names]
        extra = parse_right_side(auxiliary.strip().removeprefix("~"), columns, dot)
        right = RightSide(
            tuple(dict.fromkeys(extra.terms + right.terms)), True, extra.ignored_powers
        )
    group_reader = GroupReader.learn(groups, labeled) if groups else None
    if group_reader and models_groups and right.terms:
        right = _add_group_terms(right, group_reader, columns)
    encoder = Encoder(right, labeled, namespace, rows=len(data), strict=strict)
    if label:
        label.check_auxiliary(encoder)
    else:
        _check_response_leakage(response, encoder, data)
    reader = BlockReader(
        response, encoder, regressors, weights, label_prob, cluster, group_reader, seed
    )
    strata = LevelReader.learn(survey.strata, labeled[survey.strata]) if survey.strata else None
    reader = replace(reader, strata=strata, replicate_weights=survey.replicate_weights)

    reader = replace(reader, label_columns=label)
    label_names = label.names if label else response.columns
    blank_filter = BlankRowFilter.from_labeled(labeled, reader.columns, label_names)
    if len(labeled) < len(data):
        data = blank_filter.apply(data, preprocessing_counts)
        is_labeled = is_labeled if len(data) == len(is_labeled) else find_labeled(data)
    if unlabeled is not None and is_single_table(unlabeled):
        unlabeled = as_frame("unlabeled", unlabeled, reader.columns)
        unlabeled = blank_filter.apply(unlabeled, preprocessing_counts)
    if cluster is not None and _are_clusters_singletons(cluster, data, unlabeled):
        reader = replace(reader, cluster=None)  # clusters of one are rows, and need no table
    block = reader.read(labeled, 0, preprocessing_counts)
    weightless_counts: Ints | int = 0
    if weights is not None and (is_weightless := read_weights(data, weights) == 0).any():
        preprocessing_counts["weightless", weights, ""] = int(is_weightless.sum())
        weightless_counts = count_weightless_units(data, is_weightless, strata, reader.cluster)
        data, is_labeled = data[~is_weightless], is_labeled[~is_weightless]
    # A cluster's rows may share all covariates, and smoothing over the labeled rows is harmless.
    checks_overlap = unlabeled is not None and cluster is None and not strict
    pool = Pool(reader, data, ~is_labeled, unlabeled, block, blank_filter, checks_overlap)
    known_label_prob = _read_label_prob(labeled, label_prob)
    if census is not None:
        if known_label_prob is None and not is_labeled.all():
            known_label_prob = compute_response_rates(reader, data, is_labeled, block)
        pool = attach_census(pool, census, known_label_prob)
    return Dataset(
        y,
        response.bounds,
        block,
        known_label_prob,
        pool,
        labeled,
        preprocessing_counts,
        weightless_counts,
    )


def _supply_weights(
    data: pd.DataFrame,
    weights: str | None,
    cluster: str | None,
    survey: SurveyOptions,
    census: Any,
    unlabeled: Any,
) -> tuple[pd.DataFrame, str | None]:
    """Add the weights that ``fpc=`` implies, or ones if only a census's cells have weights."""
    if weights is None and survey.fpc is not None and unlabeled is None:
        check_design_columns({"cluster": cluster, **survey.columns}, data.columns.tolist())
        values = derive_weights(data, survey.fpc, survey.strata, cluster)
        return data.assign(**{DERIVED_WEIGHTS: values}), DERIVED_WEIGHTS
    census_columns = list(getattr(census, "columns", ()))
    if isinstance(weights, str) and weights in census_columns and weights not in data.columns:
        return data.assign(**{weights: 1.0}), weights
    return data, weights


def _add_group_terms(right: RightSide, groups: GroupReader, columns: list[str]) -> RightSide:
    """Append a categorical term for each group column that is not already a term."""
    present = {factor.name for term in right.terms for factor in term}
    terms = [
        f"C(Q({reader.name!r}))"
        for reader in groups.readers
        if reader.name not in present and 1 < len(reader.levels) <= _MAX_MODELED_LEVEL_COUNT
    ]
    added = parse_right_side(" + ".join(["1", *terms]), columns, ()).terms
    return replace(right, terms=right.terms + added)


def _count_numeric_terms(right: RightSide, data: pd.DataFrame) -> int:
    """A lower bound on the design matrix's width that reads no values."""
    dtypes = zip(data.columns.tolist(), data.dtypes.tolist(), strict=True)
    numeric = {name for name, dtype in dtypes if dtype.kind in "iuf"}
    return sum(all(factor.name in numeric for factor in term) for term in right.terms)


def _truncate_notes(notes: list[str]) -> list[str]:
    """Keep the summary short when many columns need the same note."""
    omitted_count = len(notes) - _MAX_NOTES_PER_ACTION
    if omitted_count <= 1:
        return notes
    return [*notes[:_MAX_NOTES_PER_ACTION], f"Likewise for {omitted_count:,} more columns."]


def check_design_columns(options: Mapping[str, str | None], columns: list[str]) -> set[str]:
    """Check that each option that is not None names a column, and return those names."""
    for option, name in options.items():
        if name is not None and not isinstance(name, str):
            raise TypeError(f"{option} must be a column name, not {type(name).__name__}")
        if name is not None and name not in columns:
            raise missing_column(name, columns, f"{option}=")
    return {name for name in options.values() if name is not None}


def check_unused_label_prob(frame: pd.DataFrame) -> None:
    """Raise ValueError if the column that `select_labels` returns shows unequal probabilities."""
    column = frame.get(SELECTION_COLUMNS[1])
    if column is not None and column.nunique() > 1:
        raise ValueError(
            "data has labels and a column 'label_prob' of unequal probabilities, as from "
            "select_labels; pass label_prob='label_prob'. If the labels are a simple random "
            "sample after all, pass label_prob='uniform'."
        )


def _check_response_leakage(response: Response, encoder: Encoder, data: pd.DataFrame) -> None:
    shared = [name for name in response.columns if name in encoder.columns]
    leaks = shared if shared == response.columns else [c for c in shared if data[c].isna().any()]
    if leaks:
        raise ValueError(
            f"the response's column {leaks[0]!r} is also a covariate; "
            "remove it from the right side of the formula"
        )


def _are_clusters_singletons(cluster: str, data: pd.DataFrame, unlabeled: Any) -> bool:
    if unlabeled is not None and not isinstance(unlabeled, pd.DataFrame):
        return False
    frames = [data] if unlabeled is None else [data, unlabeled]
    columns = [get_design_column(frame, cluster, "cluster") for frame in frames]
    # The first test is a shortcut: most clustered data repeat an identifier early.
    if not all(column.iloc[:10_000].is_unique and column.is_unique for column in columns):
        return False
    return pd.Index(np.concatenate([hash_ids(cluster, column) for column in columns])).is_unique


def _read_label_prob(labeled: pd.DataFrame, name: str | None) -> Floats | None:
    if name is None:
        return None
    probability = NumberReader(name).read(labeled[name])
    invalid = ~((probability > 0) & (probability <= 1))
    if invalid.any():
        raise ValueError(
            f"label_prob column {name!r} must be a probability in (0, 1] on every labeled row; "
            f"{invalid.sum()} rows have values such as {probability[invalid][0]}"
        )
    return probability
