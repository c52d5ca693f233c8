import pickle

import numpy as np
import pytest
from pytest import approx
from scipy import linalg

import optdeceive as od
from optdeceive.core.problem import Candidate

MOVES, INPUTS, PRICES = np.array([[0.9, 0.3], [0, 0.8]]), np.array([[0, 0.4], [1, 0]]), np.diag([1.0, -4])
WORTH = linalg.solve_discrete_are(MOVES, INPUTS, np.eye(2), PRICES)
SADDLE = -np.linalg.solve(PRICES + INPUTS.T @ WORTH @ INPUTS, INPUTS.T @ WORTH @ MOVES)
STEPS, NOISE = 30, 0.5


def game():
    """Its final cost makes the stationary saddle point exact."""
    return od.Simulator(
        [1.0, 0.0],
        STEPS,
        lambda t, x, u: x @ MOVES.T + u @ INPUTS.T,
        lambda t, x, u: np.sum(x**2, axis=-1) + u[..., 0] ** 2 - 4 * u[..., 1] ** 2,
        lambda x: np.sum(x @ WORTH * x, axis=-1),
        lambda t, x: od.Gaussian([0.0, 0.0], NOISE),
    )


def exploited(gains):
    """The expected cost against the best reply of any form, by dynamic programming on (x, 1)."""
    ours = np.vstack([gains, np.zeros(3)])
    closed, push = linalg.block_diag(MOVES, 1) + np.vstack([INPUTS @ ours, np.zeros(3)]), np.r_[INPUTS[:, 1], 0]
    worth, total = linalg.block_diag(WORTH, 0), 0
    for _ in range(STEPS):
        total += NOISE**2 * np.trace(PRICES + INPUTS.T @ worth[:2, :2] @ INPUTS)
        if (room := 4 - push @ worth @ push) <= 0:
            return np.inf
        pull = push @ worth @ closed
        worth = np.diag([1, 1, 0]) + np.outer(gains, gains) + closed.T @ worth @ closed + np.outer(pull, pull) / room
    return total + np.array([1, 0, 1]) @ worth @ [1, 0, 1]


@pytest.mark.parametrize("seed", range(2))
def test_the_herd_approaches_the_saddle_point(seed):
    problem = od.Robust(simulator=game(), disturbances=1, training={"rounds": 400, "fresh_rounds": 200})
    herd, nominal = (od.solve(problem, method, seed=seed) for method in ("herd", "nominal"))
    gains, value = np.asarray(herd.solution["strategy"]), exploited(np.append(SADDLE[0], 0))
    assert herd.backend == "llvm" and gains == approx(np.append(SADDLE[0], 0), abs=0.05)
    assert value <= exploited(gains) < 1.02 * value < 1.05 * value < exploited(np.asarray(nominal.solution["strategy"]))
    assert herd.objective == approx(-value, rel=0.06) and herd.metrics["fresh_value"] == approx(-value, rel=0.06)
    assert nominal.metrics["fresh_value"] < herd.metrics["fresh_value"]


@pytest.mark.parametrize("method", ["herd", "single", "population", "nominal"])
def test_a_resumed_run_is_the_unbroken_one(method, work):
    def run(rounds, **keys):
        problem = od.load("pushed-pendulum.yaml", {"rounds": rounds, "fresh_rounds": 3, "episodes": 20} | keys)
        return od.solve(problem, method, seed=4, progress=stages.append, threads=1 if keys else None)

    stages = []
    run(4, checkpoint="saved/herd.npz")
    stages.clear()
    resumed = run(7, checkpoint="saved/herd.npz")
    assert [stage[:12] for stage in stages if stage.startswith("round")] == [f"round {at} of 7" for at in (5, 6, 7)]
    whole = run(7)
    assert resumed.to_dict()["solution"] == whole.to_dict()["solution"] and str(whole) and whole.plot()
    assert od.verify(whole.problem, pickle.loads(pickle.dumps(resumed)))


def test_an_interrupt_or_a_time_limit_keeps_the_last_whole_round(work):
    def interrupt(stage):
        if stage.startswith("round 3"):
            raise KeyboardInterrupt

    problem = od.load("pushed-pendulum.yaml", {"rounds": 5, "fresh_rounds": 0, "checkpoint": "herd.npz"})
    with pytest.raises(KeyboardInterrupt):
        od.solve(problem, progress=interrupt)
    cut = od.solve(problem, time_limit=1e-6)
    assert cut.status == "estimate" and "cut short" in cut.message and 0 < cut.metrics["rounds"] < 5
    assert (
        od.solve(problem).objective
        == od.solve(od.load("pushed-pendulum.yaml", {"rounds": 5, "fresh_rounds": 0})).objective
    )


