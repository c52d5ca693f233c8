"""`deceive-mdp` against the definition over whole paths, closed forms, and other solvers."""

import itertools

import cvxpy as cp
import numpy as np
import pytest
from scipy import stats
from scipy.special import logsumexp, rel_entr

import optdeceive as od
from optdeceive.core.errors import OutOfTime

VIEWS = ["actions", "states"]
FORMS = [{"weight": 0.7}, {"max_kl": 0.3}, {"reach": {"states": [3], "probability": 0.8}}]


def arrays(seed, states=4, actions=3):
    random = np.random.default_rng(seed)
    moves = random.dirichlet(np.full(states, 0.4), (states, actions))
    return moves, random.normal(size=(states, actions)), random.dirichlet(np.full(actions, 2), states)


def problem_of(seed, supervisor="actions", options=None, **keys):
    moves, rewards, reference = arrays(seed)
    mdp = od.MDP.from_arrays(moves, rewards, start=0, **options or {"horizon": 3})
    return od.DeceiveMdp(mdp, reference=reference, supervisor=supervisor, **keys)


def path_chances(moves, policy, steps):
    """By the first action, the next state, the next action, and so on."""
    chances = policy[0, 0][:, None] * moves[0]
    for step in range(1, steps):
        chances = chances[..., None, None] * (policy[step][:, :, None] * moves)
    return chances


@pytest.mark.parametrize("discount", [1, 0.8])
@pytest.mark.parametrize("seed", range(3))
def test_the_recursion(seed, discount, backend):
    (moves, rewards, reference), values = arrays(seed), np.zeros(4)
    for _ in range(3):
        scores = -rewards + discount * moves @ values
        values = -0.7 * logsumexp(-scores / 0.7, b=reference, axis=1)
    result = od.solve(problem_of(seed, options={"horizon": 3, "discount": discount}, weight=0.7))
    assert result.status == "optimal" and result.metrics["value"] == pytest.approx(values[0], rel=1e-10)
    first = reference[0] * np.exp((values[0] - scores[0]) / 0.7)
    assert list(result.solution["policy"][0, 0].values()) == pytest.approx(first, rel=1e-9)


@pytest.mark.parametrize("supervisor", VIEWS)
@pytest.mark.parametrize("keys", FORMS[:2])
def test_the_kl_is_that_of_whole_paths_whatever_the_discount(keys, supervisor, kernels):
    moves, _, reference = arrays(1)
    result = od.solve(problem_of(1, supervisor, {"horizon": 3, "discount": 0.5}, **keys))
    policies = np.array(result.solution["policy"]).reshape(3, 4, 3), np.tile(reference, (3, 1, 1))
    own, usual = (
        path_chances(moves, policy, 3).sum(axis=(0, 2, 4) if supervisor == "states" else ()) for policy in policies
    )
    kl = rel_entr(own, usual).sum()
    assert result.status == "optimal" and result.metrics["kl"] == pytest.approx(kl) == keys.get("max_kl", kl)
    assert np.minimum(own, usual).sum() >= result.metrics["detection_error_floor"] == pytest.approx(np.exp(-kl) / 2)
    roc = result.table("roc")
    assert (1 + roc["false_alarm"] - roc["detection"]).min() == pytest.approx(np.minimum(own, usual).sum(), abs=0.05)


def by_cvxpy(seed, supervisor, keys):
    """Written from the definition, with state 3 as the end."""
    moves, rewards, reference = arrays(seed)
    flows = cp.Variable((3, 3), nonneg=True)
    visits, into = cp.sum(flows, axis=1), cp.vstack([flows[state] @ moves[state] for state in range(3)])
    seen, usual = (
        (flows, reference[:3]) if supervisor == "actions" else (into, np.einsum("sa,sat->st", reference, moves)[:3])
    )
    kl, cost = cp.sum(cp.rel_entr(seen, cp.diag(visits) @ usual)), -cp.sum(cp.multiply(flows, rewards[:3] - 2))
    rows = [visits == np.eye(3)[0] + cp.sum(into, axis=0)[:3], *[kl <= keys.get("max_kl", 0)] * ("max_kl" in keys)]
    return cp.Problem(cp.Minimize(cost + keys.get("weight", 0) * kl), rows).solve("CLARABEL")


