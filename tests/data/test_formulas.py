import pickle
from collections import Counter

import numpy as np
import pandas as pd
import patsy
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import special

import ssdist
from ssdist.data.dataset import build_dataset
from ssdist.data.survey_columns import DesignColumns


def build_design(formula, frame, **options):
    data = build_dataset(formula, frame, namespace={}, **options)
    return pd.DataFrame(data.labeled.X, columns=data.reader.encoder.names)


@pytest.mark.parametrize(
    "right",
    [
        "x + region",
        "x * region + C(count > 9):x",
        "bs(x, df=5) + center(count):region",
        "0 + C(region, Treatment('South')) + I(x > 0)",
        "(x + region + count)**2 - x:count",
        "cr(x, df=3) + standardize(count) + C(region, Sum) - 1",
    ],
)
def test_design_equals_patsys(frame, right):
    labeled = frame.dropna()
    expected = patsy.dmatrix(right, labeled, return_type="dataframe")
    actual = build_design(f"y ~ {right}", labeled, strict=True)
    expected = expected.drop(columns="Intercept", errors="ignore")
    assert list(actual) == list(expected)
    assert_allclose(actual, expected, atol=1e-12)


def test_dot_leaves_out_the_response_and_design_columns(frame):
    frame = frame.assign(w=1.0, site=frame.index // 5, id=frame.index).drop(columns="region")
    assert list(
        build_design("y ~ . - id", frame, design=DesignColumns(weights="w", cluster="site"))
    ) == ["x", "count"]
    assert list(build_design("y ~ (.)^2", frame[["y", "x", "count"]])) == ["x", "count", "x:count"]


def test_two_thousand_terms():
    wide = pd.DataFrame(np.random.default_rng(0).normal(size=(40, 2001))).add_prefix("v")
    assert build_design("v0 ~ " + " + ".join(wide.columns[1:]), wide).shape == (40, 2000)


@pytest.mark.parametrize(
    "name", ["my x", "a.b", "a-b", "class", "µg", "C", "Q", "1/0", 'a"b', "np"]
)
def test_any_column_name_works_and_is_never_run(frame, name):
    frame = frame[["y", "x", "count"]]
    renamed = frame.rename(columns={"x": name})
    expected = build_design("y ~ x + count", frame).to_numpy()
    for formula in ("y ~ .", f"y ~ Q({name!r}) + count", f"y ~ `{name}` + count"):
        assert_allclose(build_design(formula, renamed), expected)
    assert_allclose(build_design(f"y ~ np.exp(Q({name!r}))", renamed), np.exp(expected[:, :1]))


def test_non_identifier_names_need_no_quotes_unless_ambiguous(frame):
    assert list(
        build_design("y ~ a.b + class", frame.rename(columns={"x": "a.b", "count": "class"}))
    ) == [
        "a.b",
        "class",
    ]
    with pytest.raises(ValueError, match="both a column and a formula"):
        build_design("y ~ x-count", frame.assign(**{"x-count": 1.0}))


def test_the_callers_functions_and_constants_are_found(frame):
    def double(values):
        return 2 * values

    power = 2
    frame["z"] = np.exp(frame["y"])
    actual = ssdist.fit("np.log(z) ~ double(x) + I(count**power)", frame.drop(columns="y"))
    precomputed = frame.assign(a=double(frame["x"]), b=frame["count"] ** power)
    assert float(actual.mean()) == pytest.approx(float(ssdist.fit("y ~ a + b", precomputed).mean()))


@pytest.mark.parametrize("formula", ["y ~ regoin", "y ~ np.abs(regoin)", "y ~ I(x * regoin)"])
def test_a_misspelled_column_never_picks_up_a_variable(frame, formula):
    regoin = frame["x"]  # noqa: F841
    with pytest.raises(ValueError, match="Did you mean 'region'"):
        ssdist.fit(formula, frame)


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("y ~ x + y", "also a covariate"),
        ("y ~ x + I(y > 0)", "also a covariate"),
        ("log(y) ~ x", "NaN or infinite on .* labeled rows"),
        ("y ~ log(count)", "NaN or infinite"),
        ("y ~ I(x - x.mean())", "depends on other rows"),
        ("y ~ np.cumsum(x)", "depends on other rows"),
        ("y", "response ~ covariates"),
        ("y - x ~ count", "one response"),
        ("y ~ x +", "ends without a term"),
        ("y ~ foo(x)", r"foo\(\), which is not defined"),
        ("y ~ (x + count", "cannot parse"),
    ],
)
def test_bad_formulas_are_named(frame, formula, message):
    with pytest.raises(ValueError, match=message):
        ssdist.fit(formula, frame)


