"""`deceive` against published values, closed forms and the exact recursion."""

import json

import numpy as np
import pytest
from scipy import stats

import optdeceive as od
from optdeceive.deception.sampled import population
from tests.simulators import coins, errors_away, linear_quadratic, model, walk

METHODS = ["smc", "batch", "online"]
NAMES = ("zero_cost_probability", "expected_cost", "value", "kl")
UNICYCLE = {3: (0.372, 3.65, 7.61, 1.32), 2: (0.564, 1.65, 5.91, 2.13), 0.5: (0.951, 0.058, 1.74, 3.36)}


@pytest.mark.parametrize("precision", ["float64", "float32"])
@pytest.mark.parametrize("method", ["smc", "batch"])
@pytest.mark.parametrize("weight", UNICYCLE)
def test_the_unicycle_s_table(weight, method, precision):
    result = od.solve(od.Deceive("unicycle", weight=weight, precision=precision), method)
    table = dict(zip(NAMES, UNICYCLE[weight], strict=True))
    table |= {"reference_cost": 11.42, "reference_zero_cost_probability": 0.029}
    assert result.backend == "llvm" and all(errors_away(result, name, table[name]) < 4 for name in table)
    assert result.metrics["detection_error_floor"] == pytest.approx(np.exp(-result.metrics["kl"]) / 2)


def test_online_approaches_the_table_as_its_samples_grow():
    results = [
        od.solve(od.Deceive("unicycle", weight=2, samples=n, episodes=600), "online") for n in (1, 10, 100, 1000)
    ]
    safe = [result.metrics["zero_cost_probability"] for result in results]
    assert safe[0] < safe[1] < safe[2] and errors_away(results[0], "zero_cost_probability", 0.029) < 4
    assert all(errors_away(results[-1], name, value) < 4 for name, value in zip(NAMES, UNICYCLE[2], strict=True))


@pytest.mark.parametrize("method", METHODS)
def test_a_constant_cost_returns_the_reference(method):
    problem = od.Deceive(
        walk(cost=lambda t, x, u: 3), weight=0.1, samples=20 if method == "online" else None, episodes=400
    )
    result = od.solve(problem, method)
    assert [result.metrics[name] for name in ("value", "kl", "detection_error")] == pytest.approx([15, 0, 1])
    assert result.bound == pytest.approx(15)
    assert stats.kstest(result.solution["actions"].ravel(), "norm").pvalue > 0.01  # an average would be narrower


@pytest.mark.parametrize("method", METHODS)
def test_a_deterministic_grid_against_the_recursion(method):
    random, moves, chances = (
        np.random.default_rng(1),
        np.array([[0, 1], [1, 0], [0, -1], [-1, 0]]),
        [0.4, 0.3, 0.2, 0.1],
    )
    tolls, cells = random.integers(0, 4, (3, 4)), np.argwhere(np.ones((3, 4)))
    simulator = od.Simulator(
        [0, 0],
        6,
        lambda t, x, u: np.clip(x + moves[u[..., 0]], 0, [2, 3]),
        lambda t, x, u: tolls[x[..., 0].astype(int), x[..., 1].astype(int)],
        None,
        lambda t, x: od.Categorical(chances),
    )
    successors = np.clip(cells[:, None] + moves, 0, [2, 3]) @ [4, 1]
    mdp = od.MDP.from_arrays(np.eye(12)[successors], -tolls.ravel(), horizon=6, start=0)
    exact = od.solve(od.DeceiveMdp(mdp, reference=np.tile(chances, (12, 1)), weight=1))
    result = od.solve(
        od.Deceive(simulator, weight=1, samples=500 if method == "online" else None, episodes=2000), method
    )
    assert all(errors_away(result, name, exact.metrics[name]) < 4 for name in NAMES[1:])
    flows = np.array(exact.solution["policy"]).reshape(6, 12, 4) * np.array(exact.solution["visits"]).reshape(6, 12, 1)
    drawn = np.zeros((6, 12, 4))
    states, actions = (
        (result.solution["paths"][:, :-1] @ [4, 1]).astype(int),
        result.solution["actions"][..., 0].astype(int),
    )
    np.add.at(drawn, (np.arange(6), states, actions), 1 / 2000)
    assert np.abs(drawn - flows).max() < 0.045


