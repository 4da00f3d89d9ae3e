"""Evaluating models and judges from few true labels."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, Unpack

import numpy as np

from ssdist._checks import check_choice
from ssdist.api.inputs import PreparedInputs, prepare_inputs, read_group_columns
from ssdist.api.options import Options, accept_options
from ssdist.data import model_outputs, output_checks, true_classes
from ssdist.data.expressions import get_caller_namespace
from ssdist.data.formula import split_formula
from ssdist.data.model_outputs import ModelColumns
from ssdist.data.tables import as_frame
from ssdist.data.values import format_examples
from ssdist.estimands.classes import make_classifier_estimand
from ssdist.estimands.products import make_product_estimand
from ssdist.inference.evaluation import ClassifierEvaluator, RegressorEvaluator
from ssdist.results.categorical import build_moment_table
from ssdist.results.domain_table import DomainTable
from ssdist.results.evaluation import EvaluationResults


@accept_options
def evaluate(
    formula: str,
    data: Any,
    *,
    prediction: str | Sequence[str] | None = None,
    score: str | Sequence[Any] | Mapping[Any, str] | None = None,
    positive: Any = None,
    labels: Sequence[Any] | None = None,
    kind: str = "auto",
    by: str | Sequence[str] | None = None,
    **options: Unpack[Options],
) -> EvaluationResults:
    """Estimate a model's metrics from its outputs on all rows and the truth on a few.

    For classes, the rows are ``accuracy``, ``precision``, ``recall``, ``f1`` and ``kappa``, and
    with a score ``auc`` and ``brier``. Over more than two classes they are macro averages. For
    numbers they are ``bias`` (prediction minus truth), ``mae``, ``rmse``, ``r2`` and
    ``correlation``. Numbers and ordered classes also have ``spearman`` and ``weighted_kappa``.
    With every row labeled they equal scikit-learn's.

    Parameters
    ----------
    formula : str
        The truth, and any covariates that tell where the model errs, such as
        ``"truth ~ length"`` or ``"truth ~ 1"``. The predictions and scores are added to them.
    data : DataFrame
        Rows with a missing truth are unlabeled. The model must not have been trained on them,
        or on the labeled rows.
    prediction : str or list of str, optional
        The column of predicted classes or numbers, or one for each of several models. A value
        that is not one of the truth's classes is a wrong answer.
    score : str, list or dict, optional
        For two classes, the column of the positive one's probability or of any increasing
        score. For more, a list or dict with a column for each class, a column of vectors, or one
        column with the confidence in the predicted class. Columns that are not named after the
        classes are in the order of ``labels``, or else sorted as in ``predict_proba``. For
        several models, a list with an entry for each.
    positive : optional
        The class whose precision, recall, F1 and score are meant. Of two classes the default
        is 1, True or "yes", or else the last.
    labels : list, optional
        The classes that macro averages cover, and the order of the score's columns, as in
        scikit-learn. It may omit classes, and add classes that no labeled row has.
    kind : {"auto", "categorical", "numeric"}
        By default, a truth of whole numbers with up to 20 values is read as classes, unless most
        of a model's predictions are fractional.
    by : str or list of str, optional
        Columns that define groups, as in `fit`.
    **options
        The shared `Options`.

    Returns
    -------
    EvaluationResults

    Examples
    --------
    >>> import ssdist
    >>> df = ssdist.datasets.diamonds(n_labeled=400)
    >>> df["truth"] = (df["price"] > 4000).where(df["price"].notna())
    >>> df["large"] = df["carat"] > 0.9
    >>> res = ssdist.evaluate("truth ~ color + clarity", df, prediction="large", score="carat")
    >>> res.params[["accuracy", "f1", "auc"]].round(1).to_dict()
    {'accuracy': 0.9, 'f1': 0.9, 'auc': 1.0}
    """
    check_choice("kind", kind, ("auto", "categorical", "numeric"))
    data = as_frame("data", data)
    models = model_outputs.list_models(prediction, score, data)
    labels = true_classes.read_labels(labels)
    namespace = get_caller_namespace()

    # The truth is read first, because its kind decides how the predictions are encoded.
    (factor, *others), _ = split_formula(formula, data.columns.tolist())
    if others:
        raise ValueError(f"evaluate takes one response, not {len(others) + 1}: {formula!r}")
    truth_formula = f"Q({factor.name!r}) ~ 1" if factor.is_column else f"{factor.name} ~ 1"
    truth_options = {"bounds": options.get("bounds"), "label_prob": "uniform"}
    truth = prepare_inputs(truth_formula, data, namespace, truth_options, any_response=True).dataset
    has_class_options = score is not None or positive is not None or bool(labels)
    is_categorical = has_class_options or bool(truth.levels)
    if kind == "numeric" and is_categorical:
        raise ValueError(
            "numeric metrics need a numeric response, and take no score=, positive= or labels=; "
            "pass kind='categorical' to treat the values as classes"
        )
    is_inferred = kind == "auto" and not is_categorical
    is_categorical = true_classes.holds_classes(truth, models) if is_inferred else kind != "numeric"

    inputs = prepare_inputs(
        model_outputs.append_model_terms(formula, models, data, is_categorical=is_categorical),
        data,
        namespace,
        options,
        groups=read_group_columns(by),
        any_response=True,
    )
    inputs = replace(inputs, formula=formula)
    if is_categorical:
        return _evaluate_classifiers(inputs, models, positive, labels, is_inferred=is_inferred)
    return _evaluate_regressors(inputs, [model.name for model in models])


def _evaluate_classifiers(
    inputs: PreparedInputs,
    models: list[ModelColumns],
    positive: Any,
    labels: list[Any],
    *,
    is_inferred: bool,
) -> EvaluationResults:
    dataset, classes = true_classes.read_classes(inputs.dataset, models, labels, positive)
    name = dataset.response.name
    levels = dataset.levels
    code = classes.positive
    models = model_outputs.assign_score_classes(dataset, models, labels, classes.sorted_levels)
    output_checks.check_outputs(dataset, models, classes)
    dataset, estimand, classifiers = make_classifier_estimand(
        dataset, models, code, inputs.make_domains(), classes.is_ordered
    )
    (fits,), pool, metadata = replace(inputs, dataset=dataset).run([estimand])
    if code is not None:
        notes = [f"The positive class is {name} = {levels[code]}."]
    else:
        averaged = f"labels={format_examples(labels)}" if labels else f"{len(levels)} classes"
        notes = [f"Precision, recall and F1 are macro averages over {averaged}."]
        if any(model.scores.shape[1] == 1 for model in classifiers):
            notes.append("The score is read as the probability that the prediction is correct.")
    notes += output_checks.describe_invalid_predictions(dataset, models, pool.preprocessing_counts)
    if is_inferred and len(levels) > 2:
        notes.append(f"{name} is read as classes; kind='numeric' gives bias, MAE and RMSE.")
    if any("auc" in m.indices and "brier" not in m.indices for m in classifiers):
        notes.append("A score outside [0, 1] has no Brier score or calibration curve.")
    metadata = replace(metadata, notes=(*notes, *metadata.notes))
    table = build_moment_table(fits, pool.groups, inputs.group_columns, metadata)
    evaluator = ClassifierEvaluator(classifiers, code, classes.averaged)
    return EvaluationResults._from_table(table, evaluator)


def _evaluate_regressors(inputs: PreparedInputs, names: list[str]) -> EvaluationResults:
    dataset = inputs.dataset
    dataset = dataset.add_predictions([model_outputs.make_number_reader(dataset, x) for x in names])
    y = dataset.y
    lower, upper = dataset.bounds
    estimand, products = make_product_estimand(
        dataset.labeled, y[:, None], range(len(names)), inputs.make_domains()
    )
    estimands: list[Any] = [estimand]
    for predicted in np.hstack(dataset.labeled.predictions).T:
        bounds = min(lower, predicted.min()) - upper, max(upper, predicted.max()) - lower
        estimands.append(inputs.make_cdf_estimand(predicted - y, bounds))
    (fits, *errors), pool, metadata = replace(inputs, dataset=dataset).run(estimands)

    semi_supervised, labeled_only = (
        [
            (getattr(fit, version), [getattr(error, version) for error in domain_errors])
            for fit, *domain_errors in zip(fits, *errors, strict=True)
        ]
        for version in ("semi_supervised", "labeled_only")
    )
    baseline = labeled_only if metadata.n_unlabeled else None
    table = DomainTable(semi_supervised, baseline, pool.groups, inputs.group_columns, metadata)
    evaluator = RegressorEvaluator(names, products)
    return EvaluationResults._from_table(table, evaluator)
