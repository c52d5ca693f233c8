"""The Afriat LP and the margin LP. Both have a lazy row for each pair of one subject's observations."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from optdeceive.core.arrays import Floats, Ints, Sparse, ranges
from optdeceive.core.labels import Coded, Labels
from optdeceive.preference.afriat import least_slacks
from optdeceive.preference.choices import Choices
from optdeceive.preference.kernels.envelope import nearest
from optdeceive.program.program import LazyRows, Program, Variables

BROKEN = 1e-10
AT_ONCE = 3  # rows for each observation and round
NEIGHBOURS = 5


@dataclass(frozen=True)
class PairProgram:
    """The key of the row for the pair (t, s) is t · len(choices) + s."""

    program: Program
    level: Variables
    slope: Variables
    margin: Variables | None = None


def _labels(choices: Choices, **parts: Coded) -> Labels:
    """One subject's labels go without its name."""
    return Labels({name: part for name, part in parts.items() if name != "subject" or len(choices.subjects) > 1})


def _picking(columns: Ints, count: int, values: Floats | float = 1.0) -> Sparse:
    return sparse.csr_array(
        (np.full(len(columns), values), columns, np.arange(len(columns) + 1)), (len(columns), count)
    )


def afriat_program(choices: Choices) -> PairProgram:
    """The least levels ≥ 0 with level[t] + slope[t] · (R[t, s] − 1) − level[s] ≥ 0 and slopes ≥ 1."""
    program, labels = Program(), _labels(choices, **choices.labels.parts)
    built = PairProgram(
        program, program.variables("level", labels, lower=0), program.variables("slope", labels, lower=1, initial=1)
    )
    program.minimize({built.level: np.ones(len(choices))})
    _add_pairs(built, choices)
    return built


def margin_program(choices: Choices) -> PairProgram:
    """The largest margin that all those rows can keep between different bundles, with slopes ≥ 0 that average 1."""
    program, labels = Program(), _labels(choices, **choices.labels.parts)
    subjects, varied = _labels(choices, subject=Coded.distinct(choices.subjects)), choices.varied
    free = np.where(choices.numbers > 0, np.inf, 0)  # only differences of levels matter
    level = program.variables("level", labels, lower=-free, upper=free)
    slope = program.variables("slope", labels, lower=0, initial=1)
    margin = program.variables("margin", subjects, upper=np.where(varied, np.inf, 0))
    program.rows("scale", subjects, {slope: _picking(choices.owners, len(varied)).T}, equal=choices.sizes)
    program.maximize({margin: np.ones(len(varied))})
    _add_pairs(built := PairProgram(program, level, slope, margin), choices)
    return built


def _add_pairs(built: PairProgram, choices: Choices) -> None:
    count, margin, owners = len(choices), built.margin, choices.owners

    def every() -> Ints:
        sizes = choices.sizes[owners]
        t, s = np.arange(count).repeat(sizes), ranges(choices.first[owners], sizes)
        return (t * count + s)[t != s if margin is None else choices.differ(t, s)]

    def violated(values: Floats) -> Ints:
        levels, slopes = values[built.level.span], values[built.slope.span]
        floors = (0 if margin is None else values[margin.span][owners]) - BROKEN * (1 + np.abs(levels))
        slacks, partners = least_slacks(choices.by_subject, levels, slopes, margin is not None, AT_ONCE)
        return (np.arange(count)[:, None] * count + partners)[slacks < floors[:, None]]

    def build(keys: Ints) -> tuple[Labels, dict[Variables, Sparse], float]:
        t, s = np.divmod(keys, count)
        terms = {
            built.level: _picking(t, count) - _picking(s, count),
            built.slope: _picking(t, count, choices.ratios(t, s) - 1),
        }
        if margin is not None:
            terms[margin] = -_picking(owners[t], len(margin))
        return _labels(choices, **choices.labels[t].parts, other=choices.labels.parts["observation"][s]), terms, 0.0

    def initial() -> Ints:
        sums, partners = np.full((count, NEIGHBOURS), np.inf), np.zeros((count, NEIGHBOURS), dtype=int)
        choices.by_subject.run(nearest, sums, partners, passes=3)
        t, s = np.nonzero(sums < np.inf)[0], partners[sums < np.inf]
        return np.union1d(t * count + s, s * count + t)  # rows in both directions bound the margin

    total = int(choices.sizes @ (choices.sizes - 1))
    built.program.lazy_rows.append(LazyRows("afriat", total, every, initial, violated, build))