@pytest.mark.parametrize("method", METHODS)
def test_linear_gaussian_quadratic_against_riccati(method):
    A, B, K = np.array([[1, 0.2], [0, 0.9]]), np.array([[0.1, 0], [0.3, 0.2]]), np.array([[-0.2, 0], [0.1, -0.3]])
    noise, Q = np.array([[1, 0.4], [0.4, 0.5]]), np.array([[1, 0.2], [0.2, 0.3]])
    simulator, exact = linear_quadratic(A, B, K, noise, Q, 2 * Q, np.array([1.0, 0.0]), 12, 3)
    result = od.solve(
        od.Deceive(simulator, weight=3, samples=1000 if method == "online" else None, episodes=300), method
    )
    assert result.backend == "llvm" and all(errors_away(result, name, exact[name]) < 4 for name in exact)


@pytest.mark.parametrize("method", METHODS)
def test_the_intervals_cover(method):
    simulator, exact = coins(8, 0.5, 1)
    problem = od.Deceive(
        simulator, weight=1, **({"samples": 300, "episodes": 40} if method == "online" else {"samples": 4000})
    )
    results = [od.solve(problem, method, seed=seed) for seed in range(200)]
    for name, value in exact.items():
        assert sum(low <= value <= high for low, high in (result.intervals[name] for result in results)) >= 181, name


def corridor():
    """Each of 8 steps stays inside with chance 0.1, and leaving costs 30, once. A batch sees only one cost."""
    step, cost = lambda t, x, u: np.maximum(x, u > 0.1), lambda t, x, u: 30 * ((x == 0) & (u > 0.1))[:, 0]
    simulator = walk(8, step=step, cost=cost, reference=lambda t, x: od.Uniform(0, 1))
    return simulator, -np.log(1e-8 + (1 - 1e-8) * np.exp(-30))


def far_target():
    """Only the final cost tells where to go, and it is small only 5.6 deviations away."""
    one, none = np.eye(1), np.zeros((1, 1))
    simulator, exact = linear_quadratic(one, one, none, one, none, one / 2, np.array([-26.0]), 20, 1)
    return simulator, exact["value"]


RARE = {
    "corridor": corridor,
    "coins": lambda: (coins(20, 0.398, 1)[0], None),
    "far target": far_target,
}


@pytest.mark.parametrize("method", ["smc", "batch"])
@pytest.mark.parametrize("name", RARE)
def test_paths_with_a_chance_of_1e_8(name, method):
    simulator, exact = RARE[name]()
    weight, exact = (1, exact) if exact else (0.1, coins(20, 0.398, 0.1)[1]["value"])
    result = od.solve(od.Deceive(simulator, weight=weight), method)
    assert result.metrics["value"] == pytest.approx(exact, rel=0.01)
    assert errors_away(result, "value", exact) < 4


ROUTES = {
    "two equal targets": lambda y: (np.abs(y) - 22) ** 2,
    "a near target and a better far one": lambda y: np.minimum((y - 5) ** 2 + 12, (y + 20) ** 2),
    "a faint hint of a deep well": lambda y: -25 * np.exp(-((y - 24) ** 2) / 20),
}


@pytest.mark.parametrize("seed", [0, 6])
@pytest.mark.parametrize("name", ROUTES)
def test_one_route_does_not_hide_a_second(name, seed):
    ends = np.linspace(-40, 40, 8001)
    exact = -np.log(np.exp(-ROUTES[name](ends)) @ stats.norm.pdf(ends, scale=20**0.5) * 0.01)
    result = od.solve(od.Deceive(walk(20, cost=None, final_cost=lambda x: ROUTES[name](x[:, 0])), weight=1), seed=seed)
    assert errors_away(result, "value", exact) < 4 and "route" in result.message


