"""Seeded, resumable simulation runs, and the tables that report them."""

import argparse
import hashlib
import importlib.util
import warnings
import zlib
from pathlib import Path

import numpy as np
import pandas as pd
from joblib import Memory, Parallel, delayed
from threadpoolctl import threadpool_limits

ROOT = Path(__file__).resolve().parents[1]
DISK_CACHE = Memory(ROOT / "benchmarks" / ".cache", verbose=0)
_BATCH_SIZE = 25


def hash_files(paths):
    """The SHA-256 digest of the files' contents, in the order given."""
    return hashlib.sha256(b"".join(path.read_bytes() for path in paths)).hexdigest()


def _hash_sources():
    """The cache key: cached runs are valid only for the imported package and these benchmarks."""
    package_directory = Path(importlib.util.find_spec("ssdist").origin).parent
    package_files = sorted(package_directory.rglob("*.py"))
    return hash_files([*package_files, *sorted(ROOT.glob("benchmarks/*.py"))])


def _run_batch(source_hash, name, case, seeds, study):
    with threadpool_limits(1), warnings.catch_warnings(action="ignore"):
        case_seed = zlib.crc32(repr((name, case)).encode())  # makes the cases' errors independent
        return [study(np.random.default_rng([case_seed, seed]), *case) for seed in seeds]


_run_cached_batch = DISK_CACHE.cache(_run_batch, ignore=["study"])


def simulate(study, case, runs, jobs):
    """One row for each seed, from ``study(rng, *case)``, which returns a dict."""
    size = _BATCH_SIZE if runs >= 100 else 1
    batches = [range(start, min(start + size, runs)) for start in range(0, runs, size)]
    key = _hash_sources(), study.__name__
    batch_results = Parallel(jobs)(
        delayed(_run_cached_batch)(*key, case, seeds, study) for seeds in batches
    )
    return pd.DataFrame([row for batch in batch_results for row in batch])


def make_parser(description, runs):
    """A parser of the options that every study takes."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--runs", type=int, default=runs, help=f"runs per cell (default {runs})")
    parser.add_argument("--jobs", type=int, default=-1, help="processes (default: all cores)")
    return parser


def arguments(description, runs, parts=()):
    """Parse the shared options, ``--data-directory``, and ``--only`` if there are ``parts``."""
    parser = make_parser(description, runs)
    parser.add_argument("--data-directory", type=Path, help="for studies that read data files")
    if parts:
        parser.add_argument("--only", nargs="+", choices=parts, default=list(parts))
    return parser.parse_args()


def describe_exception(error):
    """The outcome, "refused" or "crashed", and a one-line message for a table cell."""
    # LinAlgError is a subclass of ValueError, but is never a deliberate refusal.
    is_refusal = isinstance(error, ValueError) and not isinstance(error, np.linalg.LinAlgError)
    message = " ".join(f"{type(error).__name__}: {error}".replace("|", "/").split())
    return {"outcome": "refused" if is_refusal else "crashed", "message": message}


def print_failures(failures, source_column):
    """Print the count of each message; messages that differ only in numbers are one row."""
    if failures.empty:
        return
    templates = failures["message"].str.replace(r"\d[\d.,]*", "", regex=True).str[:60]
    rows = [
        {
            "outcome": outcome,
            "runs": len(group),
            source_column: source,
            "first message": group["message"].iloc[0][:200],
        }
        for (outcome, source, _), group in failures.groupby(["outcome", source_column, templates])
    ]
    print_table("Refusals and crashes", rows)


def mean_with_error(values, digits=3):
    """A mean and its Monte Carlo standard error."""
    values = np.asarray(values, dtype=float)
    return f"{values.mean():.{digits}f} ± {values.std() / np.sqrt(len(values)):.{digits}f}"


def ratio_with_error(numerator, denominator):
    """A ratio of paired means and its Monte Carlo standard error."""
    numerator, denominator = np.asarray(numerator), np.asarray(denominator)
    ratio = np.mean(numerator) / np.mean(denominator)
    error = np.std(numerator - ratio * denominator) / np.mean(denominator) / np.sqrt(len(numerator))
    return f"{ratio:.3f} ± {error:.3f}"


def print_table(title, rows):
    """Print dicts as a Markdown table."""
    header = list(dict.fromkeys(name for row in rows for name in row))
    lines = [
        header,
        ["---"] * len(header),
        *([str(row.get(c, "")) for c in header] for row in rows),
    ]
    print(f"\n{title}\n", *(f"| {' | '.join(line)} |" for line in lines), sep="\n", flush=True)


def covers(interval, truth):
    """Whether each row of ``conf_int`` or of a band contains ``truth``."""
    return (interval["lower"].to_numpy() <= truth) & (truth <= interval["upper"].to_numpy())


def covers_line(band, cdf):
    """Whether a whole-line band contains ``cdf`` at every step's start and just before its end."""
    starts = band.index.to_numpy(dtype=float)
    ends = np.append(np.nextafter(starts[1:], -np.inf), np.inf)
    return bool(covers(band, cdf(starts)).all() and covers(band, cdf(ends)).all())
