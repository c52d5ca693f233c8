"""The GPU's kernels: on a GPU where there is one, and otherwise built as C++ behind a stand-in for CuPy."""

import ctypes
import shutil
import subprocess
import sys
from types import SimpleNamespace

import numpy as np
import pytest

import optdeceive as od
from optdeceive.dynamics.compiler import gpu
from optdeceive.dynamics.compiler.lowering import lower
from optdeceive.dynamics.compiler.operations import IN_C
from optdeceive.dynamics.compiler.tracing import trace
from tests.simulators import model, walk

PRELUDE = """
#include <bit>
#include <math.h>
#define __global__
#define __float_as_uint std::bit_cast<unsigned int, float>
#define __uint_as_float std::bit_cast<float, unsigned int>
#define __double_as_longlong std::bit_cast<long long, double>
#define __longlong_as_double std::bit_cast<double, long long>
struct { unsigned int x; } blockIdx, blockDim, threadIdx;
"""
LAUNCH = """
extern "C" void launch(wide blocks, wide threads, real* r, unsigned int* i, real* p, real* t, wide* n) {
    blockDim.x = threads;
    for (blockIdx.x = 0; blockIdx.x < blocks; blockIdx.x++)
        for (threadIdx.x = 0; threadIdx.x < threads; threadIdx.x++)
            roll_out(r, i, p, t, n[0], n[1], n[2], n[3], n[4], n[5]);
}
"""
TABLE = np.arange(5.0)


class OnDevice:
    """Like CuPy's arrays, it cannot be mixed with NumPy's."""

    __array_ufunc__ = None

    def __init__(self, held):
        self.held, self.shape = held, held.shape

    def __array__(self, *_, **__):
        raise TypeError("an implicit copy to the host")

    def __len__(self):
        return len(self.held)

    def __getitem__(self, key):
        return OnDevice(self.held[key])

    def __setitem__(self, key, value):
        self.held[key] = value.held

    def take(self, indices, axis):
        return OnDevice(self.held.take(indices.held, axis))

    def get(self):
        return self.held.copy()


def stand_in(folder):
    def raw_kernel(source, name, options):
        library = folder / f"{abs(hash(source))}.so"
        command = ["g++", "-std=c++20", "-O1", "-ffp-contract=off", "-shared", "-fPIC", "-xc++", "-", "-o", library]
        subprocess.run(command, input=PRELUDE + source + LAUNCH, text=True, check=True)

        def launch(grid, block, arguments):
            assert all(array.held.flags.c_contiguous for array in arguments[:4])
            assert all(type(number) is np.uint64 for number in arguments[4:])
            arrays = [*(array.held for array in arguments[:4]), np.array(arguments[4:])]
            ctypes.CDLL(library).launch(*map(ctypes.c_uint64, (*grid, *block)), *(array.ctypes for array in arrays))

        return launch

    def on_device(make):
        return lambda *given, **named: OnDevice(make(*given, **named))

    makers = {make.__name__: on_device(make) for make in (np.asarray, np.empty, np.arange)}
    cuda = SimpleNamespace(Device=lambda: SimpleNamespace(compute_capability="90"))
    return SimpleNamespace(RawKernel=raw_kernel, cuda=cuda, **makers)


@pytest.fixture
def device(monkeypatch, tmp_path):
    try:
        gpu.require_gpu()
    except od.InputError:
        if not shutil.which("g++"):
            pytest.skip("there is no GPU, and no g++ to stand in for one")
        monkeypatch.setitem(sys.modules, "cupy", stand_in(tmp_path))


def every_operation():
    def cost(t, x, u):
        a, b = np.tanh(x[:, 0]), 1e7 * x[:, 1]
        parts = [getattr(np, name)(*[a, b][: getattr(np, name).nin]) for name in IN_C if hasattr(np, name)]
        parts += [np.sin(b * 1e9), b % 3, np.abs(a) ** b, TABLE[(a > 0).astype(int)], ~(a > 0) ^ (b > 0), t * a]
        return sum(np.where(np.isfinite(part), part, 0) for part in parts)

    return walk(6, start=[0.3, 0.1, 0], cost=cost, reference=lambda t, x: od.Gaussian([0, 0, 0], 1))


@pytest.mark.parametrize("precision", ["float64", "float32"])
@pytest.mark.parametrize("name", ["unicycle", "cart_pole", "quadrotor", "every operation"])
def test_it_agrees_with_the_cpu(name, precision, device):
    simulator = every_operation() if name == "every operation" else model(name)
    rollouts, wanted = simulator.compile(precision, "gpu"), simulator.compile(precision).costs(1000, 7)
    assert rollouts.backend == "cupy"
    tolerance = 1e-5 * (name == "every operation")  # only the functions of the C library may differ
    assert rollouts.costs(1000, 7) == pytest.approx(wanted, rel=tolerance, abs=tolerance)


@pytest.mark.parametrize("method", ["smc", "batch", "online"])
def test_each_method_gives_the_answer_of_the_cpu(method, device):
    far = walk(10, cost=None, final_cost=lambda x: (x[:, 0] - (14 if method == "smc" else 2)) ** 2 / 4)
    problem = od.Deceive(far, weight=1, samples=20_000 if method == "smc" else 2000, episodes=3)
    here, there = od.solve(problem, method), od.solve(problem.replace(device="gpu"), method)
    assert (there.backend, there.metrics) == ("cupy", here.metrics) and od.verify(problem, there)
    actions = [od.Controller(far, 9, samples=100, seed=1, device=place).act(3, [1.0]) for place in ("cpu", "gpu")]
    assert actions[0] == actions[1]


def test_the_search_and_the_steering_give_the_answer_of_the_cpu(device):
    rare = walk(4, cost=None, final_cost=lambda x: 40 * (abs(x[:, 0] - 11) > 0.5))
    problem = od.Deceive(rare, weight=1, samples=20_000, episodes=3)
    here, there = od.solve(problem), od.solve(problem.replace(device="gpu"))
    assert "steered" in there.message
    assert (there.backend, there.metrics) == ("cupy", here.metrics)


def test_faults_are_named_there_too(device):
    with pytest.raises(od.InputError, match=r"`cost` gives NaN .* at step 1"):
        walk(2, cost=lambda t, x, u: np.sqrt(x[:, 0] + 3)).compile(device="gpu").costs(10_000)
    with pytest.raises(od.InputError, match=r"cannot be compiled for the GPU: in `cost`.* uses sort"):
        walk(cost=lambda t, x, u: np.sort(x)[:, 0]).compile(device="gpu")


@pytest.mark.skipif(not shutil.which("nvcc"), reason="NVIDIA's compiler is not here")
@pytest.mark.parametrize("precision", ["float64", "float32"])
def test_nvidia_s_compiler_accepts_it(precision, tmp_path):
    dtype, path = np.dtype(precision), tmp_path / "kernel.cu"
    path.write_text(gpu.source(lower(trace(every_operation()).runs[0].stage, dtype), dtype))
    subprocess.run(["nvcc", "--cubin", "-ftz=true", *gpu.OPTIONS, path, "-o", tmp_path / "kernel.cubin"], check=True)


def test_asking_for_a_missing_gpu_is_a_clear_error(cli, monkeypatch):
    monkeypatch.setitem(sys.modules, "cupy", None)
    assert (
        "there is no GPU to use" in (message := cli("solve unicycle.yaml --set device=gpu", 2)) and "[gpu]" in message
    )