@pytest.mark.parametrize("seed", range(4))
def test_a_linear_cost_far_from_the_reference(seed):
    result = od.solve(od.Deceive(walk(10, cost=lambda t, x, u: -0.3 * x[:, 0]), weight=1), seed=seed)
    assert errors_away(result, "value", -12.825) < 4


@pytest.mark.parametrize("penalty", [30, np.inf])
def test_a_distant_goal_that_no_cost_points_to(penalty):
    problem = od.Deceive(walk(20, cost=None, final_cost=lambda x: np.where(x[:, 0] > 25, 0, penalty)), weight=1)
    assert errors_away(od.solve(problem), "value", -stats.norm.logsf(25 / 20**0.5)) < 4


def test_rare_dear_paths_are_allowed_for():
    problem = od.Deceive(walk(1, cost=None, final_cost=lambda x: 1000 * (x[:, 0] > 4.4)), weight=1000)
    exact = -1000 * np.log1p(stats.norm.sf(4.4) * np.expm1(-1))
    assert all(low <= exact <= high for low, high in (od.solve(problem, seed=n).intervals["value"] for n in range(9)))


def test_float32_allows_for_its_rounding():
    result = od.solve(
        od.Deceive(walk(100, cost=lambda t, x, u: 1e4 + 0.01 * u[:, 0] ** 2), weight=1, precision="float32")
    )
    assert (
        result.intervals["value"][0] < 1e6 + 50 * np.log(1.02) < result.intervals["value"][1]
        and "float64" in result.message
    )
    offset = walk(1, cost=None, final_cost=lambda x: 1e4 + (x[:, 0] > 0))
    assert od.solve(od.Deceive(offset, max_kl=0.3, precision="float32")).objective == pytest.approx(10000.13, abs=0.01)


@pytest.mark.parametrize(
    "keys", [{"weight": 1e7}, {"weight": 1e12}, {"weight": 1e20}, {"max_kl": 1e-12}, {"max_kl": 1e-15}]
)
def test_huge_weights_give_the_reference(keys):
    result = od.solve(problem := od.Deceive(walk(), **keys))
    assert result.metrics["value"] == pytest.approx(10, rel=0.02) and not result.message and od.verify(problem, result)


def test_a_huge_penalty_forbids():
    huge, infinite = (
        od.solve(od.Deceive(walk(cost=lambda t, x, u, c=c: np.where(x[:, 0] > 2, c, 0)), weight=1))
        for c in (1e300, np.inf)
    )
    assert huge.metrics == infinite.metrics


def test_the_controller_warns_of_a_collapse():
    controller = od.Controller(walk(20), weight=20, seed=0)
    with pytest.warns(UserWarning, match="outweighs"):
        controller.act(0, [1000])


def test_smc_keeps_paths_that_pay_now_and_gain_later():
    simulator = walk(
        4,
        step=lambda t, x, u: x + u * (t == 0),
        cost=lambda t, x, u: 40 * u[:, 0] * (t == 0),
        final_cost=lambda x: 100 * (1 - x[:, 0]),
        reference=lambda t, x: od.Categorical([0.3, 0.7]),
    )
    result = od.solve(od.Deceive(simulator, weight=1))
    assert result.certificate["resamplings"] > 0 and errors_away(result, "value", 40 - np.log(0.7)) < 4


@pytest.mark.parametrize("method", METHODS)
def test_a_budget_finds_its_weight(method):
    simulator, exact = coins(8, 0.5, 0.7)
    result = od.solve(od.Deceive(simulator, max_kl=exact["kl"], samples=1000 if method == "online" else None), method)
    assert result.metrics["kl"] == pytest.approx(exact["kl"]) and result.metrics["weight"] == pytest.approx(
        0.7, rel=0.03
    )
    assert (
        result.objective == result.metrics["expected_cost"]
        and errors_away(result, "expected_cost", exact["expected_cost"]) < 5
    )


