"""Every operation that the compiler supports, against NumPy, at ordinary and extreme arguments."""

from pathlib import Path

import numpy as np
import pytest
from scipy import special, stats

import optdeceive as od
from optdeceive.dynamics.compiler import cpu, noise
from optdeceive.dynamics.compiler.functions import FUNCTIONS
from optdeceive.dynamics.compiler.graph import REAL, Node, node, record
from optdeceive.dynamics.compiler.lowering import Stage
from optdeceive.dynamics.compiler.operations import UFUNCS
from optdeceive.dynamics.compiler.traced import Traced, as_array
from optdeceive.dynamics.rollouts import Interpreted, Stream
from tests.simulators import walk

PRECISIONS = ["float64", "float32"]
ULPS = {"power": 64, "float_power": 64}  # its error grows with |y log x|, up to where the library takes over


def compiled(function, x):
    """The function of the last axis of x, by a kernel."""
    inputs, parameters = Traced(np.array([[Node("input", REAL, detail=("row", at)) for at in range(x.shape[1])]])), []
    outputs = [node(item) for item in as_array(function(inputs)).items.flat]
    stage = Stage(record([*inputs.items[0], node(0), *outputs], parameters), x.shape[1], 0, False)
    rows, given = (
        np.zeros((x.shape[1] + 1 + len(outputs), -(-len(x) // 64) * 64), x.dtype),
        np.array(parameters, x.dtype),
    )
    rows[: x.shape[1], : len(x)], ids = x.T, np.zeros(rows.shape[1], np.uint32)
    cpu.kernel(stage, x.dtype)(rows, ids, given, given, len(ids), 0, 1, 0, 0, 0)
    return rows[x.shape[1] + 1 :, : len(x)].T


def arguments(precision, count):
    facts, random = np.finfo(precision), np.random.default_rng(0)
    edges = [0, facts.smallest_subnormal, facts.tiny / 3, facts.tiny, 1e-20, facts.eps, 0.1, 0.5, 1 - facts.epsneg, 1]
    edges += [1 + facts.eps, 1.5, 2, 2.5, 3, 8, np.pi / 2, np.pi, 20, 40, 88, 89.2, 103, 709, 710.3, 745, 65536, 1e9]
    edges += [2.0**facts.nmant + 1, 1e22, facts.max**0.5, facts.max / 2, facts.max, np.inf, np.nan]
    edges = np.array(edges, precision)
    grid = np.stack(np.meshgrid(*[np.r_[edges, -edges]] * count), axis=-1).reshape(-1, count)
    shape, top = (4000, count), np.log(facts.max) - 1
    spread = np.exp(random.uniform(-top, top, shape)) * random.choice([-1, 1], shape)
    near_zeros = np.pi / 2 * np.rint(np.exp(random.uniform(0, 32, shape)))
    ordinary = [random.normal(0, scale, shape) for scale in (0.5, 5, 300)]
    return np.vstack([grid, spread, near_zeros, *ordinary]).astype(precision)


def assert_close(found, wanted, x, ulps):
    facts = np.finfo(found.dtype)
    fine = np.isclose(found, wanted, rtol=ulps * facts.eps, atol=2 * facts.smallest_subnormal, equal_nan=True)
    assert fine.all(), list(zip(x[~fine], found[~fine], wanted[~fine], strict=True))[:5]


@pytest.mark.parametrize("precision", PRECISIONS)
@pytest.mark.parametrize("name", sorted(UFUNCS))
@np.errstate(all="ignore")
def test_each_ufunc(name, precision):
    ufunc = getattr(np, name, None) or getattr(special, name)
    x, logical = arguments(precision, ufunc.nin), name.startswith("bitwise") or name == "invert"

    def function(x):
        return ufunc(*((x[..., at] > 1 if logical else x[..., at]) for at in range(ufunc.nin)))

    exact = function(x if name in ("floor_divide", "expit") else x.astype(float)).astype(precision)
    found = compiled(function, x)[:, 0]
    if name == "logaddexp":  # it cancels near 0, in NumPy too
        found, exact = (np.where(np.abs(exact) < 0.5, part + 2, part) for part in (found, exact))
    if name == "erfc":  # SciPy's own is less exact than the C library's
        found, exact = found + 1, exact + 1
    assert_close(found, exact, x, ULPS.get(name, 4))


@pytest.mark.parametrize("precision", PRECISIONS)
@pytest.mark.parametrize("exponent", [-8, -2, -1, -0.5, 0, 0.5, 1, 1.5, 2, 3, 8, 9, 0.3])
@np.errstate(all="ignore")
def test_constant_powers(exponent, precision):
    x = arguments(precision, 1)
    exact = (x.astype(float) ** float(np.dtype(precision).type(exponent))).astype(precision)
    kept = ~np.isneginf(x[:, 0])  # NumPy's own answer there depends on the exponent's type
    assert_close(compiled(lambda x: x**exponent, x)[kept, 0], exact[kept, 0], x[kept], 64)


def filled(x):
    out = np.empty_like(x)
    out[..., :2], out[..., 2] = x[..., 1:], 7
    out[out > 1] = 1
    out[..., 0] += x[..., 0]
    return out


MATRIX = np.arange(9.0).reshape(3, 3) - 3
FORMULAS = {
    "where": lambda x: np.where(x > 0, x, np.where(x < -1, True, x > -0.5)),
    "select": lambda x: np.select([x < -1, x > 1], [-x, 2.0], 5),
    "choose": lambda x: np.choose((x[:, 0] > 0).astype(int), [x[:, 1], x[:, 2]]),
    "clip": lambda x: np.clip(x, -1, x[:, :1]) + x.clip(min=0) + np.clip(x, None, 2),
    "round": lambda x: np.round(x) + np.around(np.clip(x, -9, 9), 1) + x.round(),
    "interp": lambda x: np.interp(x, [-1, 0, 2], [3, -1, 4]),
    "sum": lambda x: np.sum(x, axis=-1) + (x > 0).sum(1) + (x[:, None] * x[:, :, None]).sum(axis=(1, 2)),
    "prod": lambda x: np.prod(x, axis=-1, keepdims=True),
    "max": lambda x: np.stack([np.max(x, -1), x.min(axis=1), np.amax(x, 1), np.amin(x, 1)], axis=1),
    "any": lambda x: np.column_stack([(x > 0).any(-1), np.all(x > 0, axis=1), np.count_nonzero(x, axis=1)]),
    "cumsum": lambda x: np.cumsum(x, axis=1) + x.mean(-1, keepdims=True),
    "norm": lambda x: np.column_stack([np.linalg.norm(x, order, axis=-1) for order in (None, 1, 2, np.inf)]),
    "argmax": lambda x: np.column_stack([np.argmax(x, axis=1), x.argmin(-1)]),
    "like": lambda x: np.hstack([filled(x), np.zeros_like(x) + np.ones_like(x), np.full_like(x, 2)]),
    "truths": lambda x: np.hstack([(x > 0) + (x > 1), (x > 0) * (x > 1), (x > 0) * 2, x.astype(bool), -x * (x < 0)]),
    "matmul": lambda x: x @ MATRIX + (MATRIX @ x.T).T + np.dot(x, MATRIX) + x.dot(MATRIX[0])[:, None],
    "einsum": lambda x: np.einsum("ni,ij,nj->n", x, MATRIX, x) + np.inner(x, MATRIX[0]),
    "tensordot": lambda x: np.tensordot(x, MATRIX, 1) + np.outer(x[:, 0], MATRIX[0]),
    "cross": lambda x: np.cross(x, np.roll(x, 1, axis=1)),
    "diff": lambda x: np.diff(x) + np.trace(x[:, None] * x[:, :, None], axis1=1, axis2=2)[:, None],
    "shapes": lambda x: np.concatenate([np.flip(x, 1), np.tile(x, 2), np.moveaxis(x, 0, 1).T, x[:, [2, 0]]], axis=-1),
}


@pytest.mark.parametrize("name", FORMULAS)
@np.errstate(all="ignore")
def test_each_function(name):
    edges = [0, -1, 2, 1e-300, -1e100, np.inf, -np.inf, np.nan]
    x = np.vstack(
        [np.random.default_rng(0).normal(0, 2, (200, 3)), np.stack(np.meshgrid(*[edges] * 3), -1).reshape(-1, 3)]
    )
    exact, found = FORMULAS[name](x).reshape(len(x), -1), compiled(FORMULAS[name], x)
    assert found[:200] == pytest.approx(exact[:200], rel=1e-12, abs=1e-12)
    if name not in ("matmul", "einsum", "tensordot", "sum", "diff"):  # whose sums may come in any order
        assert np.allclose(found, exact, rtol=1e-14, atol=1e-14, equal_nan=True)


def test_no_function_is_left_untested():
    written = "".join(Path(__file__).with_name(f"test_{name}.py").read_text() for name in ("operations", "tracing"))
    assert [name for name in FUNCTIONS if f".{name}(" not in written] == []


def test_philox_gives_its_published_answers():
    assert noise.philox([0] * 4, [0] * 2) == [0x6627E8D5, 0xE169C58D, 0xBC57AC4C, 0x9B00DBD8]
    counter, key = [0x243F6A88, 0x85A308D3, 0x13198A2E, 0x03707344], [0xA4093822, 0x299F31D0]
    assert noise.philox(counter, key) == [0xD16CFE09, 0x94FDCCEB, 0x5001E420, 0x24126EA1]


def test_the_kernel_draws_from_philox():
    simulator, seed, stream = walk(reference=lambda t, x: od.Uniform(0, 1)), 2**63 + 5, 2**40 + 3
    found = Interpreted(simulator, np.dtype(float)).noise(np.array([2**32 - 1], np.uint32), 6, Stream(seed, stream))
    assert found == ((noise.philox([2**32 - 1, 1, 3, 2**8], [5, 2**31])[2] >> 1) + 0.5) / 2**31


@pytest.mark.parametrize("precision", PRECISIONS)
@pytest.mark.parametrize(("law", "name"), [(od.Gaussian, "norm"), (od.Uniform, "uniform")])
def test_the_noise_has_its_law_and_is_independent(law, name, precision):
    simulator = walk(start=[0, 0, 0], reference=lambda t, x: law([0, 0, 0], 1))
    source, ids = Interpreted(simulator, np.dtype(precision)), np.arange(100_000, dtype=np.uint32)
    draws = np.hstack([source.noise(ids, t, Stream(1)) for t in range(5)]).astype(float)
    assert stats.kstest(draws.ravel(), name).pvalue > 1e-3
    both = np.hstack([draws, (draws - draws.mean()) ** 2, np.roll(draws, 1, axis=0)])
    assert np.abs(np.corrcoef(both.T) - np.eye(45)).max() < 0.025