@pytest.mark.parametrize("supervisor", VIEWS)
@pytest.mark.parametrize("keys", FORMS[:2])
@pytest.mark.parametrize("seed", range(3))
def test_a_process_that_ends_against_cvxpy(seed, keys, supervisor):
    moves, rewards, reference = arrays(seed)
    mdp = od.MDP.from_arrays(moves, rewards - 2, start=0, terminal=[3])
    result = od.solve(od.DeceiveMdp(mdp, reference=reference, supervisor=supervisor, **keys))
    assert result.status == "optimal" and result.objective == pytest.approx(by_cvxpy(seed, supervisor, keys), rel=1e-6)


@pytest.mark.parametrize("solver", ["clarabel", "pounce"])
@pytest.mark.parametrize("supervisor", VIEWS)
@pytest.mark.parametrize("keys", FORMS)
def test_the_program_agrees(keys, supervisor, solver):
    problem = problem_of(2, supervisor, {"horizon": 5}, **keys)
    own, other = od.solve(problem), od.solve(problem, solver=solver)
    assert own.status == other.status == "optimal" and other.objective == pytest.approx(own.objective, abs=1e-6)
    assert od.verify(problem, other.to_dict())


def test_embedding_and_export(tmp_path):
    program = (problem := problem_of(2, "states", weight=0.7)).program()
    model = program.to_cvxpy()
    value = cp.Problem(cp.Minimize(model.objective), model.constraints).solve("CLARABEL")
    assert value == pytest.approx(od.solve(problem).objective, rel=1e-6) and program.result(model).status == "optimal"
    limited = cp.Problem(cp.Minimize(model.objective), [*model.constraints, model.variables["kl"] <= 0.01])
    assert limited.solve("CLARABEL") > value and program.result(model).status == "feasible"
    program.write(tmp_path / "model.nl")


def lottery(chances=(0.1, 0.5, 0.2), reference=(0.5, 0.25, 0.25), **keys):
    """One decision, after which the agent has won or lost for good."""
    moves = np.array([[[0, chance, 1 - chance] for chance in chances], [[0, 1, 0]] * 3, [[0, 0, 1]] * 3])
    mdp = od.MDP.from_arrays(
        moves, np.zeros(3), states=["start", "won", "lost"], start="start", discount=0.5, layout="state_first"
    )
    return od.DeceiveMdp(mdp, reference={state: dict(enumerate(reference)) for state in mdp.states}, **keys)


@pytest.mark.parametrize("wanted", [0.1, 0.3, 0.499, 0.5])
def test_reach_against_the_binary_divergence(wanted):
    reach = {"states": "won", "probability": wanted}
    seen, hidden = (od.solve(lottery(reach=reach, supervisor=view)) for view in VIEWS)
    least = stats.entropy([wanted, 1 - wanted], [0.225, 0.775]) * (wanted > 0.225)
    assert seen.status == hidden.status == "optimal" and hidden.metrics["kl"] == pytest.approx(least, abs=1e-6)
    assert seen.metrics["reach_probability"] == pytest.approx(max(wanted, 0.225)) and seen.metrics["kl"] >= least
    assert wanted < 0.5 or seen.metrics["kl"] == pytest.approx(np.log(4))
    assert hidden.metrics["reference_reach_probability"] == pytest.approx(0.225)


def test_an_action_that_the_reference_never_takes_is_open_only_if_unseen():
    keys = {"reference": (0.5, 0, 0.5), "reach": {"states": "won", "probability": 0.4}}
    seen, hidden = (od.solve(lottery(supervisor=view, **keys)) for view in VIEWS)
    assert seen.status == "infeasible" and "at most 0.2," in seen.message and hidden.status == "optimal"


