"""The lower bound is never above an optimum, and its parts enclose what they claim to."""

import copy

import numpy as np
import pytest
from pytest import approx

import optdeceive as od
from optdeceive.core.certificate import Reader
from optdeceive.core.problem import Candidate
from optdeceive.core.settings import Settings
from optdeceive.masking.bounds.boxes import whole
from optdeceive.masking.bounds.dual import Dual
from optdeceive.masking.bounds.enclosure import Enclosure
from optdeceive.masking.bounds.lower import check_bound
from optdeceive.masking.bounds.planes import plane_below, values_at
from optdeceive.masking.bounds.proof import Proof
from optdeceive.masking.bounds.reach import Reach, reach_bound
from optdeceive.masking.drawing import draw
from optdeceive.masking.search import least_mask
from optdeceive.program.solvers import find_solver
from tests.slacks import FAMILIES, family, probes

BUDGETS = ["linear", "power", "riccati"]


def random_dual(name, budget, cost, random, rule="fitted"):
    goal = od.Mask(probes(4, 3), family(name), margin_fraction=0.3, budget=budget, cost=cost, multipliers=rule).goal
    keys = np.flatnonzero(~np.eye(4, dtype=bool))
    return Dual(goal, keys, random.random(12) / 10, np.exp(random.normal(-2, 1, 12)), random.normal(0, 1, 12))


def total(dual, x):
    return values_at(dual, np.arange(len(x)), x).sum() + dual.constant


@pytest.mark.parametrize("name", FAMILIES)
@pytest.mark.parametrize("budget", BUDGETS)
@pytest.mark.parametrize(("cost", "rule"), [("distance", "fitted"), ("utility", "fitted"), ("distance", "naive")])
def test_floors_lie_below_every_sample(name, budget, cost, rule):
    dual = random_dual(name, budget, cost, random := np.random.default_rng(1), rule)
    agent, every = dual.goal.agent, np.arange(4)
    proof = Proof(dual, np.full(4, np.inf), agent.naive.responses.copy(), np.full(4, np.inf))
    proof.run(whole(agent, every, np.inf, agent.naive.responses), 1e-3, 1000, Settings())
    samples = np.concatenate([draw(at, np.inf, 2000, random) for at in (agent.naive, agent.at(proof.where))])
    values = values_at(dual, np.tile(every, len(samples)), samples.reshape(-1, 3)).reshape(-1, 4)
    assert (proof.floors <= values)[((samples == 0) | (samples >= agent.floors)).all(axis=-1)].all()


@pytest.mark.parametrize("name", FAMILIES)
@pytest.mark.parametrize("budget", BUDGETS)
def test_the_functions_add_up_to_the_lagrangian_less_the_squares(name, budget):
    dual = random_dual(name, budget, "utility", random := np.random.default_rng(1))
    (k, j), point = dual.pairs, dual.goal.agent.at(x := draw(dual.goal.agent.naive, np.inf, 2, random)[1])
    thetas, counted = 1 / point.multipliers[k], np.maximum(point.levels, dual.terms.peak)[j]
    rows = thetas * (point.slacks(np.arange(4))[k, j] + point.levels[j] - counted - dual.goal.target)
    squares = (dual.balances * thetas - counted - dual.shifts) ** 2 / (2 * dual.balances)
    assert total(dual, x) == approx(dual.goal.costs(point).sum() + dual.weights @ (rows - squares))


@pytest.mark.parametrize("name", FAMILIES)
@pytest.mark.parametrize("budget", BUDGETS)
def test_planes_lie_below_the_function_on_small_and_large_boxes(name, budget):
    dual = random_dual(name, budget, "utility", random := np.random.default_rng(2))
    agent, owners = dual.goal.agent, np.tile(np.arange(4), 1000)
    x = np.maximum(draw(agent.naive, np.inf, 1000, random).reshape(-1, 3) * 0.99, 1e-7)
    spread = 10 ** random.uniform(-3, 0.5, (len(x), 1))
    low, high = (x * np.exp(side * spread * random.random(x.shape)) for side in (-1, 1))
    box = Enclosure.of(low, high, reference := random.uniform(low, high))
    with np.errstate(all="ignore"):
        value, slopes = plane_below(dual, owners, box, agent.budget.cost(agent.probes[owners], box))
    exact = values_at(dual, owners, x)
    errors = (exact - value - (slopes * (x - reference)).sum(axis=1)) / (1 + np.abs(exact))
    assert errors.min() > -1e-9 and np.median(errors[spread[:, 0] < 2e-3]) < 1e-5