def test_a_checkpoint_that_does_not_fit_is_refused_and_kept(work, cli):
    line = "solve pushed-pendulum.yaml --set rounds=2 --set fresh_rounds=0 --set checkpoint=herd.npz"
    cli(line)
    content = (work / "herd.npz").read_bytes()
    assert "from other data" in cli(f"{line} --seed 1", 2) and "from other data" in cli(f"{line} --set strength=1", 2)
    assert "already at round 2" in cli(f"{line} --set rounds=1", 2) and (work / "herd.npz").read_bytes() == content
    (work / "herd.npz").write_bytes(content[:-40])
    assert "truncated" in cli(line, 2)
    np.savez("herd.npz", data=[1])
    assert "not a checkpoint" in cli(line, 2) and np.load("herd.npz")["data"] == [1]


def test_forged_gains_fail(work):
    problem = od.load("pushed-pendulum.yaml", {"rounds": 3, "fresh_rounds": 0})
    saved = od.solve(problem).to_dict()
    saved["solution"]["strategy"]["torque"]["(constant)"] += 3
    assert "on fresh episodes" in str(od.verify(problem, saved))


def test_a_model_that_needs_stand_ins_compiles_and_one_that_diverges_fails():
    table = np.array([1.0, 2.0])
    model = od.Simulator(
        [1.0],
        40,
        lambda t, x, u: np.asarray(10 * x + u),
        lambda t, x, u: table[(x[..., 0] > 0) * 1],
        None,
        lambda t, x: od.Gaussian(0, 1),
    )
    problem = od.Robust(simulator=model, strength=1, training={"rounds": 2, "fresh_rounds": 0})
    assert "diverges" in od.solve(problem).message and problem.game.arena.backend == "llvm"


def test_gymnasium():
    training = {"rounds": 3, "fresh_rounds": 1, "directions": 4, "adversaries": 3}
    problem = od.Robust(gymnasium="Pendulum-v1", steps=10, worst=2, training=training, episodes=20)
    result, again = od.solve(problem, seed=1), od.solve(problem, seed=1)
    assert result.status == "estimate" and result.objective == again.objective and od.verify(problem, result)
    assert result.metrics["training_steps"] == 10 * (1 + 3 * (3 + 8 + 2 + 8 + 2) + 8) and result.plot()


def test_other_physics_are_another_instance():
    import gymnasium

    first, again, other = (od.Robust(gymnasium=gymnasium.make("Pendulum-v1", g=g)).fingerprint for g in (10, 10, 9))
    assert first == again != other


def test_a_start_that_is_far_from_the_later_states_sets_the_scale():
    worth = linalg.solve_discrete_are([[0.9]], [[1, 0.5]], [[1]], np.diag([1, -5]))[0, 0]
    plant = od.Simulator(
        [1.0],
        30,
        lambda t, x, u: 0.9 * x + u[..., :1] + 0.5 * u[..., 1:],
        lambda t, x, u: x[..., 0] ** 2 + u[..., 0] ** 2 - 5 * u[..., 1] ** 2,
        reference=lambda t, x: od.Gaussian([0, 0], 0.01),
    )
    result = od.solve(problem := od.Robust(simulator=plant, disturbances=1))
    assert result.metrics["fresh_value"] == approx(-worth, rel=0.01)
    assert od.frontier(problem.replace(training={"rounds": 2, "fresh_rounds": 1}), 2).x == "fresh_value"


def test_gymnasium_is_judged_on_enough_episodes_to_meet_a_rare_fall():
    problem = od.Robust(
        gymnasium="Pendulum-v1", steps=2, worst=1, training={"rounds": 1, "fresh_rounds": 0, "adversaries": 1}
    )
    assert od.verify(problem, od.solve(problem)).result.metrics["episodes"] == 1_000
    slow = problem.replace(steps=200).game
    assert slow._affordable_episodes(adversaries=12, training_steps=10**3) == 100
    assert slow._affordable_episodes(adversaries=12, training_steps=4_800_000) == 500
    assert problem.replace(episodes=25).game._affordable_episodes(adversaries=12, training_steps=10**6) == 25


def test_the_interval_allows_for_picking_the_unluckiest_of_equal_adversaries():
    problem = od.Robust(simulator=game(), disturbances=1, worst=1, episodes=40, training={"rounds": 0})
    solution = od.solve(problem.replace(training={"rounds": 0, "fresh_rounds": 0})).solution
    generator = np.random.default_rng(0)
    covered = 0
    for _ in range(200):
        certificate = {"counts": np.array([1, 0, 0, 10]), "returns": generator.normal(size=11 * 40)}
        low, high = problem.check(Candidate(solution, certificate)).intervals["value"]
        covered += low <= 0 <= high
    assert covered >= 180