def test_reach_counts_the_first_arrival_only():
    ring = np.eye(4)[(np.arange(4)[:, None] + [1, -1]) % 4]
    problem = od.DeceiveMdp(
        od.MDP.from_arrays(ring, -np.ones(4), start=0, horizon=3), reach={"states": 1, "probability": 0.9}
    )
    result = od.solve(problem)  # on a deterministic MDP, the optimum only reweights arriving against not arriving
    assert result.metrics["kl"] == pytest.approx(stats.entropy([0.9, 0.1], [0.75, 0.25]))
    assert "1" not in result.sample(seed=0)["state"].tolist() and "follow the reference" in str(result)


@pytest.mark.parametrize("supervisor", VIEWS)
def test_without_an_end_the_kl_is_infinite_unless_the_policy_settles_on_the_reference(supervisor):
    moves, rewards, reference = arrays(0)
    endless = od.solve(problem_of(0, supervisor, {"discount": 0.9}, weight=1))
    assert endless.status == "optimal" and endless.metrics["kl"] is endless.metrics["detection_error_floor"] is None
    mdp = od.MDP.from_arrays(moves, np.full(4, -2.0), discount=0.9)
    constant = od.solve(od.DeceiveMdp(mdp, reference=reference, weight=1, supervisor=supervisor))
    assert [constant.metrics[name] for name in ("value", "kl", "detection_error_floor")] == pytest.approx([20, 0, 0.5])
    assert np.array(constant.solution["policy"]) == pytest.approx(reference.ravel(), abs=1e-7)
    moves[3], rewards[3] = [0, 0, 0, 1], 0
    absorbed, ended = (
        od.solve(
            od.DeceiveMdp(
                od.MDP.from_arrays(moves, rewards, discount=0.9, start=0, terminal=end), weight=1, supervisor=supervisor
            )
        )
        for end in ([], [3])
    )
    assert absorbed.metrics["kl"] == pytest.approx(ended.metrics["kl"]) and ended.metrics["kl"] > 0


@pytest.mark.parametrize("supervisor", VIEWS)
def test_the_limits_of_weight_and_budget(supervisor):
    best = -od.best_reward(problem_of(0, weight=1).mdp).reward
    for keys in ({"weight": 1e-9}, {"max_kl": 1e6}):
        result = od.solve(problem_of(0, supervisor, **keys))
        assert result.status == "optimal" and result.metrics["expected_cost"] == pytest.approx(best, rel=1e-6)
    timid = od.solve(problem_of(0, supervisor, max_kl=1e-9)).metrics
    assert timid["expected_cost"] == pytest.approx(timid["reference_cost"], abs=1e-3)


@pytest.mark.parametrize("seed", range(40))
def test_sparse_problems_of_any_scale_are_solved(seed):
    random = np.random.default_rng(seed)
    states, actions, scale = random.choice([3, 12, 220]), random.choice([2, 6]), 10.0 ** random.integers(-6, 7)
    moves = np.zeros((states, actions, states))
    for state, action in itertools.product(range(states), range(actions)):
        np.add.at(moves[state, action], (state + random.integers(-2, 3, 2)) % states, random.dirichlet([1, 1]))
    reference = random.dirichlet(np.full(actions, 0.3), states) * (np.arange(actions) != seed % 7)
    options = {"horizon": 6} if seed % 3 else {"discount": 0.95}
    keys = {"max_kl": 10 ** random.uniform(-3, 1)} if seed % 3 == 1 else {"weight": scale * 10 ** random.uniform(-4, 2)}
    mdp = od.MDP.from_arrays(moves, scale * random.normal(size=(states, actions)), **options)
    problems = [
        od.DeceiveMdp(mdp, reference=reference / reference.sum(1, keepdims=True), supervisor=v, **keys) for v in VIEWS
    ]
    seen, hidden = map(od.solve, problems)
    assert seen.status == hidden.status == "optimal" and hidden.objective <= seen.objective + 1e-6 * max(scale, 1)