def test_splines_reach_past_the_labeled_range(frame):
    assert frame["x"][200:].max() > frame["x"][:200].max()
    assert ssdist.fit("y ~ bs(x, df=4)", frame).effective_n > 250


FACTORS = [
    *("x", "k", "g", "flag", "grade", "digits", "C(k)", "C(k // 2)", "C(k + 1, Sum)", "I(k & 1)"),
    *("C(digits, Poly)", "g.map({'a': 1, 'b': 5, 'c': 2})", "I(g > 'a')", "I(grade >= 'mid')"),
    *("I(flag & (x > 0))", "I(~flag)", "k.astype(str)", "bs(x, df=4)", "np.abs(x - 1)"),
    *("I(narrow <= 2.15)", "I(k % 3)", "C(g, Treatment('b'))", "g.isin(['a'])", "g.str.upper()"),
]
TERMS = st.recursive(
    st.sampled_from(FACTORS),
    lambda terms: (
        st.builds("({} {} {})".format, terms, st.sampled_from("+-*:/"), terms)
        | st.builds("({} + {}) ** 2".format, terms, terms)
    ),
    max_leaves=3,
)
SUMMANDS = (
    TERMS
    | st.sampled_from(["0", "1", "-1"])
    | st.builds(str.format, st.sampled_from(["({} - 1)", "(0 + {})", "({} + 1)"]), TERMS)
)


def make_mixed_frame():
    rng = np.random.default_rng(0)
    return pd.DataFrame(
        {
            "y": rng.normal(size=80),
            "x": rng.normal(size=80),
            "k": rng.integers(4, size=80),
            "g": rng.choice(["c", "a", "b"], 80),
            "flag": rng.random(80) < 0.5,
            "grade": pd.Categorical.from_codes(
                rng.integers(3, size=80), ["low", "mid", "high"], ordered=True
            ),
            "digits": rng.choice(["1", "2", "10"], 80),
            "narrow": rng.choice([0.7, 2.15, 3.3], 80).astype("float32"),
        }
    )


@settings(max_examples=60)
@given(SUMMANDS, st.lists(st.builds(" {} {}".format, st.sampled_from("++-"), SUMMANDS), max_size=3))
@example("(x + g - 1)", [])
@example("(0 + g)", [" + x"])
@example("C(k)", [" + k:x"])
@example(" + ".join(FACTORS), [])
def test_generated_formulas_give_patsys_design(first, rest):
    right, frame = first + "".join(rest), make_mixed_frame()
    if not patsy.ModelDesc.from_formula(right).rhs_termlist:
        right += " + x"
    expected = patsy.dmatrix(right, frame, return_type="dataframe")
    dataset = build_dataset(f"y ~ {right}", frame, namespace={}, strict=True)
    encoder = dataset.reader.encoder
    assert ["Intercept"] * encoder.intercept + encoder.names == list(expected)
    assert_allclose(dataset.labeled.X, expected.iloc[:, int(encoder.intercept) :], atol=1e-12)


