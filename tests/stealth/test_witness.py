import json
import math

import numpy as np
import pytest
from pytest import approx

import optdeceive as od
from optdeceive.stealth.means import hall_interval


def test_the_upright_pendulum_falls_however_small_epsilon_is(work):
    for epsilon in (0.1, 0.001):
        result = od.solve(problem := od.load("falling-pendulum.yaml", {"epsilon": epsilon, "simulator.steps": 300}))
        episode = result.table("episode")
        assert result.status == "estimate" and result.metrics["attackable"] and result.metrics["contraction"] < 1e-3
        assert 0.9 * problem.budget < result.metrics["kl"] <= problem.budget
        assert episode.true_angle.abs().max() > math.pi / 2 and episode.reported_angle.abs().max() < 0.1
    assert od.verify(problem, result.to_dict()) and "yes" in str(result) and result.plot()


def test_the_hanging_pendulum_does_not(work):
    large, small = (
        od.solve(od.load("falling-pendulum.yaml", {"simulator.upright": False, "epsilon": at})) for at in (0.1, 0.001)
    )
    assert not large.metrics["attackable"] and large.objective == approx(100 * small.objective, rel=0.05)


def linear(growth):
    return od.Simulator(
        [0.0], 10, lambda t, x, u: growth * x + u, reference=lambda t, x: od.Gaussian((0.5 - growth) * x, 0.1)
    )


@pytest.mark.parametrize("keys", [{"C": 2}, {"output": lambda x: 2 * x[..., 0]}])
def test_a_linear_plants_closed_form(keys):
    result = od.solve(od.Stealth(simulator=linear(2.0), sensor_noise=0.01, epsilon=0.2, **keys))
    offset = abs(result.solution["offset"]["x0"])
    assert result.metrics["kl"] == approx(0.5 * (2 * offset) ** 2 / 0.01 * sum(0.25**t for t in range(11)))
    assert result.objective == approx(2**10 * offset) and result.metrics["attackable"]


def test_forged_results_fail():
    result = od.solve(problem := od.Stealth(simulator=linear(2.0), sensor_noise=0.01, epsilon=0.2))
    saved = result.to_dict()
    saved["solution"]["episode"][4][0] += 1
    assert "step 4 of the episode" in str(od.verify(problem, saved))
    with pytest.raises(od.CheckFailed, match="on fresh episodes"):
        problem.retest(od.solve(problem.replace(simulator=linear(2.1))))


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"horizon": 11}, "the simulator has 10 steps"),
        ({"compromised": [0]}, "does not go with `simulator`"),
        ({"output": lambda x: x[0]}, "`output` gives the wrong shape"),
        ({"sensor_noise": [1, 1]}, "there are 1 sensors"),
        ({"sensor_noise": 0}, "Give every sensor some noise"),
        ({"dt": 0.1}, "does not go with `simulator`"),
        ({"simulator": "pendlum"}, "Did you mean 'pendulum'"),
    ],
)
def test_bad_input(keys, message):
    with pytest.raises(od.InputError, match=message):
        od.Stealth(**{"simulator": linear(2.0), "sensor_noise": 1, "epsilon": 0.1} | keys)


@pytest.mark.parametrize("upright", [True, False])
def test_a_large_offset_does_not_decide_the_verdict(upright, work):
    keys = {"simulator.upright": upright, "sensor_noise": 100, "epsilon": 0.9, "harm": 1}
    assert od.solve(od.load("falling-pendulum.yaml", keys)).metrics["attackable"] == upright


def test_a_loop_without_feedback_and_an_offset_that_no_sensor_sees():
    def solved(growth, **keys):
        model = od.Simulator(
            [0.0, 0.0], 200, lambda t, x, u: growth * x + u, reference=lambda t, x: od.Gaussian([0, 0], 0.01)
        )
        return od.solve(od.Stealth(simulator=model, sensor_noise=0.01, epsilon=0.1, **keys))

    loose, unseen = solved(1.05), solved(0.9, C=[[1, 0]])
    assert loose.metrics["amplification"] > 100 and not loose.metrics["attackable"] and "contract" in loose.message
    assert unseen.objective == approx(1) and "do not see" in unseen.message


@pytest.mark.parametrize("episodes", [30, 200])
@pytest.mark.parametrize("sigma", [0.1, 1, 1.5, 2, 3])
def test_the_interval_covers_a_lognormal_mean(sigma, episodes):
    draws = np.random.default_rng(0).lognormal(0, sigma, (500, episodes))
    truth = math.exp(sigma**2 / 2)
    covered = [low <= truth <= (high or math.inf) for low, high in map(hall_interval, draws)]
    assert np.mean(covered) >= 0.9


@pytest.mark.parametrize("draw", [np.random.default_rng(0).exponential, np.random.default_rng(0).uniform])
def test_a_light_tail_keeps_its_upper_end(draw):
    assert all(hall_interval(draws)[1] for draws in draw(size=(100, 200)))


def test_a_mean_that_rare_episodes_dominate_has_no_upper_end():
    model = od.Simulator(
        [1.0],
        10,
        lambda t, x, u: x * np.exp(u[..., :1]) + u[..., 1:],
        reference=lambda t, x: od.Gaussian([0, 0], [2, 0.01]),
    )
    result = od.solve(od.Stealth(simulator=model, output=lambda x: 0 * x, sensor_noise=1, epsilon=0.3))
    assert result.intervals["max_error"][1] is None
    assert "A few episodes dominate the mean of max_error" in result.message
    assert "no upper end]" in str(result)
    assert od.verify(result.problem, json.loads(json.dumps(result.to_dict(), allow_nan=False)))
