"""The fit to the labels so far, and what it implies for the next round."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from ssdist._types import Floats, Ints, warnings_enabled
from ssdist.api.inputs import PreparedInputs, prepare_inputs
from ssdist.api.responses import fit_responses
from ssdist.data.blocks import hash_range
from ssdist.data.candidates import Candidates, iterate_chunks
from ssdist.data.columns import PreprocessingCounts
from ssdist.design.groups import MIN_UNIT_COUNT
from ssdist.estimation.blas import limit_blas_threads
from ssdist.estimation.crossfit import CrossFitter
from ssdist.estimation.folds import Folds
from ssdist.planning.label_terms import LabelTerms
from ssdist.planning.residual_scale import ResidualScale
from ssdist.results.categorical import CategoricalResults
from ssdist.results.distribution import DistributionResults
from ssdist.results.estimates import Estimates, joint
from ssdist.results.plan import estimate_cdf_summary
from ssdist.results.responses import JointResults

type Target = str | Callable[[Any], Estimates]

_DERIVED_PROB = "(labeling rate)"
# Scales are normalized without their top 1%, much of which is labeled with certainty.
_NORMALIZATION_QUANTILE = 0.99


@dataclass(frozen=True)
class Pilot:
    """A fit whose folds are a fixed function of each row's position, or of its cluster.

    Attributes
    ----------
    positions : (n,)
        The position among all rows of each labeled row of the fit.
    """

    candidates: Candidates
    inputs: PreparedInputs
    results: Any
    positions: Ints

    @classmethod
    def fit(
        cls,
        formula: str,
        candidates: Candidates,
        namespace: Mapping[str, Any],
        options: Mapping[str, Any],
        groups: Sequence[str],
        reserved: Mapping[str, str | None],
        derived_prob: Floats | None,
    ) -> Pilot:
        """``derived_prob``, on all rows, stands in for a ``label_prob`` column."""
        labeled = candidates.labeled
        options = {**options, "unlabeled": candidates.iterate_unlabeled()}
        if derived_prob is not None:
            labeled = labeled.assign(**{_DERIVED_PROB: derived_prob[candidates.is_labeled]})
            options["label_prob"] = _DERIVED_PROB
        inputs = prepare_inputs(
            formula,
            labeled,
            namespace,
            options,
            groups=groups,
            reserved=reserved,
            any_response=True,
        )
        dataset = inputs.dataset
        positions = dataset.frame.index.to_numpy()
        block = replace(dataset.labeled, row_hashes=hash_range(0, len(candidates))[positions])
        block = replace(block, fold=Folds(options["folds"], positions[:0], None).assign(block))
        inputs = replace(
            inputs,
            dataset=replace(dataset, labeled=block),
            design=replace(inputs.design, isolates_residuals=True),
        )
        with warnings_enabled.set(False):
            return cls(candidates, inputs, fit_responses(inputs), positions)

    def compute_terms(self, target: Target) -> LabelTerms:
        """The labeled rows' terms in the error of ``target``."""
        with warnings_enabled.set(False):
            estimates = target(self.results) if callable(target) else self._estimate(target)
        if not isinstance(estimates, Estimates):
            raise TypeError(
                "target must return Estimates, as lambda res: res.gini() does; it returned "
                f"{type(estimates).__name__}"
            )
        if estimates._semi_supervised.influence.units.labeled_count != len(self.positions):
            raise ValueError("target must return estimates from the results that it is given")
        terms = LabelTerms.from_estimates(
            estimates._semi_supervised, estimates.labeled_only._semi_supervised
        )
        are_proportions = (estimates._semi_supervised.bounds.T == (0, 1)).all()
        return terms if are_proportions or self.is_groupwise(terms) else terms.standardize()

    def is_groupwise(self, terms: LabelTerms) -> bool:
        """Whether the target is about the groups, as opposed to the whole population."""
        group = self.inputs.dataset.labeled.group
        return bool(self.inputs.group_columns) and terms.is_centered_within(group)

    def find_unused_groups(self, terms: LabelTerms, group: Ints) -> Ints:
        """The groups, numbered as in ``group`` (rows,), on which the target does not depend."""
        codes = group[self.positions]
        if terms.residual.shape[1] > group.max():  # a table, with an estimate for each group
            return codes[:0]
        is_unused = np.bincount(codes, terms.find_contributing_rows()) == 0
        return np.flatnonzero(is_unused & (np.bincount(codes) >= MIN_UNIT_COUNT))

    def predict_scales(
        self, terms: LabelTerms, row_weights: Floats, earlier_prob: Floats, prior: Floats | None
    ) -> Floats | None:
        """Each row's relative residual standard deviation: ``prior``, unless the labels refute it.

        The arguments cover all rows. A row's term is its residual times ``row_weights`` over
        ``earlier_prob``. None stands for a constant.
        """
        dataset = self.inputs.dataset
        positions = self.positions
        weights = row_weights[positions] / earlier_prob[positions]
        model = self.results._model if isinstance(self.results, DistributionResults) else None
        conditional = terms.build_conditional_variance(model, dataset.y, weights)
        extra = np.empty((len(row_weights), 0))
        if prior is not None:  # model the scale's ratio to it
            extra = np.log(prior)[:, None]
            weights = weights * prior[positions]
        with limit_blas_threads():
            scale = ResidualScale.fit(
                CrossFitter(dataset, self._folds, self.inputs.settings),
                terms.compute_residual_norms() / weights,
                weights,
                conditional,
                extra[positions],
            )
            if scale.is_constant:
                return prior
            scales = np.empty(len(extra))
            folds = np.empty(len(extra), dtype=np.int16)
            for start, chunk in iterate_chunks(self.candidates.source):
                rows = slice(start, start + len(chunk))
                block = dataset.reader.read(chunk, start, PreprocessingCounts())
                block = replace(block, covariates=[], row_hashes=hash_range(start, len(chunk)))
                folds[rows] = self._folds.assign(block)
                scales[rows] = scale.predict(block, extra[rows], folds[rows])
        scales *= 1 if prior is None else prior
        limits = pd.Series(scales).groupby(folds).transform("quantile", _NORMALIZATION_QUANTILE)
        return scales / limits.clip(upper=scales).groupby(folds).transform("mean").to_numpy()

    @cached_property
    def _folds(self) -> Folds:
        count = self.inputs.settings.folds or 0
        return Folds.from_domains(self.inputs.dataset.labeled, (), count, 0)

    def _estimate(self, target: str) -> Estimates:
        datasets = self.inputs.dataset.split_responses()
        members = (
            self.results.values() if isinstance(self.results, JointResults) else [self.results]
        )
        estimates = []
        for results, dataset in zip(members, datasets, strict=True):
            if isinstance(results, CategoricalResults):
                estimates.append(results.proportions())
            elif target == "mean" and len(dataset.reader.response.levels or ()) <= 2:
                estimates.append(results.mean())
            else:
                estimates.append(estimate_cdf_summary(results))
        return estimates[0] if len(estimates) == 1 else joint(*estimates)
