from concurrent.futures import ThreadPoolExecutor

from threadpoolctl import ThreadpoolController

from ssdist.estimation.blas import limit_blas_threads


def test_first_thread_may_exit_before_the_second():
    controller = ThreadpoolController().select(user_api="blas")

    def get_counts():
        return {library.num_threads for library in controller.lib_controllers}

    def set_counts(count):
        for library in controller.lib_controllers:
            library.set_num_threads(count)
            getattr(library, "clear_controlling_thread", lambda: None)()

    set_counts(2)
    calls = limit_blas_threads(), limit_blas_threads()
    try:
        with ThreadPoolExecutor(1) as first, ThreadPoolExecutor(1) as second:
            first.submit(calls[0].__enter__).result()
            second.submit(calls[1].__enter__).result()
            first.submit(calls[0].__exit__, None, None, None).result()
            assert second.submit(get_counts).result() == {1}
            second.submit(calls[1].__exit__, None, None, None).result()
            assert get_counts() == {2}
    finally:
        set_counts(1)