@pytest.mark.parametrize("keys", [{"weight": 1}, {"max_kl": np.log(2) + 1}])
def test_a_free_absorbing_state_is_as_good_as_an_end(keys):
    moves = np.array([[[0, 0, 1], [0, 1, 0]], [[0, 1, 0]] * 2, [[0, 0, 1]] * 2])
    result = od.solve(
        od.DeceiveMdp(od.MDP.from_arrays(moves, [[-10, 0], [0, 0], [0, 0]], start=0, terminal=[2]), **keys)
    )
    least = -np.log((1 + np.exp(-10)) / 2) if "weight" in keys else 0
    assert result.status == "optimal" and result.objective == pytest.approx(least, abs=1e-7)
    assert result.table("roc")["false_alarm"][0] == pytest.approx(0.5, abs=0.04)


@pytest.mark.parametrize("keys", FORMS[1:])
def test_at_the_time_limit_the_search_keeps_its_best_policy(keys):
    problem, stages = problem_of(2, options={"horizon": 5}, **keys), []

    def run_out(stage):
        stages.append(stage)
        if stage.startswith("trying") and len(stages) == 5:
            raise OutOfTime

    result = od.solve(problem, progress=run_out)
    assert result.status == "feasible" and "time limit" in result.message
    assert result.bound <= od.solve(problem).objective < result.objective


def test_a_huge_weight_leaves_the_bound_valid():
    result = od.solve(problem_of(0, weight=1e12))
    assert result.bound <= result.metrics["reference_cost"]


def test_a_loop_that_pays_is_unbounded():
    mdp = od.MDP.from_arrays(
        np.array([np.eye(2)] * 2), np.array([[5.0, 0], [0, 0]]), start=0, terminal=[1], layout="state_first"
    )
    assert od.solve(od.DeceiveMdp(mdp, weight=1)).status == "unbounded"
    assert od.solve(od.DeceiveMdp(mdp, weight=10)).objective == pytest.approx(10 * np.log(2 - np.exp(0.5)))


@pytest.mark.parametrize("supervisor", VIEWS)
@pytest.mark.parametrize("keys", FORMS)
def test_verify_catches_edits(keys, supervisor):
    problem = problem_of(2, supervisor, {"horizon": 5}, **keys)
    for change in ({"0": 1.0, "1": 0.0, "2": 0.0}, dict.fromkeys("012", 1 / 3)):
        saved = od.solve(problem).to_dict()
        saved["solution"]["policy"]["0"]["0"] = change
        assert not od.verify(problem, saved)
    saved = od.solve(problem).to_dict()
    saved["certificate"]["values"]["0"]["0"] -= 0.1
    assert not od.verify(problem, saved)


def test_a_policy_that_gives_itself_away_fails():
    saved = od.solve(problem := lottery(reference=(0.5, 0, 0.5), weight=1)).to_dict()
    saved["solution"]["policy"]["start"] = {"0": 0.5, "1": 0.001, "2": 0.499}
    assert "gives it away" in str(od.verify(problem, saved))


def test_through_the_command_line(cli, work):
    cli("solve warehouse.yaml --set supervisor=States --set max_kl=1 --out out --plot map.png")
    assert "Its cost is" in cli("sample warehouse.yaml out/result.json --out route.csv")
    assert "infinite" in cli(
        "solve uav-patrol.csv --set kind=deceive-mdp --set discount=0.9 --set weight=1 --plot p.png"
    )
    assert "Give a horizon" in cli("solve uav-patrol.csv --set kind=deceive-mdp --set discount=0.9 --set max_kl=1", 2)
    assert "has no program" in cli("export warehouse.yaml x.cbf --set discount=0.9 --set max_kl=1", 2)
    assert "Did you mean 'r0c4'" in cli(
        ["solve", "warehouse.yaml", "--set", "reach={states: r0c4x, probability: 1}"], 2
    )
    assert "at most" in cli(["solve", "warehouse.yaml", "--set", "reach={states: r0c4, probability: 1}"], 1)