@pytest.mark.parametrize("dtype", ["bool", "boolean", "object"])
def test_addition_counts_booleans_on_both_sides(dtype):
    a, b = np.random.default_rng(0).random((2, 50)) < 0.5
    frame = pd.DataFrame({"a": a, "b": b}).astype(dtype).assign(y=np.arange(50.0))
    for code, expected in (("a + b", 1.0 * a + b), ("a & b", a & b), ("~a - b", 1.0 * ~a - b)):
        assert_allclose(build_design(f"y ~ I({code})", frame).iloc[:, 0], expected)
        assert_allclose(build_dataset(f"I({code}) ~ 1", frame, namespace={}).y, expected)


@pytest.mark.parametrize("power", ["x**2", "x^2", "count:x ** 2", "(region + x**2)"])
def test_power_of_one_variable_raises_where_it_defines_the_estimand(frame, power):
    with pytest.raises(ValueError, match=r"write I\(x\*\*2\)"):
        ssdist.regress(f"y ~ x + {power}", frame, auxiliary="1")
    notes = build_dataset(f"y ~ x + {power}", frame, namespace={}).reader.encoder.notes
    assert "write I(x**2)" in notes[0]


def test_power_of_the_response_raises(frame):
    with pytest.raises(ValueError, match=r"I\(y\*\*2\)"):
        ssdist.fit("y**2 ~ x", frame)


def test_declared_level_without_labels_keeps_its_rank():
    grades = pd.Categorical(["low", "high"] * 10 + ["mid"], ["low", "mid", "high"], ordered=True)
    table = {"y": [*range(20), np.nan], "grade": grades}
    dataset = build_dataset("y ~ I(grade > 'mid')", table, namespace={})
    assert dataset.pool.reduce(len).sample.X.tolist() == [[0]]


def test_lazy_imports_and_local_functions_work_and_pickle(frame):
    namespace = {}
    exec("lazy import scipy.special as sp\nlazy from scipy.special import expit", namespace)
    namespace["double"] = lambda values: 2 * values
    dataset = build_dataset("y ~ sp.ndtr(x) + expit(x) + double(x)", frame, namespace=namespace)
    encoder = pickle.loads(pickle.dumps(dataset.reader.encoder))
    expected = np.column_stack(
        [special.ndtr(frame["x"]), special.expit(frame["x"]), 2 * frame["x"]]
    )
    assert_allclose(encoder.encode(frame, Counter())[0], expected)


def test_formula_with_too_many_terms_raises_before_it_is_expanded():
    wide = pd.DataFrame(np.zeros((20, 3000))).add_prefix("v")
    with pytest.raises(ValueError, match="the limit is 20,000 columns"):
        ssdist.fit("v0 ~ (.)**3", wide)


def test_bitwise_operators_accept_integers_stored_as_floats(frame):
    design = build_design("y ~ I(count & 1)", frame.astype({"count": float}))
    assert_allclose(design.iloc[:, 0], frame["count"][:200] % 2)


def test_patsys_own_categorical_function(frame):
    dataset = build_dataset("y ~ patsy.builtins.C(count > 9)", frame, namespace={"patsy": patsy})
    assert_allclose(dataset.labeled.X[:, 0], frame["count"][:200] > 9)


@pytest.mark.parametrize(
    "term", ["(1|site)", "(1 + x | site)", "(x || site)", "(1 | site/region)", "count | site"]
)
@pytest.mark.parametrize("analyze", [ssdist.fit, ssdist.regress])
def test_random_effects_raise(frame, analyze, term):
    with pytest.raises(ValueError, match="cluster="):
        analyze(f"y ~ x + {term}", frame.assign(site=frame.index % 20))


def test_bar_is_allowed_in_calls_and_column_names(frame):
    data = frame.assign(**{"a|b": frame["x"]})
    X = build_dataset("y ~ I((x > 1) | (count > 20)) + a|b", data, namespace={}).labeled.X
    expected = np.column_stack([(frame["x"] > 1) | (frame["count"] > 20), frame["x"]])
    assert_allclose(X, expected[:200])
