"""The fully labeled answers, from NumPy, scikit-learn and statsmodels.

Each function takes rows with the column ``reference_weight``.
"""

import numpy as np
import statsmodels.api as sm
from sklearn import metrics


def compute_mean(rows, values):
    return np.average(values, weights=rows["reference_weight"])


def compute_total(rows, values):
    return np.dot(values, rows["reference_weight"])


def compute_quantile(rows, values, q):
    weights = rows["reference_weight"].to_numpy()
    return np.quantile(np.asarray(values), q, weights=weights, method="inverted_cdf")


def compute_correlation(rows, first, second):
    covariance = np.cov(rows[first], rows[second], aweights=rows["reference_weight"], ddof=0)
    return covariance[0, 1] / np.sqrt(covariance[0, 0] * covariance[1, 1])


def compute_class_metrics(rows):
    truth, predicted, score = rows[["binary", "predicted_class", "score"]].to_numpy().T
    weights = {"sample_weight": rows["reference_weight"].to_numpy()}
    precision, recall, f1, _ = metrics.precision_recall_fscore_support(
        truth, predicted, average="binary", zero_division=np.nan, **weights
    )
    has_both_classes = np.ptp(truth) > 0
    return {
        "accuracy": metrics.accuracy_score(truth, predicted, **weights),
        "precision": precision,
        "recall": recall,
        "f1": f1,
        "kappa": metrics.cohen_kappa_score(truth, predicted, **weights)
        if has_both_classes
        else np.nan,
        "auc": metrics.roc_auc_score(truth, score, **weights) if has_both_classes else np.nan,
        "brier": compute_mean(rows, (truth - score) ** 2),
    }


def compute_midranks(rows, column):
    masses = rows.groupby(column)["reference_weight"].sum()
    return rows[column].map(masses.cumsum() - masses / 2)


def compute_numeric_metrics(rows):
    truth, predicted = rows["continuous"], rows["prediction"]
    weights = {"sample_weight": rows["reference_weight"]}
    columns = ["continuous", "prediction"]
    ranks = rows.assign(**{name: compute_midranks(rows, name) for name in columns})
    errors = predicted - truth
    chance = np.cov(truth, predicted, aweights=rows["reference_weight"], ddof=0).trace()
    chance += compute_mean(rows, errors) ** 2
    return {
        "bias": compute_mean(rows, predicted - truth),
        "mae": metrics.mean_absolute_error(truth, predicted, **weights),
        "rmse": metrics.root_mean_squared_error(truth, predicted, **weights),
        "r2": metrics.r2_score(truth, predicted, **weights),
        "correlation": compute_correlation(rows, "continuous", "prediction"),
        "spearman": compute_correlation(ranks, *columns),
        "weighted_kappa": 1 - compute_mean(rows, errors**2) / chance,
    }


def compute_coefficients(rows, response, regressor, family):
    """The intercept and the slope."""
    y, X = rows[response].to_numpy(), sm.add_constant(rows[regressor].to_numpy())
    weights = rows["reference_weight"].to_numpy()
    if family == "gaussian":
        return sm.WLS(y, X, weights).fit().params
    if family == "binomial":
        return sm.GLM(y, X, sm.families.Binomial(), freq_weights=weights).fit().params
    # The check loss is positively homogeneous, so scaling a row weights it.
    return sm.QuantReg(y * weights, X * weights[:, None]).fit(0.5, p_tol=1e-4).params


def compute_local_linear_fit(rows, point, bandwidth=0.4):
    distance = rows["x"].to_numpy() - point
    weights = rows["reference_weight"].to_numpy() * np.exp(-0.5 * (distance / bandwidth) ** 2)
    return np.polyfit(distance, rows["continuous"], 1, w=np.sqrt(weights))[1]
