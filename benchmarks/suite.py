"""The standard comparison of solvers: `python benchmarks/suite.py FOLDER`. Run it again to resume."""

import sys
from pathlib import Path

import optdeceive as od

SOLVERS = ["structured", "highs", "clarabel", "scs", "pyomo:highs", "pyomo:pounce"]

folder = Path(sys.argv[1])
if not (instances := folder / "instances").exists():
    od.generate_suite(instances, seed=1)
print(od.compare(sorted(instances.glob("*.yaml")), folder, SOLVERS, time_limit=10))
print(od.compare(sorted(instances.glob("randomize-[0-9]*.yaml")), folder / "lps", SOLVERS, "brlp", time_limit=10))
