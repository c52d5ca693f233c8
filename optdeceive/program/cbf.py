"""The Conic Benchmark Format: A x + b lies in a product of cones."""

from collections.abc import Iterator

import numpy as np
from scipy import sparse

from optdeceive.core.arrays import Floats, Ints
from optdeceive.io.tables import number_cells
from optdeceive.program.names import names
from optdeceive.program.program import Program


def cbf_lines(program: Program) -> Iterator[str]:
    linear, entropy = program.matrices(), program.entropy
    count, extra = len(linear.cost), len(entropy.top) if entropy else int(bool(program.squares))
    unit = sparse.eye_array(count + extra, format="csr")
    matrix = sparse.vstack([linear.matrix @ unit[:count], unit[:count]], format="csr")
    lower, upper = np.r_[linear.row_lower, linear.lower], np.r_[linear.row_upper, linear.upper]
    sides = {
        "L=": (lower == upper, lower),
        "L+": ((lower < upper) & np.isfinite(lower), lower),
        "L-": ((lower < upper) & np.isfinite(upper), upper),
    }
    cones = [f"{cone} {rows.sum()}" for cone, (rows, _) in sides.items() if rows.any()]
    blocks = [matrix[np.flatnonzero(rows)] for rows, _ in sides.values()]
    constants = [-bound[rows] for rows, bound in sides.values()]
    if entropy:
        # (q, p, t) in EXP means q ≥ p exp(t / p), so the extra variable t is at most −p log(p / q).
        bottom = sparse.csr_array((extra, count + extra)) if entropy.bottom is None else unit[entropy.bottom]
        triples = np.arange(3 * extra).reshape(3, extra).T.ravel()
        blocks.append(sparse.vstack([bottom, unit[entropy.top], unit[count:]], format="csr")[triples])
        constants.append(np.tile([float(entropy.bottom is None), 0.0, 0.0], extra))
        cones += ["EXP 3"] * extra
        if entropy.at_most is not None:
            blocks.append(unit[[entropy.at_most]] + sparse.csr_array(np.ones((1, extra))) @ unit[count:])
            constants.append(np.zeros(1))
            cones.append("L+ 1")
    if program.squares:
        # (p, q, y) in QR means 2 p q ≥ y · y, so the extra variable t is at most −y · y.
        roots = program.squares.over(count + 1)
        blocks += [-unit[count:], sparse.csr_array((1, count + 1)), roots]
        constants.append(np.r_[0, 0.5, np.zeros(roots.shape[0])])
        cones.append(f"QR {roots.shape[0] + 2}")
    limited = entropy is not None and entropy.at_most is not None
    whole = sparse.vstack(blocks, format="coo")

    yield "# The format has no names, so these comments give them. Any further variables are convex terms."
    yield from (f"# {column} {name}" for column, name in enumerate(names(program.variable_blocks.values())))
    yield f"\nVER\n3\n\nOBJSENSE\n{'MAX' if program.sense > 0 else 'MIN'}"
    yield f"\nVAR\n{count + extra} 1\nF {count + extra}"
    yield f"\nCON\n{whole.shape[0]} {len(cones)}"
    yield from cones
    yield from _section("OBJACOORD", np.r_[linear.cost, np.full(extra, 0.0 if limited else program.sense)])
    yield from _section("ACOORD", whole.data, whole.row, whole.col)
    yield from _section("BCOORD", np.concatenate(constants))


def _section(keyword: str, values: Floats, *coordinates: Ints) -> Iterator[str]:
    used = np.flatnonzero(values)
    if len(used):
        yield f"\n{keyword}\n{len(used)}"
        columns = [number_cells(axis[used]) for axis in (*(coordinates or [np.arange(len(values))]), values)]
        yield "\n".join(map(" ".join, zip(*columns, strict=True)))
