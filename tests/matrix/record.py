"""Record every cell's numbers, or compare them with a recording, to check a refactoring.

From the directory ``tests``::

    python -m matrix.record before.csv            # on the first commit
    python -m matrix.record before.csv --compare  # on the second
"""

import argparse
import re

import numpy as np
import pandas as pd

from .cells import list_cells, run_cell
from .refusals import find_refusal
from .report import NUMBER_COLUMNS

TOLERANCE = 1e-9


def record_cells(pattern):
    """The reports of the cells whose name matches ``pattern``, indexed by cell and row name."""
    cells = [x for x in list_cells() if re.search(pattern, x.name) and not find_refusal(x)]
    return pd.concat({cell.name: run_cell(cell)[NUMBER_COLUMNS] for cell in cells}, names=["cell"])


def find_differences(recorded, current):
    """Both versions of the rows that differ by more than `TOLERANCE`, or that one of them lacks."""
    recorded, current = recorded.align(current)
    is_equal = np.isclose(recorded, current, TOLERANCE, TOLERANCE, equal_nan=True).all(axis=1)
    return recorded[~is_equal].compare(current[~is_equal], result_names=("recorded", "current"))


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("path", help="the CSV file to write, or with --compare to read")
    parser.add_argument("--compare", action="store_true")
    parser.add_argument("--cells", default="", help="a regular expression for the cells' names")
    arguments = parser.parse_args()
    if not arguments.compare:
        record_cells(arguments.cells).to_csv(arguments.path)
        return
    recorded = pd.read_csv(arguments.path, index_col=["cell", "name"])
    is_selected = [bool(re.search(arguments.cells, cell)) for cell, _ in recorded.index]
    differences = find_differences(recorded[is_selected], record_cells(arguments.cells))
    if len(differences):
        raise SystemExit(f"{differences.to_string()}\n{len(differences)} rows differ")
    print(f"{sum(is_selected)} rows agree within {TOLERANCE}")


if __name__ == "__main__":
    main()
