import math
import shutil
import sys
from pathlib import Path

import pytest
from click.testing import CliRunner

from optdeceive.cli.main import main
from optdeceive.core import compiled
from optdeceive.markov import process

ROOT = Path(__file__).parents[1]


@pytest.fixture(scope="session", autouse=True)
def own_kernel_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("OPTDECEIVE_CACHE", str(tmp_path_factory.mktemp("kernels")))
        yield


@pytest.fixture(autouse=True)
def figures_closed():
    yield
    if pyplot := sys.modules.get("matplotlib.pyplot"):
        pyplot.close("all")


@pytest.fixture
def work(tmp_path, monkeypatch):
    """An empty working folder, with a copy of the instances in it."""
    shutil.copytree(ROOT / "instances", tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)
    return tmp_path


@pytest.fixture
def cli(work):
    def run(line, code=0):
        outcome = CliRunner().invoke(main, line, catch_exceptions=False)
        assert outcome.exit_code == code, outcome.output
        return outcome.stderr if code == 2 else outcome.stdout or outcome.stderr

    return run


@pytest.fixture
def public_data():
    folder = ROOT.parent / "shared" / "data"
    if not folder.is_dir():
        pytest.skip("the public data are not here")
    return folder


@pytest.fixture
def public_models(public_data):
    return public_data / "models"


@pytest.fixture(params=["python", "numba"])
def kernels(request, monkeypatch):
    """Runs a test twice: with the loops over choices interpreted, and compiled."""
    monkeypatch.setattr(compiled, "PYTHON_STEPS", math.inf if request.param == "python" else -1)
    return request.param


@pytest.fixture(params=["numpy", "numba"])
def backend(request, monkeypatch):
    """Runs a test twice, the second time with the compiled kernels on even the smallest process."""
    if request.param == "numba":
        monkeypatch.setattr(process, "SMALL_STATES", 0)
    return request.param
