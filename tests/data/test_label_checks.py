import re

import numpy as np
import pandas as pd
import pytest

import ssdist
from ssdist.data.dataset import build_dataset
from ssdist.data.label_checks import check_missing_value_codes, check_total_rows


def read_labels(y, formula="y ~ 1", **options):
    return build_dataset(formula, {"y": y}, namespace={}, **options).y


def draw_ages(count=200):
    return np.random.default_rng(0).integers(18, 90, count).astype(float)


@pytest.mark.parametrize(
    "codes",
    [[-999], [-99], [999], [9999999], [-9, -9], [998, 999], [-8, -8, -9], [9999.9], [-32768]],
)
@pytest.mark.parametrize("formula", ["y ~ 1", "I(y > 40) ~ 1"])
def test_missing_value_codes_raise(codes, formula):
    with pytest.raises(ValueError, match=r"code for missing values.*bounds="):
        read_labels(np.append(draw_ages(), codes), formula)


def test_negative_code_raises_however_wide_the_other_labels_are():
    with pytest.raises(ValueError, match="-999"):
        read_labels(np.append(draw_ages() * 1000, -999))


@pytest.mark.parametrize("codes", [[-1] * 5, [-1, -1, -2, -9], [-3] * 5])
@pytest.mark.parametrize("y", [draw_ages(), np.random.default_rng(0).lognormal(size=200)])
def test_small_negative_codes_among_positive_labels_raise(y, codes):
    y = np.append(y, codes)
    with pytest.raises(ValueError, match=rf"is {max(codes)} on.*bounds=\({min(codes)}, None\)"):
        read_labels(y)
    assert len(read_labels(y, bounds=(min(codes), np.inf))) == len(y)


@pytest.mark.parametrize(
    ("code", "bounds", "remedy"),
    [(9999, (0, None), (0, 9999)), (-999, (None, 120), (-999, 120))],
)
def test_open_end_of_bounds_is_checked_for_codes(code, bounds, remedy):
    data = {"y": np.append(draw_ages(), code)}
    with pytest.raises(ValueError, match=re.escape(f"bounds={remedy}")):
        ssdist.fit("y ~ 1", data, bounds=bounds)
    assert ssdist.fit("y ~ 1", data, bounds=remedy).n_labeled == 201


def test_explicit_bounds_override_the_guess_of_a_proportion():
    data = {"y": np.repeat([0.0, 1.0], [85, 15])}
    assert build_dataset("y ~ 1", data, namespace={}).bounds == (0, 1)
    assert ssdist.fit("y ~ 1", data, bounds=(0, None)).quantile(0.999).conf_int().iloc[0, 1] > 1


@pytest.mark.parametrize("left", ["C(y)", "factor(y)", "C(y.astype(int))"])
@pytest.mark.parametrize("code", [99, -1])
def test_any_value_is_a_declared_class(left, code):
    res = ssdist.fit(f"{left} ~ 1", {"y": [1, 2, 3, code] * 25})
    assert res.proportions().params[code] == pytest.approx(0.25)


def test_minus_is_a_class_only_beside_plus():
    res = ssdist.fit("y ~ 1", {"y": ["+", "-", "-", "-"] * 10})
    assert res.proportions().params["+"] == pytest.approx(0.25)
    with pytest.raises(ValueError, match="may mean missing"):
        ssdist.fit("y ~ 1", {"y": ["yes", "no", "-"] * 10})


def test_bounds_that_include_a_code_accept_it():
    y = np.append(draw_ages(), -999)
    assert float(ssdist.fit("y ~ 1", {"y": y}, bounds=(-999, None)).mean()) == pytest.approx(
        y.mean()
    )
    with pytest.raises(ValueError, match=r"such as -999, lie outside bounds=\(0, 120\)"):
        ssdist.fit("y ~ 1", {"y": y}, bounds=(0, 120))


