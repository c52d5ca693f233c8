"""The same programs on every solver, and the traps that each solver sets."""

import shutil
import time

import highspy
import numpy as np
import pytest
from pytest import approx

import optdeceive as od
from benchmarks.families import grid
from optdeceive.core.labels import Coded, Labels
from optdeceive.core.settings import Settings
from optdeceive.program import highs, solvers
from optdeceive.program.program import RelativeEntropy, Squares
from optdeceive.program.solvers import find_solver
from tests.oracle import random_mdp

ALL = [*(name for name in od.installed_solvers() if name != "scip"), "cvxpy:highs"]  # those that give duals


def named(*names):
    return Labels({"name": Coded.of(names)})


def solve(program, solver, **settings):
    return find_solver(solver).solve(program, Settings(**settings))


def diet(sense=1, unit=1.0, most=4.0):
    """Maximise 3x + 2y + z with x ≤ most, x + y + z = 10 and 1 ≤ z ≤ 7. The optimum is (4, 5, 1)."""
    program = od.Program()
    x = program.variables("x", named("x", "y", "z"), lower=0)
    program.rows("most", None, {x: np.array([unit, 0, 0])}, upper=most * unit)
    program.rows("whole", None, {x: np.ones(3)}, equal=10)
    program.rows("range", None, {x: np.array([0, 0, 1.0])}, lower=1, upper=7)
    program.rows("empty", None, {x: np.zeros(3)}, upper=1)
    (program.maximize if sense > 0 else program.minimize)({x: sense * np.array([3.0, 2, 1])})
    return program


@pytest.mark.parametrize("solver", ALL)
@pytest.mark.parametrize("sense", [1, -1])
def test_duals_have_one_convention(solver, sense):
    solution = solve(diet(sense), solver)
    assert (solution.status, solution.values) == ("solved", approx([4, 5, 1], abs=1e-6))
    assert solution.duals == approx(sense * np.array([1, 2, -1, 0]), abs=1e-6)


@pytest.mark.parametrize("solver", ALL)
@pytest.mark.parametrize("unit", [1e-12, 1e17])
def test_extreme_coefficients_are_kept(solver, unit):
    solution = solve(diet(unit=unit), solver)
    assert solution.values == approx([4, 5, 1], abs=1e-6) and solution.duals[0] == approx(1 / unit, rel=1e-5)


def test_tiny_coefficients_survive_in_to_highs_and_in_files(tmp_path):
    diet(unit=1e-12).write(tmp_path / "a.mps")
    from_file = highspy.Highs()
    from_file.readModel(str(tmp_path / "a.mps"))
    for model in (from_file, diet(unit=1e-12).to_highs()):
        model.run()
        assert model.getObjectiveValue() == approx(23)


@pytest.mark.parametrize("solver", ALL)
def test_an_infeasible_program_is_reported_and_raises_nothing(solver):
    assert solve(diet(most=-1), solver).status == "infeasible"


def test_nan_never_reaches_a_solver():
    program = diet()
    x = program.variable_blocks["x"]
    with pytest.raises(od.InputError, match="not finite"):
        program.rows("bad", None, {x: np.array([1, np.nan, 0])}, upper=1)
    with pytest.raises(od.InputError, match="NaN"):
        program.rows("worse", None, {x: np.ones(3)}, upper=np.nan)
    program.maximize({x: np.array([1, np.nan, 0])})
    with pytest.raises(od.InputError, match="not finite"):
        program.to_highs()


def test_highs_error_codes_raise(monkeypatch):
    with pytest.raises(od.InputError, match="refuses the option no_such=1"):
        solve(diet(), "highs", options={"no_such": 1})
    monkeypatch.setattr(highspy.Highs, "passModel", lambda *_: highspy.HighsStatus.kError)
    with pytest.raises(od.OptdeceiveError, match="could not load"):
        diet().to_highs()


def test_highs_time_limit_does_not_add_up_over_runs():
    model, limits = diet().to_highs(), []
    for _ in range(3):
        model.clearSolver()
        before = model.getRunTime()
        highs.run(model, Settings(deadline=time.perf_counter() + 1000))
        limits.append(model.getOptions().time_limit - before)
    model.getRunTime = lambda: 5000.0
    highs.run(model, Settings(deadline=time.perf_counter() + 1000))
    assert limits == approx([1000] * 3, abs=1) and model.getOptions().time_limit == approx(6000, abs=1)


def test_presolves_claim_of_infeasibility_is_retried(monkeypatch):
    run = highs.run

    def false_claim(model, settings):
        return run(model, settings) if model.getOptions().presolve == "off" else highspy.HighsModelStatus.kInfeasible

    monkeypatch.setattr(highs, "run", false_claim)
    assert solve(diet(), "highs").values == approx([4, 5, 1])


def test_a_warm_start_needs_no_pivots():
    problem, stuck = (
        od.Randomize(od.MDP.from_arrays(*grid(49, 0), discount=0.9), keep=0.5),
        Settings(options={"simplex_iteration_limit": 1, "presolve": "off"}),
    )
    program, solver = problem.program("brlp", beta=0.3), find_solver("highs")
    assert solver.solve(program, stuck).status == "limit"
    assert solver.solve(program, stuck, warm=solve(program, "highs")).status == "solved"


