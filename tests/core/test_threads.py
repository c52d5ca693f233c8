import threading

import pytest

from optdeceive.core.threads import in_threads, limited_to


def test_outcomes_keep_their_order_and_tasks_may_nest():
    assert in_threads(lambda n: sum(in_threads(abs, range(-n, 0))), range(50)) == [n * (n + 1) // 2 for n in range(50)]


def test_one_thread_is_the_callers():
    with limited_to(1):
        assert set(in_threads(lambda _: threading.get_ident(), range(200))) == {threading.get_ident()}


def test_an_error_stops_the_rest():
    started = []
    with pytest.raises(ZeroDivisionError):
        in_threads(lambda n: started.append(1 / n), range(100_000))
    assert len(started) < 90_000