def test_a_budget_that_does_not_bind():
    result = od.solve(od.Deceive(coins(4, 0.5, 1)[0], max_kl=9))
    assert result.objective == pytest.approx(0, abs=1e-9) and errors_away(result, "kl", np.log(16)) < 4
    assert "less than max_kl" in result.message


@pytest.mark.parametrize("method", METHODS)
def test_forbidden_paths(method):
    def forbidding(limit, **keys):
        simulator = walk(2, cost=lambda t, x, u: np.where(u[:, 0] > limit, np.inf, 0))
        return od.solve(od.Deceive(simulator, samples=2000, **keys), method)

    half = forbidding(0, weight=1)
    assert errors_away(half, "kl", np.log(4)) < 4 and (half.solution["actions"] <= 0).all()
    assert forbidding(0, max_kl=1).status == "infeasible"
    for result in (forbidding(-99, weight=1), forbidding(-99, max_kl=1)):
        assert result.status == "failed" and "rollouts are forbidden by an infinite cost" in result.message


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("keys", [{"weight": 3}, {"max_kl": 1}])
def test_one_seed_gives_one_answer_at_any_threads(method, keys):
    problem = od.Deceive(model("cart_pole"), samples=2000 if method == "online" else None, episodes=9, **keys)
    answers = [
        od.solve(problem, method, seed=seed, threads=threads).to_dict() for seed, threads in ((4, 1), (4, 2), (5, 2))
    ]
    one, two, other = (json.dumps(answer | {"seconds": 0, "versions": 0}, allow_nan=False) for answer in answers)
    assert one == two != other and answers[0]["status"] == "estimate"


def test_running_islands_again_gives_the_same_paths(monkeypatch):
    kept = od.solve(problem := od.Deceive("unicycle", weight=0.5))
    monkeypatch.setattr(population, "KEPT_ANCESTORS", 0)
    assert (od.solve(problem).solution["paths"] == kept.solution["paths"]).all()
    assert np.mean(kept.table("paths").groupby("episode")["cost"].sum() == 0) > 0.85


def test_the_test_s_errors_and_its_roc_against_the_closed_form():
    result = od.solve(
        od.Deceive(walk(4, cost=lambda t, x, u: u[:, 0]), weight=2)
    )  # it shifts the mean by one deviation
    ratios, false_alarms, detections = result.solution["roc"].T
    assert errors_away(result, "detection_error", 2 * stats.norm.cdf(-0.5)) < 4 and errors_away(result, "kl", 0.5) < 4
    assert false_alarms == pytest.approx(stats.norm.sf(ratios + 0.5), abs=0.04)
    assert detections == pytest.approx(stats.norm.sf(ratios - 0.5), abs=0.04)


def test_a_collapsed_sample_is_raised_and_says_so():
    result = od.solve(od.Deceive("unicycle", weight=0.5, samples=500), "batch")
    assert result.metrics["samples"] == 8000 and "500 rollouts were too few" in result.message
    assert od.solve(od.Deceive("unicycle", weight=0.5, samples=5), "batch").status == "failed"


def test_the_controller_draws_from_the_optimum_and_is_secret_unless_seeded():
    simulator = walk(3, cost=lambda t, x, u: 2 * u[:, 0] + x[:, 0])  # at step 1, the best law is N(−3/2, 1)
    controller = od.Controller(simulator, weight=2, samples=1000, seed=0)
    assert stats.kstest([controller.act(1, [5.0])[0] for _ in range(300)], "norm", (-1.5,)).pvalue > 0.01
    seeded, secret = ({od.Controller(simulator, 2, seed=seed).act(0, [0])[0] for _ in range(3)} for seed in (1, None))
    assert (len(seeded), len(secret)) == (1, 3)
    for t, x in ((3, [0]), (0.5, [0]), (0, [0, 0]), (0, [np.nan])):
        with pytest.raises(od.InputError):
            controller.act(t, x)


