"""Clocks, and the lines of the table."""

import statistics
import time


def timed(work):
    began = time.perf_counter()
    value = work()
    return time.perf_counter() - began, value


def median(samples):
    return statistics.median(seconds for seconds, _ in samples)


def report(work, ours, theirs):
    print(f"| {work} | {ours:.3g} s | {theirs:.3g} s | {theirs / ours:.3g}x |", flush=True)
