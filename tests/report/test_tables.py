import csv
import html
import io
import pickle
import re

import numpy as np
import pandas as pd
import pytest
import wcwidth
from hypothesis import given, settings
from hypothesis import strategies as st
from markdown_it import MarkdownIt
from numpy.testing import assert_allclose
from statsmodels.iolib.summary import Summary

import ssdist
from ssdist.report.latex_text import escape_latex
from ssdist.report.layout import truncate_names
from ssdist.report.numbers import format_row
from ssdist.report.summaries import summarize_estimates

NAME = "<b>a_b & $5%$ \\frac{</b>"
FORMATS = ("as_text", "as_html", "as_markdown", "as_latex", "as_csv")


def make_summary(names, scale=1.0, notes=(), header_rows=(("Rows", "10"),)):
    values = {"estimate": -1.23456, "std_err": 0.1, "lower": -1.5, "upper": np.inf}
    values = {name: scale * value for name, value in values.items()} | {"pvalue": 0.0004}
    values |= {f"labeled_{name}": value for name, value in values.items()}
    return summarize_estimates("Title", header_rows, pd.DataFrame(values, names), 0.05, notes)


def assert_fits_screen(text):
    lines = text.splitlines()
    assert len(lines) <= 50
    assert max(map(wcwidth.width, lines)) <= 100


@pytest.mark.parametrize(
    ("values", "precision", "expected"),
    [
        ([3932.83, 12345.6], 41, ["3,933", "12,346"]),
        ([0.51349, -0.00001], 0.0031, ["0.5135", "0.0000"]),
        ([1e9 + 0.123], 0.05, ["1,000,000,000.123"]),
        ([1.2341e-12], 3e-14, ["1.234e-12"]),
        ([1.23456e14, float("inf")], 3e12, ["1.235e+14", "inf"]),
        ([2.0], 0, ["2"]),
        ([9999.7], 0, ["10,000"]),
    ],
)
def test_format_row_at_any_scale(values, precision, expected):
    assert format_row(values, precision) == expected


def test_default_summary_is_compact(frame):
    summary = ssdist.fit("y ~ x + region", frame, folds=3).summary()
    lines = str(summary).splitlines()
    assert isinstance(summary, Summary)
    assert len(lines) <= 24
    assert max(map(len, lines)) <= 90
    for part in ("y ~ x + region", "200 labeled, 800 unlabeled", "narrower", "more labels"):
        assert part in str(summary)


def test_every_result_has_a_summary_frame_and_all_formats(frame, fixed_learner):
    options = {"learner": fixed_learner}
    res = ssdist.fit("y ~ x", frame, **options)
    assert res.summary_frame(0.1, q=0.5).equals(
        ssdist.joint(res.mean(), res.quantile(0.5)).summary_frame(0.1)
    )
    for result in (
        *(res, res.mean(), res.mean().test(1), res.diagnostics(), res.plan(width=0.1)),
        ssdist.compare("y ~ x", frame[frame["region"] != "East"], group="region", **options),
        ssdist.conformal("y ~ x", frame, **options),
        ssdist.kernel_regression("y ~ x", frame[170:230]),
    ):
        summary = pickle.loads(pickle.dumps(result.summary()))
        assert all(getattr(summary, method)() for method in FORMATS)
        value = result.summary_frame().select_dtypes(float).iloc[0, 0]
        assert repr(float(value)).removesuffix(".0") in re.split("[,\n]", summary.as_csv())


def test_only_text_omits_rows():
    summary = make_summary([f"group{index}x" for index in range(1000)], notes=["caution"])
    text = str(summary)
    assert_fits_screen(text)
    omitted_count = int(re.search(r"(\d+) more rows: see summary_frame", text)[1])
    assert omitted_count + len(re.findall(r"group\d+x", text)) == 1000
    assert text.endswith("caution")
    for output in (summary.as_text(full=True), *(getattr(summary, name)() for name in FORMATS[1:])):
        assert len(set(re.findall(r"group\d+x", output))) == 1000


@settings(max_examples=8)
@given(
    st.lists(st.text(min_size=1, max_size=30), min_size=1, max_size=4),
    st.sampled_from([1, 40]),
    st.sampled_from([1, 30]),
    st.sampled_from([1e-9, 1, 1e10]),
)
def test_any_text_fits_the_screen(words, length, row_count, scale):
    texts = [word * length for word in words] * row_count
    header_rows = list(zip(texts, texts, strict=True))
    assert_fits_screen(str(make_summary(texts, scale, texts, header_rows)))


def test_wide_characters_stay_aligned():
    lines = str(make_summary(["東京都", "abc"])).splitlines()
    assert len({wcwidth.width(line) for line in lines[-5:]}) == 1


def test_truncated_names_stay_distinct():
    names = truncate_names([f"{'a' * 50}{index}{'b' * 50}" for index in range(12)], 20)
    assert len(set(names)) == 12
    assert max(map(len, names)) == 20


def test_long_levels_get_separate_limit_columns(frame):
    levels = [f"level {index}, which has {'very ' * 20}long text" for index in range(3)]
    summary = ssdist.fit("y ~ 1", frame.assign(y=pd.qcut(frame["y"], 3, levels))).summary()
    assert_fits_screen(str(summary))
    assert f"| quantile 0.5 | {' | '.join([levels[1]] * 3)} |" in summary.as_markdown()


def test_missing_estimate_is_marked():
    assert "| a | n/a |" in make_summary(["a"], np.nan).as_markdown()


def test_text_is_escaped_in_html_and_latex():
    summary = make_summary([NAME])
    assert NAME in summary.as_text()
    assert "<b>" not in summary._repr_html_()
    assert "&lt;b&gt;a_b &amp; <span>$</span>5%" in summary.as_html()
    assert r"\textless{}b\textgreater{}a\_b \& \$5\%\$ \textbackslash{}frac\{" in summary.as_latex()
    assert "\x1b" not in str(make_summary(["\x1b[2J"]))