@pytest.mark.parametrize("solver", ["clarabel", "scs", "pounce"])
@pytest.mark.parametrize("bottom", [False, True])
def test_relative_entropy(solver, bottom):
    program = od.Program()
    x = program.variables("x", named("a", "b"), lower=0, initial=0.3)
    q = program.variables("q", named("a", "b"), lower=[1, 3], upper=[1, 3], initial=1)
    program.rows("whole", None, {x: np.ones(2)}, equal=1)
    program.minimize(plus=RelativeEntropy(x[:], q[:] if bottom else None))
    assert solve(program, solver).values[:2] == approx([0.25, 0.75] if bottom else [0.5, 0.5], abs=1e-5)


def test_a_local_solvers_optimum_is_called_local():
    problem = od.Randomize(random_mdp("discounted", 0).mdp(), keep=0.9, entropy="additive")
    assert solve(problem.program(), "pounce").report == "optimal"
    assert od.solve(problem, solver="pounce").status == "local"


def test_ipopt_is_used_when_on_path_and_pounce_otherwise(monkeypatch):
    for found, name in (("/bin/ipopt", "pyomo:ipopt"), (None, "pyomo:pounce")):
        monkeypatch.setattr(shutil, "which", lambda _, found=found: found)
        assert find_solver("ipopt").name == name


@pytest.mark.parametrize("name", ["hihgs", "pyomo:nothing", "cvxpy:nothing", "x:y"])
def test_an_unknown_solver_lists_those_installed(name):
    with pytest.raises(od.InputError, match="Installed: highs, clarabel"):
        find_solver(name)


def test_large_programs_run_in_a_child_that_can_be_killed(monkeypatch, tmp_path):
    monkeypatch.setattr(solvers, "LARGE", 0)
    soon = time.perf_counter() + 60
    for name in ("clarabel", "scs"):
        assert solve(diet(), name, deadline=soon).duals == approx([1, 2, -1, 0], abs=1e-6)
    with pytest.raises(od.InputError, match="refuses the option"):
        solve(diet(), "clarabel", options={"no_such": 1}, deadline=soon)
    (tmp_path / "clarabel.py").write_text("import time\ntime.sleep(3600)")
    monkeypatch.syspath_prepend(tmp_path)
    assert solve(diet(), "clarabel", deadline=time.perf_counter() + 0.5).report == "stopped at the time limit"


def test_scs_hands_on_an_interrupt(monkeypatch):
    monkeypatch.setattr("scs.solve", lambda *_, **__: {"info": {"status_val": -5, "status": "interrupted"}})
    with pytest.raises(KeyboardInterrupt):
        solve(diet(), "scs")


def test_a_registered_solver_keeps_its_options(monkeypatch):
    monkeypatch.setattr(solvers, "SOLVERS", dict(solvers.SOLVERS))
    od.register_solver("Hasty", "clarabel", {"max_iter": 1})
    assert "hasty" in od.installed_solvers() and solve(diet(), "hasty").status == "limit"


def nearest_point(sense=1):
    """The point with x + y + z = 3 and z ≥ 1.5 that is nearest to (2, 1, 0) is (1.25, 0.25, 1.5)."""
    program = od.Program()
    program.variables("unused", None, lower=2, upper=2)
    x = program.variables("x", named("x", "y", "z"), lower=0)
    program.rows("whole", None, {x: np.ones(3)}, equal=3)
    program.rows("least", None, {x: np.array([0, 0, 1.0])}, lower=1.5)
    turned = np.linalg.qr(np.random.default_rng(0).normal(size=(3, 3)))[0]
    (program.maximize if sense > 0 else program.minimize)({x: sense * np.array([4.0, 2, 0])}, Squares(x, turned))
    return program


@pytest.mark.parametrize("solver", [*ALL, "scip"])
@pytest.mark.parametrize("sense", [1, -1])
def test_squares(solver, sense):
    solution = solve(nearest_point(sense), solver)
    assert (solution.status, solution.values[1:]) == ("solved", approx([1.25, 0.25, 1.5], abs=1e-3))
    if solver == "scip":
        assert solution.bound == approx(sense * 1.625, abs=1e-5)
    else:
        assert solution.duals == approx(sense * np.array([1.5, -4.5]), abs=1e-5)


@pytest.mark.parametrize("suffix", ["mps", "lp"])
def test_squares_in_files(suffix, tmp_path):
    nearest_point().write(path := tmp_path / f"a.{suffix}")
    model = highs.quiet()
    model.readModel(str(path))
    model.run()
    assert model.getObjectiveValue() == approx(1.625, abs=1e-5)


@pytest.mark.parametrize("solver", ["clarabel", "scip"])
def test_an_unknown_option_is_named(solver):
    with pytest.raises(od.InputError, match="refuses the option no_such=1"):
        solve(nearest_point(), solver, options={"no_such": 1})
