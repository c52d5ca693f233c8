"""Every kind and command at three sizes: `python benchmarks/product.py python|commands [KIND...] [--seed N]`.

Each cell is seconds, for one run on a generated instance. A dash marks what the kind, or the size, does not offer.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from timing import timed

import optdeceive as od

SMALLEST = {"randomize": 1_000, "deceive-mdp": 1_000, "preference": 500, "deceive": 10_000, "irl": 100}
SMALLEST |= {"stealth": 100, "robust": 100, "evaluate": 10_000, "radar-cloud": 5}
FORMATS = "mps", "cbf", "nl"


def sizes(kind):
    least = SMALLEST.get(kind, max(10, od.KINDS[kind].problem.sizes[1]))
    return least, 10 * least, 100 * least


def offered(work):
    try:
        return timed(work)[0]
    except od.InputError:
        return None


def in_python(kind, size, seed, folder):
    from optdeceive.io.results import save_plot

    times, marks = {}, {}
    times["generate"], file = timed(lambda: od.generate(kind, folder, size, seed))
    times["read"], problem = timed(lambda: od.load(file))
    began = time.perf_counter()
    result = od.solve(problem, progress=lambda stage: marks.update({stage: time.perf_counter()})).require_answer()
    times["solve"], times["check"] = marks["checking"] - began, time.perf_counter() - marks["checking"]
    times["write"], saved = timed(lambda: (str(result), od.save_result(result, folder / "out"))[1])
    times["verify"] = timed(lambda: od.load_result(problem, saved))[0]
    times["plot"] = timed(lambda: save_plot(result.plot, folder / "plot.png", ()))[0]
    times["sample"] = offered(lambda: result.sample(None if hasattr(problem, "horizon") else 100))
    times["build"] = offered(problem.program)
    return times


def command(*arguments):
    """The seconds and the peak in GB, or None if the command does not apply."""
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    child = subprocess.Popen([sys.executable, "-m", "optdeceive", *map(str, arguments)], **quiet)
    seconds, (_, status, usage) = timed(lambda: os.wait4(child.pid, 0))
    code = os.waitstatus_to_exitcode(status)
    assert code in (0, 2), arguments
    return (None, None) if code else (seconds, usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e9)


def by_commands(kind, size, seed, folder):
    file, saved = folder / f"{kind}-{size}-{seed}.yaml", folder / "out/result.json"
    times = {"generate": command("generate", kind, folder, "--size", size, "--seed", seed)[0]}
    times["solve"], times["its GB"] = command("solve", file, "--out", folder / "out", "--plot", folder / "plot.png")
    times["verify"] = command("verify", file, saved)[0]
    times["sample"] = command("sample", file, saved, "--steps", 3, "--out", folder / "roster.csv")[0]
    times["export"] = next(filter(None, (command("export", file, folder / f"x.{end}")[0] for end in FORMATS)), None)
    times["frontier"] = command("frontier", file, "--points", 3)[0]
    times["compare"] = command("compare", file, "--solvers", "structured", "--out", folder / "study")[0]
    return times


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("through", choices=["python", "commands"])
    parser.add_argument("kinds", nargs="*", metavar="KIND", default=od.KINDS)
    parser.add_argument("--seed", type=int, default=1)
    given, header = parser.parse_args(), True
    measure = in_python if given.through == "python" else by_commands
    for kind in given.kinds:
        warming = sizes(kind)[1:2] if given.through == "python" else ()  # imports, and the loading of kernels
        for run, size in enumerate((*warming, *sizes(kind)), -len(warming)):
            with tempfile.TemporaryDirectory() as folder:
                times = measure(kind, size, given.seed + (run < 0), Path(folder))
            if header:
                header = print(f"| kind | size | {' | '.join(times)} |\n{'|---' * (len(times) + 2)}|")
            if run >= 0:
                cells = ("-" if cell is None else f"{cell:.2g}" for cell in times.values())
                print(f"| `{kind}` | {size:,} | {' | '.join(cells)} |", flush=True)
