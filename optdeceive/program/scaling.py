"""Scaling by powers of two, which is exact. Solvers' tolerances are absolute, and users' units arbitrary."""

from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse

from optdeceive.core.arrays import Floats, Sparse, largest
from optdeceive.program.program import Program, Solution

SMALLEST_KEPT = 1e-8  # HiGHS drops coefficients of 1e-9 and below
LARGEST_LIFTED = 1e6
LARGEST_KEPT = 1e12  # and refuses those of 1e15 and above


def _power_of_two(values: Floats) -> Floats:
    return np.exp2(np.round(np.log2(values)))


def row_scales(matrix: Sparse, normalise: bool) -> Floats:
    """Factors that keep each row's coefficients where solvers accept them, and with `normalise` near 1."""
    filled = np.diff(matrix.indptr) > 0
    high, low = np.ones(len(filled)), np.ones(len(filled))
    if filled.any():
        sizes, begins = np.abs(matrix.data), matrix.indptr[:-1][filled]
        high[filled], low[filled] = np.maximum.reduceat(sizes, begins), np.minimum.reduceat(sizes, begins)
    usual = np.where(normalise | (high > LARGEST_KEPT), 1 / high, 1.0)
    lifted = np.minimum(SMALLEST_KEPT / np.maximum(low, 1e-300), LARGEST_LIFTED / high)
    return _power_of_two(np.maximum(usual, lifted))


def _rows_times(matrix: Sparse, factors: Floats) -> Sparse:
    values = matrix.data * factors.repeat(np.diff(matrix.indptr))
    return sparse.csr_array((values, matrix.indices, matrix.indptr), matrix.shape)


@dataclass(frozen=True)
class Scaled:
    """A program in better units, and the way back."""

    program: Program
    rows: Floats
    objective: float

    def restore(self, solution: Solution) -> Solution:
        duals = None if solution.duals is None else solution.duals * self.rows / self.objective
        return replace(solution, duals=duals, bound=None if solution.bound is None else solution.bound / self.objective)


def scale(program: Program, normalise: bool) -> Scaled:
    linear = program.matrices()
    rows, objective = row_scales(linear.matrix, normalise), 1.0
    if normalise and not (program.entropy or program.squares) and linear.cost.any():
        typical = np.median(np.abs(linear.cost[linear.cost != 0]))  # one huge penalty must not drown the rest
        objective = float(_power_of_two(1 / np.maximum(typical, largest(linear.cost) / LARGEST_LIFTED)))
    blocks = {}
    for name, block in program.row_blocks.items():
        factors = rows[block.span]
        terms = {variables: _rows_times(matrix, factors) for variables, matrix in block.terms.items()}
        blocks[name] = replace(block, terms=terms, lower=block.lower * factors, upper=block.upper * factors)
    costs = {variables: cost * objective for variables, cost in program.linear.items()}
    return Scaled(replace(program, row_blocks=blocks, linear=costs), rows, objective)