@pytest.mark.parametrize(
    "text",
    [NAME, "a|b", "*a* _b_ `c`", "[a](b)", "~~a~~", "# a", "1. a", "- a", "> a", "&amp;", "a\\"],
)
def test_markdown_renders_text_literally(text):
    markdown = make_summary([text], notes=[text], header_rows=[(text, "x")]).as_markdown()
    rendered = MarkdownIt().enable(["table", "strikethrough"]).render(markdown)
    for template in (">{}</td>", "<p>{}</p>", "<li>{}: x</li>"):
        assert template.format(html.escape(text)) in rendered


def test_csv_has_unrounded_limits_and_no_formulas():
    rows = list(csv.reader(io.StringIO(make_summary(["=1+1, ok", "1,000"], 1000).as_csv())))
    header, first, second = rows[3:6]
    assert header[3:5] == ["95% lower", "95% upper"]
    assert [first[0], second[0]] == ["'=1+1, ok", "1,000"]
    assert_allclose([float(cell) for cell in first[1:6]], [-1234.56, 100, -1500, np.inf, 0.0004])


def test_digits_and_columns():
    summary = make_summary(["a"])
    columns = ["pvalue", "estimate", "lower", "upper", "labeled_std_err"]
    assert r"a & $<$0.001 & $-$1.2 & [$-$1.5, $\infty$] & 0.1 \\" in summary.as_latex(
        digits=1, columns=columns
    )
    assert "|  | 95% lower |\n" in summary.as_markdown(columns="lower")


@pytest.mark.parametrize(
    "options",
    [{"columns": ["se"]}, {"columns": []}, {"digits": -1}, {"digits": 1.5}, {"label": "a}"}],
)
def test_invalid_latex_options_raise(options):
    with pytest.raises(ValueError, match=f"{next(iter(options))} must"):
        make_summary(["a"]).as_latex(**options)


def test_caption_makes_a_float_unless_the_table_spans_pages():
    short, long = (
        make_summary(list("a" * count)).as_latex(caption="95% limits", label="tab:a_1")
        for count in (3, 100)
    )
    for latex in (short, long):
        assert r"\caption{95\% limits}\label{tab:a_1}" in latex
    assert short.startswith(r"\begin{table}")
    assert r"\begin{table}" not in long
    assert max(part.count(r"\\") for part in long.split(r"\begin{tabular}")) <= 35


def test_wide_latex_tables_shrink_wrap_and_split():
    assert r"\normalsize" in make_summary(["a"]).as_latex(columns="estimate")
    assert r"\parbox" in make_summary(["word " * 30]).as_latex(columns="estimate")
    assert make_summary(["a"], 1e10).as_latex().count(r"\begin{tabular}") > 1


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("≥65", r"\ensuremath{\geq}65"),
        ("São", r"S\~{a}o"),
        ("Cafe\u0301", r"Caf\'{e}"),
        ("Москва", r"\ssdistunicode{Москва}{Moskva}"),
        ("a--b", "a-{}-b"),
    ],
)
def test_escape_latex(text, expected):
    assert escape_latex(text) == expected


@given(st.text(max_size=40))
def test_latex_is_ascii_outside_the_unicode_macro(text):
    latex = make_summary([text], notes=[text]).as_latex(caption=text)
    assert (r"\providecommand" in latex) == (not latex.isascii())
    assert re.sub(r"\\ssdistunicode\{[^\x00-\x7f]+\}", "", latex).isascii()


def test_extra_text_follows_the_notes_in_every_format():
    summary = make_summary(["a"], notes=["caution"])
    summary.add_extra_txt(["replaced"])
    summary.add_extra_txt(["first line", "second line"])
    for method in FORMATS:
        lines = re.findall(r"caution|replaced|\w+ line", getattr(summary, method)())
        assert lines == ["caution", "first line", "second line"]


def test_joint_names_and_counts_groups(frame, fixed_learner):
    frame = frame[(frame["region"] != "South") | frame["y"].notna()]  # South has only labels
    groups = ssdist.compare("y ~ x", frame, group="region", learner=fixed_learner).groups
    north, south = groups["North"].mean(), groups["South"].mean()
    table = ssdist.joint(north, south, groups["North"].median())
    assert table.params.index[:2].tolist() == ["mean: region = North", "mean: region = South"]
    assert table.labeled_only.params.iloc[1] == pytest.approx(float(south))
    counts = frame[frame["region"] != "East"]["y"].isna().value_counts()
    for result in (table, north - south, ssdist.joint(table, north)):
        assert f"{counts[False]} labeled, {counts[True]} unlabeled" in str(result)
    assert (north - south).params.index[0] == "(mean: region = North) - (mean: region = South)"


def test_summary_states_the_null_and_the_coding(frame):
    res = ssdist.fit("y ~ 1", frame.assign(y=pd.qcut(frame["y"], 3, list("abc"))))
    binary = ssdist.fit("y ~ 1", frame.assign(y=pd.qcut(frame["y"], 2, list("ab"))))
    assert "y counts as 1 for b and 0 for a" in str(binary.mean())
    assert "counts as" not in str(binary.median())
    assert "test against 0.3" in str(res.probability(upper="a").summary(null=0.3))


def test_perfect_prediction_in_a_finite_population_equals_a_census(frame):
    codes = (frame["count"] % 3).astype(float)
    data = {"y": codes.where(frame["y"].notna()), "x": codes}
    res = ssdist.fit("y ~ x", data, population="finite", folds=3)
    assert 900 < res.effective_n <= 1000
    assert not re.search(r"\d{8}", str(res.summary()))