def edit(saved, place, change):
    *path, last = place
    for key in path:
        saved = saved[key]
    saved[last] = change(saved[last])


EDITS = {
    "is not what `step` gives": (("solution", "paths", 3, 20, 1), lambda value: value + 1e-4),
    "is not what `reference` gives": (("solution", "reference_actions", 0, 0, 0), lambda value: value + 10),
    "is not what `cost` gives": (("certificate", "step_costs", 15), lambda value: 1 - value),
    "wrong shape": (("solution", "paths"), lambda paths: paths[1:]),
    "metrics.kl is given as": (("metrics", "kl"), lambda value: value / 2),
    "intervals.value": (("intervals", "value", 0), lambda value: value + 0.01),
    "another weight": (("certificate", "weight", 0), lambda value: 3.0),
    "totals of a sample": (("certificate", "samples", 0), lambda value: 1e15),
    "do not rise": (("solution", "roc", 0, 2), lambda value: 1.0),
}


@pytest.mark.parametrize("failure", EDITS)
def test_verify_catches_edits(failure):
    saved = od.solve(problem := od.Deceive("unicycle", weight=2, samples=20_000, episodes=5)).to_dict()
    edit(saved, *EDITS[failure])
    assert failure in str(od.verify(problem, saved))


@pytest.mark.parametrize(("shift", "lopsided"), [(0.2, 0), (1.5, 0.9)])
def test_verify_catches_a_consistent_forgery_by_fresh_rollouts(shift, lopsided):
    problem = od.Deceive("unicycle", weight=2)
    candidate = problem.run("smc", od.core.settings.UNLIMITED)
    candidate.certificate["log_mean"][0] += shift
    masses = candidate.certificate["reference_mass"]
    masses[0], masses[1:] = masses[0] + lopsided * masses[1:].sum(), (1 - lopsided) * masses[1:]
    assert "fresh rollouts give" in str(od.verify(problem, problem.judge(candidate, "smc", 0)))


def test_through_the_command_line(cli, work):
    (work / "own.py").write_text(
        "from tests.simulators import walk\nsimulator = walk(min_cost=0, state_names=['=1+1'])\n"
    )
    (work / "own.yaml").write_text("kind: deceive\nsimulator: {python: simulator}\nmax_kl: 1\nepisodes: 20000\n")
    assert "--load" in cli("solve own.yaml", 2)
    cli("solve own.yaml --load own.py --out out --plot paths.png")
    assert (work / "out" / "paths.npz").exists() and "verified" in cli("verify own.yaml out/result.json --load own.py")
    for name in "ab":
        assert "secure generator" in cli(f"sample own.yaml out/result.json --load own.py --out {name}.csv")
    assert (work / "a.csv").read_text().startswith("step,'=1+1,u0,cost") and (work / "a.csv").read_text() != (
        work / "b.csv"
    ).read_text()
    assert "no program" in cli("export unicycle.yaml x.cbf", 2)
    assert "time limit" in cli("solve unicycle.yaml --set samples=1e8 --time-limit 0.2", 1)


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ("weight=0", "greater than 0"),
        ("simulator.name=__import__('os')", "Choose from 'unicycle'"),
        ("variance=x+1", "valid number"),
        ("hazards=[[15,10,0,1]]", "lower edge is above"),
        ("goal=[0,0]", "the goal is the start"),
        ("precision=float16", "is not known"),
        ("samples=1e12", "200"),
        ("episodes=1e7", "over the limit"),
    ],
)
def test_bad_input(keys, message, cli):
    assert message in cli(["solve", "unicycle.yaml", "--set", keys], 2)


def test_a_false_min_cost_is_refused():
    with pytest.raises(od.InputError, match="below min_cost"):
        od.solve(od.Deceive(walk(min_cost=1), weight=1))