@pytest.mark.parametrize(
    ("y", "formula"),
    [
        ([*draw_ages(), 99], "y ~ 1"),
        ([9, 19, 49, 999] * 10, "y ~ 1"),
        ([*draw_ages(), 1e12], "y ~ 1"),
        ([*draw_ages(), -1], "I(y == -1) ~ 1"),
        ([-1, 1] * 50, "y ~ 1"),
        ([-1, 0, 1, 2, 3] * 50, "y ~ 1"),
        ([-2, -1, 1, 2, 3] * 50, "y ~ 1"),
        ([*draw_ages(), -999], "I(y == -999) ~ 1"),
        ([0] * 80 + [1] * 8 + [2] * 2 + [12], "y ~ 1"),
        (np.array([1, -2, 3, -1, -3, 2, -2, 1, -1, -3, 1, -4]) * 1e-12, "y ~ 1"),
    ],
)
def test_plausible_labels_are_accepted(y, formula):
    assert len(read_labels(y, formula)) == len(y)


def test_booleans_and_levels_imply_bounds():
    levels = pd.Categorical(["a", "b"] * 10, ["a", "b", "c"], ordered=True)
    for y, expected in (([True, False] * 10, (0, 1)), (levels, (0, 2))):
        assert build_dataset("y ~ 1", {"y": y}, namespace={}).bounds == expected


TOTALS = {
    "exact": lambda y: [*y, y.sum()],
    "first": lambda y: [y.sum(), *y],
    "rounded labels": lambda y: np.round([*y, y.sum()]),
    "rounded total": lambda y: [*y.round(2), round(y.sum())],
    "then an average": lambda y: np.round([*y, y.sum(), y.mean()], 2),
    "after an average": lambda y: np.round([*y, y.mean(), y.sum()], 2),
    "negative labels": lambda y: [*(y - 49), (y - 49).sum()],
    "within the range": lambda y: [*(y - y.mean() + 0.05), 0.05 * len(y)],
    "shuffled": lambda y: np.insert(y, 77, y.sum()),
}


@pytest.mark.parametrize("append_total", TOTALS.values(), ids=TOTALS)
def test_rows_of_totals_raise(append_total):
    with pytest.raises(ValueError, match="row of totals"):
        read_labels(append_total(np.random.default_rng(0).normal(50, 15, 200)))


@pytest.mark.parametrize("cell", ["Total", None])
def test_other_cells_mark_a_small_total(cell):
    frame = {"y": [0] * 80 + [1] * 8 + [2] * 2 + [12], "name": ["a"] * 90 + [cell]}
    with pytest.raises(ValueError, match="row of totals"):
        ssdist.fit("y ~ 1", frame)


def test_an_interior_outlier_near_the_sum_is_an_observation():
    counts = np.random.default_rng(0).poisson(4, 200)
    assert len(read_labels(np.insert(counts, 77, counts.sum() + 9))) == 201


HEAVY_TAILED = {
    "lognormal": lambda rng, n: rng.lognormal(0, 2, n),
    "rounded lognormal": lambda rng, n: rng.lognormal(2, 2, n).round(),
    "Pareto": lambda rng, n: rng.pareto(1, n).round(2),
    "Zipf": lambda rng, n: rng.zipf(2, n) - 1.0,
    "sparse counts": lambda rng, n: rng.negative_binomial(0.05, 0.02, n) * 1.0,
    "signed delays": lambda rng, n: (rng.lognormal(3, 1, n) - 32).round(),
    "Cauchy": lambda rng, n: rng.standard_cauchy(n).round(),
    "counts less 1": lambda rng, n: rng.poisson(rng.uniform(0.2, 12), n) - 1.0,
    "changes in counts": lambda rng, n: (
        rng.poisson(rng.uniform(1, 15), n) - 1.0 * rng.poisson(1, n)
    ),
    "rare changes": lambda rng, n: (rng.random(n) < 0.2) * rng.normal(6, 5, n).round(),
    "mostly positive changes": lambda rng, n: rng.normal(rng.uniform(10, 40), 10, n).round(),
}


@pytest.mark.parametrize("draw", HEAVY_TAILED.values(), ids=HEAVY_TAILED)
def test_heavy_tails_are_rarely_refused(draw):
    rng, refusal_count, run_count = np.random.default_rng(0), 0, 1000
    frames = {n: pd.DataFrame({"y": np.zeros(n)}) for n in (20, 50, 300, 1000)}
    for n in rng.choice(list(frames), run_count):
        y = draw(rng, n)
        try:
            check_missing_value_codes("y", y)
            check_total_rows("y", y, frames[n])
        except ValueError:
            refusal_count += 1
    assert refusal_count <= 2
