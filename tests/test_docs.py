"""The vignettes and the README's example run, and their pages show their current output."""

import re
import runpy
from decimal import Decimal
from pathlib import Path

import matplotlib.pyplot as plt
import pandas as pd
import pytest

ROOT = Path(__file__).parents[1]
RELATIVE_TOLERANCE = Decimal("0.03")  # results vary with the BLAS and the libraries' versions
NUMBER = r"-?\d+(?:,\d{3})*(?:\.\d+)?(?:e[-+]?\d+)?"
# Timings, memory use, object addresses and temporary paths
NONDETERMINISTIC = rf"{NUMBER} ?(?:ms|s|seconds|MB|GB)\b|0x[0-9a-f]+|\S*/tmp\S+"
CODE_BLOCK = r"(?ms)^```{}\n(.*?)^```$"


def read_code_blocks(path, language):
    return re.findall(CODE_BLOCK.format(language), path.read_text(encoding="utf-8"))


def parse_output(output):
    """Split output into words and numbers. Padding and the lengths of rules are discarded."""
    output = re.sub(r"={3,}|-{3,}", "<rule>", re.sub(NONDETERMINISTIC, "<variable>", output))
    numbers = [Decimal(number.replace(",", "")) for number in re.findall(NUMBER, output)]
    return re.sub(NUMBER, "<number>", output).split(), numbers


def assert_same_output(actual, expected):
    """Words must be equal, and numbers within RELATIVE_TOLERANCE or one unit of the last digit."""
    (actual_words, actual_numbers), (words, numbers) = map(parse_output, (actual, expected))
    assert actual_words == words
    assert not [
        (a, b)
        for a, b in zip(actual_numbers, numbers, strict=True)
        if abs(a - b) > max(RELATIVE_TOLERANCE * abs(b), Decimal(10) ** b.as_tuple().exponent)
    ]


@pytest.mark.parametrize("script", sorted(ROOT.glob("vignettes/*.py")), ids=lambda path: path.stem)
def test_vignette_runs_and_its_page_is_current(script, tmp_path, monkeypatch, capsys):
    """To update a page: python docs/render_vignettes.py NAME"""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(plt, "show", lambda: plt.gcf().canvas.draw())
    with pd.option_context("display.max_columns", 20):  # the default in a notebook
        runpy.run_path(str(script))

    # A page has code in fenced blocks, and output in indented lines between them.
    page = (ROOT / "docs" / "vignettes" / f"{script.stem}.md").read_text(encoding="utf-8")
    page_source, page_output = [], []
    for index, part in enumerate(re.split(CODE_BLOCK.format("python"), page)):
        for line in filter(str.strip, part.splitlines()):
            if index % 2:
                page_source.append(line)
            elif line.startswith("    "):
                page_output.append(line)
            elif not line.startswith("![png]"):
                page_source.append(f"# {line}")
    lines = script.read_text(encoding="utf-8").splitlines()
    assert page_source == [x for x in lines if x not in ("", "#") and not x.startswith("# %%")]
    assert page_output
    assert_same_output(capsys.readouterr().out, "\n".join(page_output))


def test_readme_shows_the_output_of_its_example(capsys):
    exec(read_code_blocks(ROOT / "README.md", "python")[0], {})
    assert_same_output(capsys.readouterr().out, read_code_blocks(ROOT / "README.md", "text")[0])


@pytest.mark.parametrize(
    ("old", "new"), [("mean", "median"), ("3,986", "4,200"), ("-0.02", "0.02"), ("]", "] 1")]
)
def test_output_comparison_detects_changes_and_ignores_rounding_and_timings(old, new):
    expected = "=====\nmean 3,986 [-0.02, 0.10] in 1.5 s"
    assert_same_output("=======\nmean   3,990 [-0.01, 0.10] in 12 s", expected)
    with pytest.raises(AssertionError):
        assert_same_output(expected.replace(old, new), expected)
