"""Independent tasks on several threads. Compiled kernels and HiGHS release the interpreter's lock."""

import os
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar, copy_context
from functools import cache
from threading import Event
from typing import Any, TypeVar

Item = TypeVar("Item")
Outcome = TypeVar("Outcome")

_most: ContextVar[int | None] = ContextVar("threads", default=None)
_failed: ContextVar[Event | None] = ContextVar("failed", default=None)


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


@cache
def _libraries() -> Any:
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController()


def serial_blas() -> AbstractContextManager[Any]:
    """For many small products on our own threads, with which BLAS's threads would only compete."""
    return _libraries().limit(limits=1, user_api="blas")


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
    waiting, failed, extra = iter(list(enumerate(items))), Event(), thread_count() - 1

    def work() -> None:
        _failed.set(failed)
        try:
            for position, item in waiting:
                if not failed.is_set():
                    outcomes[position] = task(item)
                if report and len(items) > 1:
                    report(f"{len(outcomes) / len(items):.0%}")
        except BaseException as fault:
            faults.append(fault)
            failed.set()

    faults: list[BaseException] = []
    helpers = [_helpers(extra, os.getpid()).submit(copy_context().run, work) for _ in range(min(extra, len(items) - 1))]
    try:
        copy_context().run(work)
        wait([helper for helper in helpers if not helper.cancel()])
    finally:
        failed.set()
    if faults:
        raise faults[0]
    return [outcomes[position] for position in range(len(items))]


def abandoned() -> bool:
    """Whether the outcome of the running task is no longer wanted."""
    return (failed := _failed.get()) is not None and failed.is_set()
