"""Independent tasks on several threads. Compiled kernels and HiGHS release the interpreter's lock."""

import os
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import ContextVar, copy_context
from functools import cache
from typing import TypeVar

Item = TypeVar("Item")
Outcome = TypeVar("Outcome")

_most: ContextVar[int | None] = ContextVar("threads", default=None)


@contextmanager
def limited_to(threads: int | None) -> Iterator[None]:
    """Limit our own threads, and those of the numerical libraries."""
    if threads is None:
        yield
        return
    from threadpoolctl import threadpool_limits

    token = _most.set(threads)
    try:
        with threadpool_limits(threads):
            yield
    finally:
        _most.reset(token)


def thread_count() -> int:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return min(_most.get() or cores, cores)


@cache
def _helpers(count: int, process: int) -> ThreadPoolExecutor:
    """Kept, since starting a thread can take as long as a task. A forked process needs its own."""
    return ThreadPoolExecutor(count)


def in_threads(
    task: Callable[[Item], Outcome], items: Sequence[Item], report: Callable[[str], None] | None = None
) -> list[Outcome]:
    """The outcomes in order. The caller's thread works too. After an error or an interrupt, no further task starts."""
    outcomes: dict[int, Outcome] = {}
    waiting = deque(enumerate(items))

    def work() -> None:
        try:
            for position, item in iter(lambda: _next(waiting), None):
                outcomes[position] = task(item)
                if report and len(items) > 1:
                    report(f"{len(outcomes) / len(items):.0%}")
        finally:
            waiting.clear()

    extra = thread_count() - 1
    helpers = [_helpers(extra, os.getpid()).submit(copy_context().run, work) for _ in range(min(extra, len(items) - 1))]
    try:
        work()
    finally:
        for helper in helpers:
            if not helper.cancel():
                helper.result()
    return [outcomes[position] for position in range(len(items))]


def _next(waiting: deque[Item]) -> Item | None:
    try:
        return waiting.popleft()
    except IndexError:
        return None
