"""Clocks, and the lines of the table."""

import os
import statistics
import subprocess
import sys
import time


def timed(work):
    began = time.perf_counter()
    value = work()
    return time.perf_counter() - began, value


def median(samples):
    return statistics.median(seconds for seconds, _ in samples)


def solve_in_process(table, keys, *flags):
    """`solve --out` beside the table: the seconds, the peak memory in GB, and the summary."""
    command = [sys.executable, "-m", "optdeceive", "solve", table, "--out", table.with_name("out"), *flags]
    child = subprocess.Popen(command + [f"--set={key}={value}" for key, value in keys.items()], stdout=subprocess.PIPE)
    seconds, (summary, (_, code, usage)) = timed(lambda: (child.stdout.read().decode(), os.wait4(child.pid, 0)))
    assert code == 0
    return seconds, usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e9, summary


def report(work, ours, theirs):
    print(f"| {work} | {ours:.3g} s | {theirs:.3g} s | {theirs / ours:.3g}x |", flush=True)
