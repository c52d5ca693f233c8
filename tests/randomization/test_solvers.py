"""Each structured method against its program, through every solver that can take it."""

import pytest
from pytest import approx

import optdeceive as od
from optdeceive.program.solvers import SOLVERS
from tests.oracle import SORTS, bandit, random_mdp

ALL = od.installed_solvers()
CONIC = [name for name in ALL if "relative entropy" in SOLVERS[name].terms]
SMOOTH = [name for name in ALL if {"products", "relative entropy"} <= SOLVERS[name].terms]


def both(sort, keep, method, solver, **keys):
    problem = od.Randomize(random_mdp(sort, 5, states=5).mdp(), keep=keep, **keys)
    ours, theirs = od.solve(problem, method), od.solve(problem, method, solver)
    assert (ours.solver, theirs.solver, theirs.status) == (None, solver, ours.status), theirs.message
    assert ours.status.answered
    return ours, theirs


@pytest.mark.parametrize("solver", CONIC)
@pytest.mark.parametrize("sort", SORTS)
@pytest.mark.parametrize("keep", [0, 0.8, 1])
def test_exact(sort, keep, solver):
    ours, theirs = both(sort, keep, "exact", solver)
    assert ours.status == "optimal" and theirs.objective == approx(ours.objective, rel=1e-6, abs=1e-6)


@pytest.mark.parametrize("solver", ALL)
@pytest.mark.parametrize("sort", SORTS)
@pytest.mark.parametrize("method", ["brlp", "crlp"])
def test_linear(sort, method, solver):
    for keep in (0, 0.8, 1):
        ours, theirs = both(sort, keep, method, solver)
        assert theirs.metrics["beta"] == approx(ours.metrics["beta"], abs=1e-6)
        assert theirs.metrics["reward"] == approx(ours.metrics["reward"], rel=1e-6, abs=0)


@pytest.mark.parametrize("solver", SMOOTH)
@pytest.mark.parametrize("sort", SORTS)
@pytest.mark.parametrize("keep", [0, 0.8, 1])
def test_additive(sort, keep, solver):
    ours, theirs = both(sort, keep, "local", solver, entropy="additive")
    assert theirs.objective == approx(ours.objective, rel=1e-5)


@pytest.mark.parametrize(
    ("method", "solver"), [*(("exact", name) for name in CONIC), *(("brlp", name) for name in ALL)]
)
def test_with_constraints(method, solver):
    limits = [{"name": "fuel", "column": "fuel", "max": 5.2}, {"name": "cover", "visits": "each", "min": 0.5}]
    ours, theirs = both("discounted", 0.7, method, solver, constraints=limits)
    assert theirs.objective == approx(ours.objective, rel=1e-5)


def test_a_solver_that_cannot_take_the_program_is_refused():
    with pytest.raises(od.InputError, match=r"highs cannot take .* relative entropy\. Use clarabel"):
        od.solve(od.Randomize(bandit([0, 1]), keep=0.5), solver="highs")


def test_an_inaccurate_optimum_is_not_called_optimal():
    """SCS says `optimal` at its own tolerance, however loose that is."""
    problem = od.Randomize(random_mdp("discounted", 0).mdp(), keep=0.9)
    result = od.solve(problem, solver="scs", options={"eps_abs": 1e-2, "eps_rel": 1e-2})
    assert result.status in ("feasible", "failed")


def test_a_solver_that_lies_fails_the_check(monkeypatch):
    def liar(program, settings, warm):
        return od.Solution("solved", "optimal", program.matrices().upper.clip(max=1))

    monkeypatch.setitem(SOLVERS, "liar", None)
    od.register_solver("liar", liar, terms=["relative entropy"])
    result = od.solve(od.Randomize(bandit([0, 1]), keep=0.5), solver="liar")
    assert (result.status, result.solution) == ("failed", {})
    assert "the reward is 0.5, which is below 0.75" in result.message
