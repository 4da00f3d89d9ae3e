"""One BLAS thread during a fit: small matrices run faster on it, and round reproducibly."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cache
from threading import Lock

from threadpoolctl import ThreadpoolController

_get_controller = cache(ThreadpoolController)
_lock = Lock()
_limit = ExitStack()
_active_count = 0


@contextmanager
def limit_blas_threads() -> Iterator[None]:
    """Limit BLAS to one thread. With concurrent calls, the last to exit restores the count."""
    global _active_count
    with _lock:
        if not _active_count:
            _limit.enter_context(_get_controller().limit(limits=1, user_api="blas"))
        _active_count += 1
    try:
        yield
    finally:
        with _lock:
            _active_count -= 1
            if not _active_count:
                _limit.close()
