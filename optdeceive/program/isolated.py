"""Running an adapter in a child process, which can be killed.

On a large program, a modelling layer or a factorisation can run for minutes without a look at the clock or at Ctrl-C.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

from optdeceive.core.settings import Settings
from optdeceive.jobs.killable import call_in_child
from optdeceive.program.program import Program, Solution

GRACE_SECONDS = 1.0  # for a solver that has noticed the limit to hand over its last point


def solve_in_child(solve: Callable[[Program, Settings], Solution], program: Program, settings: Settings) -> Solution:
    call = partial(solve, replace(program, judge=None), replace(settings, progress=None))
    ending = call_in_child(call, max(settings.seconds_left, 0) + GRACE_SECONDS)
    if ending.how == "timeout":
        return Solution("limit", "stopped at the time limit")
    return (
        ending.value if ending.how == "returned" else Solution("error", f"its process ended with code {ending.value}")
    )
