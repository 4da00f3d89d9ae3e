"""Rows that had no chance of a label or of a treatment, and probabilities that were not passed."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

import ssdist

FAST = {"learner": "location_scale", "folds": 3}
GAPS = {
    "site is 'd'": "site == 'd'",
    "age is between 18.* and 2[23]": "age < 23",
    "age is between (39|40).* and 4[45]": "40 < age < 45",
    "dose is between 1 and 1": "dose == 1",
    "income is missing": "income != income",
}


@pytest.fixture
def rows():
    rng = np.random.default_rng(0)
    columns = {
        "site": rng.choice(list("abcd"), 4000, p=[0.31, 0.31, 0.3, 0.08]),
        "age": rng.uniform(18, 80, 4000),
        "dose": 1.0 * (rng.random(4000) < 0.08),
        "income": np.where(rng.random(4000) < 0.08, np.nan, rng.normal(size=4000)),
    }
    return pd.DataFrame(columns).assign(y=rng.normal(size=4000), u=rng.random(4000))


@pytest.mark.parametrize(("message", "gap"), GAPS.items())
def test_adjust_names_the_rows_that_cannot_be_treated(rows, message, gap):
    rows["treated"] = (rows["u"] < 0.5) & ~rows.eval(gap)
    with pytest.raises(ValueError, match=f"treated = True where {message}"):
        ssdist.compare("y ~ . - u", rows, group="treated", adjust=True, **FAST)


@pytest.mark.parametrize(("message", "gap"), GAPS.items())
def test_estimated_label_prob_names_the_rows_that_cannot_be_labeled(rows, message, gap):
    rows["y"] = rows["y"].where((rows["u"] < 0.2) & ~rows.eval(gap))
    message = message.replace("'d'", "'.a level without labels.'")
    with pytest.raises(ValueError, match=f"no row is labeled where {message}"):
        ssdist.fit("y ~ . - u", rows, label_prob="estimate", **FAST)


def test_strong_smooth_confounding_is_not_a_gap(rows):
    x = np.random.default_rng(1).normal(size=4000)
    rows = rows.assign(x=x, treated=rows["u"] < expit(2 * x), y=rows["y"] + x)
    effect = ssdist.compare("y ~ x", rows, group="treated", adjust=True, **FAST).mean()
    assert abs(float(effect)) < 3 * effect.bse.iloc[0]


@pytest.mark.parametrize("is_appended_to_data", [True, False])
def test_label_prob_that_some_unlabeled_rows_lack_raises(rows, is_appended_to_data):
    rows = rows.assign(y=rows["y"].where(rows["u"] < 0.1), p=0.1)
    new_rows = rows[["age"]][:500] + 0.5
    data, unlabeled = (
        (pd.concat([rows, new_rows]), None) if is_appended_to_data else (rows, new_rows)
    )
    with pytest.raises(ValueError, match="label_prob column 'p' is missing or absent on 12"):
        ssdist.fit("y ~ age", data, unlabeled=unlabeled, label_prob="p", **FAST)


@pytest.mark.parametrize("entry_point", [ssdist.fit, ssdist.regress, ssdist.kernel_regression])
def test_probabilities_of_select_labels_must_be_passed(rows, entry_point):
    batch = ssdist.select_labels("value ~ age", rows, n=200, size="u")
    rows = rows.join(batch).assign(value=rows["y"].where(batch["selected"]))
    with pytest.raises(ValueError, match="pass label_prob='label_prob'"):
        entry_point("value ~ age", rows)
    assert entry_point("value ~ age", rows, label_prob="label_prob") is not None