@pytest.mark.parametrize("name", FAMILIES)
@pytest.mark.parametrize("budget", BUDGETS)
def test_intervals_hold_the_multipliers_of_any_goods_in_use(name, budget):
    mask = od.Mask(probes(6, 3), family(name), margin_fraction=0.3, budget=budget, multipliers="fitted")
    goal = mask.goal
    agent, random = goal.agent, np.random.default_rng(3)
    with np.errstate(all="ignore"):
        low, high = Reach(goal, np.full((6, 3), 0.05)).multipliers
    samples = draw(agent.naive, 0.05, 2000, random)
    inside = (np.abs(samples - agent.naive.responses) <= 0.05).all(axis=-1)
    found = agent.at(samples).multipliers
    assert inside.mean() > 0.2 and ((low * (1 - 1e-9) <= found) & (found <= high * (1 + 1e-9)))[inside].all()
    assert 0 < reach_bound(goal) <= least_mask(goal, Settings()).cost


@pytest.mark.parametrize(("seed", "utility"), list(enumerate(["power", "log", "linear", "ces", "power", "quadratic"])))
def test_scip_lies_between_the_bound_and_the_answer(seed, utility):
    mask = od.Mask(probes(3, 2, seed), utility, margin_fraction=0.5, cost=("distance", "utility")[seed % 2])
    ours, program = od.solve(mask), mask.program("global")
    scip = find_solver("scip").solve(program, Settings(options={"limits/nodes": 3000}))
    found = program.judge(scip.values)
    assert ours.bound <= found.objective + 1e-6 and scip.bound - 1e-6 <= ours.objective <= found.objective + 1e-6


def test_global_closes_a_gap_that_our_bound_leaves():
    mask = od.Mask(probes(4, 2), "linear", margin_fraction=0.3, multipliers="fitted")
    local, best = od.solve(mask), od.solve(mask, "global")
    assert (local.status, best.status, best.solver) == ("local", "optimal", "scip")
    assert best.objective == approx(local.objective, rel=1e-5) and "solver-reported" in str(od.verify(mask, best))


def test_a_wide_gap_leads_to_other_goods():
    """A descent from the naive responses ends at 2.59. SCIP proves 1.140271."""
    mask = od.Mask(probes(4, 3), {"family": "log", "shift": 1}, margin_fraction=0.3, multipliers="fitted")
    assert od.solve(mask).objective == approx(1.140271, rel=1e-5)


@pytest.fixture(scope="module")
def saved():
    return (mask := od.Mask(probes(12, 2), "power", margin_fraction=0.05)), od.solve(mask).to_dict()


@pytest.mark.parametrize(
    ("part", "name", "change", "complaint"),
    [
        ("solution", "responses", lambda x: x * 1.01, "over its budget"),
        ("solution", "responses", lambda x: x * np.linspace(1, 0.9, 12)[:, None], "above the target"),
        ("solution", "responses", lambda x: x * [1, 0], "lacks an essential good"),
        ("solution", "responses", lambda x: x[1:], "for each probe"),
        ("solution", "naive_responses", lambda x: x * 0.99, "naive_responses"),
        ("certificate", "bound_weights", np.negative, "negative"),
        ("certificate", "bound_ceiling", lambda x: x / 100, "bound is given as"),
        ("certificate", "row_multipliers", lambda x: x * 1.1, "status"),
        ("certificate", "rows", np.zeros_like, "no row"),
        ("certificate", "prediction_error", lambda x: x + 0.1, "prediction_error"),
    ],
)
def test_false_evidence(saved, part, name, change, complaint):
    forged = copy.deepcopy(saved[1])
    forged[part][name] = change(np.array(forged[part][name])).tolist()
    assert od.verify(*saved) and complaint in str(od.verify(saved[0], forged))


def test_terms_that_cancel_in_rounding_prove_nothing():
    mask = od.Mask([[1, 2], [2, 0.5]], "power", margin_fraction=0.5, multipliers="naive")
    thetas, honest = 1 / mask.agent.naive.multipliers, od.solve(mask)
    for size in np.geomspace(1e15, 1e25, 12):
        dual = {"keys": [1, 2], "weights": [1, 1], "balances": size / thetas**2, "shifts": size / thetas}
        dual |= {"floors": [10, 10], "ceiling": [10]}
        reader = Reader({f"bound_{name}": part for name, part in dual.items()})
        assert check_bound(mask.goal, reader, 1.7) <= honest.objective


@pytest.mark.parametrize(("name", "value"), [("solver_bound", [1e9]), ("ranks", list(range(12)))])
def test_evidence_for_another_problem(saved, name, value):
    assert not od.verify(saved[0], saved[1] | {"certificate": saved[1]["certificate"] | {name: value}})


def test_a_small_cut_is_still_a_cut():
    mask = od.Mask(probes(500, 2), "power", margin_fraction=0, slack="smallest")
    with pytest.raises(od.CheckFailed, match="above the target"):
        mask.check(Candidate({"responses": mask.agent.naive.responses}))


def test_raised_floors_prove_no_more(saved):
    forged = copy.deepcopy(saved[1]) | {"status": "optimal", "bound": saved[1]["objective"]}
    forged["certificate"]["bound_floors"] = [floor + 1 for floor in forged["certificate"]["bound_floors"]]
    assert saved[1]["status"] == "local" and "status is given as 'optimal'" in str(od.verify(saved[0], forged))
