"""One BLAS thread during a fit: small matrices run faster on it, and round reproducibly."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import cache
from threading import Lock

from threadpoolctl import LibController, OpenBLASController, ThreadpoolController

_lock = Lock()
_active_count = 0
_shared_counts: dict[LibController, int] = {}  # to restore when the last active call exits


@contextmanager
def limit_blas_threads() -> Iterator[None]:
    """Limit BLAS to one thread, and restore each library's thread count on exit.

    Where the count is process-wide, the last of any overlapping calls restores it.
    """
    global _active_count
    own_counts: dict[LibController, int] = {}
    with _lock:
        _active_count += 1
        counts = {library: library.num_threads for library in _find_libraries()}
        _set_thread_counts((library, 1) for library, count in counts.items() if count != 1)
        for library, count in counts.items():
            if library.num_threads != count:
                (own_counts if _is_thread_local(library) else _shared_counts)[library] = count
    try:
        yield
    finally:
        with _lock:
            _active_count -= 1
            if not _active_count:
                own_counts |= _shared_counts
                _shared_counts.clear()
            _set_thread_counts(own_counts.items())


@cache
def _find_libraries() -> list[LibController]:
    return list(ThreadpoolController().select(user_api="blas").lib_controllers)


def _is_thread_local(library: LibController) -> bool:
    if isinstance(library, OpenBLASController):
        return bool(library.threading_layer == "openmp")
    return bool(library.internal_api == "mkl")


def _set_thread_counts(counts: Iterable[tuple[LibController, int]]) -> None:
    for library, count in counts:
        library.set_num_threads(count)
        # Otherwise threadpoolctl ignores later changes from other threads, the restore included.
        OpenBLASController.clear_controlling_thread()
