"""Running a function over folds or blocks: in order, in threads, with a progress bar."""

import math
import sys
import time
from collections.abc import Callable, Iterable, Iterator
from contextvars import copy_context
from functools import partial
from itertools import islice
from typing import Any

lazy from joblib import Parallel, delayed, effective_n_jobs
lazy from sklearn import config_context, get_config
lazy from tqdm import tqdm

_PROGRESS_DELAY_SECONDS = 3


def map_parallel[Item, Result](
    function: Callable[[Item], Result],
    items: Iterable[Item],
    *,
    n_jobs: int,
    progress: bool | None,
    label: str,
    total: int | None,
    size: Callable[[Result], int] = lambda result: 1,
) -> Iterator[Result]:
    """Yield ``function(item)`` for each item.

    The bar appears at once if ``progress`` is true, after a few seconds if it is None, and
    never if it is false.
    """
    results = map(function, items) if n_jobs == 1 else _map_in_threads(function, items, n_jobs)
    deadline = time.monotonic() + (math.inf if progress is False else _PROGRESS_DELAY_SECONDS)
    completed = 0
    # tqdm takes longer to set up than a small fit's fold, so it starts only when it is shown.
    if not progress:
        for result in results:
            completed += size(result)
            yield result
            if time.monotonic() > deadline:
                break
        else:
            return
    unit_scale = total is None or total > 1000
    with tqdm(
        total=total, initial=completed, desc=label, unit="", unit_scale=unit_scale, leave=False
    ) as bar:
        for result in results:
            bar.update(size(result))
            yield result


def bind_sklearn_config[Item, Result](
    function: Callable[[Item], Result],
) -> Callable[[Item], Result]:
    """Make ``function`` run under this thread's scikit-learn configuration in any worker."""
    if "sklearn" not in sys.modules:  # the configuration is the default
        return function
    return partial(_call_with_config, get_config(), function)


def _call_with_config[Item, Result](
    config: dict[str, Any], function: Callable[[Item], Result], item: Item
) -> Result:
    with config_context(**config):
        return function(item)


def _map_in_threads[Item, Result](
    function: Callable[[Item], Result], items: Iterable[Item], n_jobs: int
) -> Iterator[Result]:
    remaining = iter(items)
    function = bind_sklearn_config(function)
    with Parallel(n_jobs, require="sharedmem") as parallel:
        # One item per worker at a time: a stream is read in this thread and never far ahead.
        while batch := list(islice(remaining, effective_n_jobs(n_jobs))):
            yield from parallel(delayed(copy_context().run)(function, item) for item in batch)
