import json
import pickle
import random
from pathlib import Path

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces, wrappers
from gymnasium.envs.toy_text import FrozenLakeEnv
from pytest import approx

import optdeceive as od

RELEASED = Path(__file__).parent / "released"
WITHOUT_LIMIT = {
    "FrozenLake8x8-v1": (0.04825020, 0.41464036, 1),
    "Taxi-v4": (1.72993002, 6.32746431, 7.93),
    "CliffWalking-v1": (-9.73315833, -12.24789770, -13),
}


def lake(name="FrozenLake-v1", **keys):
    return gymnasium.make(name, **keys)


def best(environment, **options):
    return od.best_reward(od.MDP.from_gymnasium(environment, **options)).reward


def backward_induction(steps, discount=1.0, rewarded=lambda reward: reward):
    table = lake().unwrapped.P
    values = np.zeros(len(table))
    for _ in range(steps):
        values = [
            max(
                sum(chance * (rewarded(reward) + discount * values[to] * (not end)) for chance, to, reward, end in own)
                for own in table[state].values()
            )
            for state in table
        ]
    return values[0]


@pytest.mark.parametrize("name", WITHOUT_LIMIT)
def test_reference_values(name):
    for discount, expected in zip((0.95, 0.99, 1), WITHOUT_LIMIT[name], strict=True):
        result = od.solve(od.Randomize({"gymnasium": name, "discount": discount, "time_limit": False}, keep=0.9))
        assert result.metrics["best_reward"] == approx(expected, abs=1e-8)
        # On the lake, sliding about costs nothing.
        assert result.status == ("unbounded" if expected == 1 else "optimal")


@pytest.mark.parametrize(
    ("name", "message"), [("this:Zen-v0", "no environment"), ("CartPole-v1", "no transition table")]
)
def test_names_import_nothing(name, message, capsys):
    with pytest.raises(od.InputError, match=message):
        od.MDP.from_gymnasium(name, discount=0.9)
    assert not capsys.readouterr().out


def test_the_time_limit_is_the_default_horizon():
    assert best("FrozenLake-v1") == approx(0.7442, abs=5e-5)
    assert best(lake(), discount=0.99) == approx(backward_induction(100, 0.99))
    assert best(lake(max_episode_steps=20)) == approx(backward_induction(20))
    assert best(wrappers.TimeLimit(lake(), 30)) == approx(backward_induction(30))
    assert best(lake(), horizon=150) == approx(backward_induction(150))
    assert best(lake(), time_limit=False) == approx(14 / 17)
    assert best(lake().unwrapped) == approx(14 / 17)


def test_a_limit_that_the_discount_makes_moot_leaves_the_policy_stationary():
    mdp = od.MDP.from_gymnasium("FrozenLake-v1", discount=0.9)
    assert mdp.horizon is None
    assert od.best_reward(mdp).reward == approx(backward_induction(100, 0.9), rel=1e-4)


def test_a_result_that_was_saved_without_the_time_limit(cli):
    files = [str(RELEASED / "lake.yaml"), str(RELEASED / "lake.json")]
    assert "time limit of 100 steps" in cli(["verify", *files], 1)
    assert "verified: optimal" in cli(["verify", *files, "--set", "time_limit=false"])
    saved = json.loads((RELEASED / "lake.json").read_text())
    result = od.load_result(od.load(files[0], {"time_limit": False}), files[1])
    assert result.metrics["best_reward"] == approx(saved["metrics"]["best_reward"])
    assert result.solution["policy"]["0"]["0"] == approx(saved["solution"]["policy"]["0"]["0"])


def test_reward_wrappers_are_applied_in_order():
    wrapped = wrappers.ClipReward(wrappers.TransformReward(lake(), lambda reward: 10 * reward - 0.1), max_reward=5)
    assert best(wrapped) == approx(backward_induction(100, rewarded=lambda reward: min(10 * reward - 0.1, 5)))


def test_a_policy_speaks_of_the_wrapped_actions_and_observations():
    environment = lake(is_slippery=False)
    environment = wrappers.TransformAction(environment, lambda action: (2, 1)[action], spaces.Discrete(2))
    environment = wrappers.TransformObservation(environment, lambda state: 15 - state, spaces.Discrete(16))
    policy = od.solve(od.Randomize(od.MDP.from_gymnasium(environment, discount=0.5), keep=1)).solution["policy"]
    observation, _ = environment.reset()
    for _ in range(6):
        action = max((0, 1), key=lambda action: policy[str(observation)][str(action)])
        observation, reward, *_ = environment.step(action)
    assert reward == 1


@pytest.mark.parametrize("wrapper", [wrappers.FlattenObservation, wrappers.RecordEpisodeStatistics, wrappers.Autoreset])
def test_wrappers_that_change_nothing(wrapper):
    assert best(wrapper(lake())) == approx(backward_induction(100))


class Edited(gymnasium.Wrapper):
    """`edit` maps what `step` returns, and the number of steps so far, to what the agent gets."""

    def __init__(self, environment, edit):
        super().__init__(environment)
        self.edit = edit
        self.steps = 0

    def reset(self, **keys):
        self.steps = 0
        return super().reset(**keys)

    def step(self, action):
        self.steps += 1
        *outcome, info = super().step(action)
        return *self.edit(*outcome, self.steps), info


class Surefooted(FrozenLakeEnv):
    """It slips less often than its table says, but nowhere else."""

    def step(self, action):
        outcomes = self.P[self.s][action]
        chosen = self.np_random.choice(3, p=[0.25, 0.5, 0.25]) if len(outcomes) == 3 else 0
        _, self.s, reward, terminated = outcomes[chosen]
        return self.s, reward, terminated, False, {}


class Holes(gymnasium.RewardWrapper):
    def reward(self, reward):
        return reward - (self.unwrapped.desc.flat[self.unwrapped.s] == b"H")


def test_wrappers_that_read_the_state():
    # An ending without a reward is a hole.
    table = {
        state: {
            action: [(chance, to, reward - (end and not reward), end) for chance, to, reward, end in own]
            for action, own in actions.items()
        }
        for state, actions in lake().unwrapped.P.items()
    }
    expected = approx(best(table, start=0, horizon=100))
    assert best(Holes(lake())) == expected
    inner = Holes(lake())
    assert best(wrappers.TransformObservation(inner, lambda _: 15 - inner.unwrapped.s, spaces.Discrete(16))) == expected


def penalised_on_timeout(environment):
    return Edited(environment, lambda s, r, end, cut, t: (s, r - 10 * (cut and not end), end, cut))


UNFAITHFUL = {
    "a fickle passenger": lambda: gymnasium.make("Taxi-v4", fickle_passenger=True, fickle_probability=0.001),
    "a far goal's reward": lambda: Edited(lake("FrozenLake8x8-v1"), lambda s, r, end, cut, t: (s, 2 * r, end, cut)),
    "a late penalty": lambda: Edited(lake(), lambda s, r, end, cut, t: (s, r - (t > 15), end, cut)),
    "an early end": lambda: Edited(lake(), lambda s, r, end, cut, t: (s, r, end or s == 14, cut)),
    "sticky actions": lambda: wrappers.StickyAction(lake(), 0.1),
    "normalised rewards": lambda: wrappers.NormalizeReward(lake()),
    "a penalty on timeout": lambda: penalised_on_timeout(lake()),
    "a penalty on a distant timeout": lambda: penalised_on_timeout(lake("FrozenLake8x8-v1", max_episode_steps=2_000)),
    "a taxi's penalty on timeout": lambda: penalised_on_timeout(gymnasium.make("Taxi-v4")),
    "a goal that pays less when late": lambda: Edited(lake(), lambda s, r, end, cut, t: (s, r * (t < 80), end, cut)),
    "other chances": Surefooted,
}


@pytest.mark.parametrize("name", UNFAITHFUL)
def test_an_environment_that_does_not_follow_its_table_is_refused(name):
    with pytest.raises(od.InputError, match=r"gymnasium: (it does not follow its table|.*fickle).*env\.unwrapped\.P"):
        od.MDP.from_gymnasium(UNFAITHFUL[name]())


def test_a_fickle_passenger_is_also_found_by_stepping():
    class Hidden(type(gymnasium.make("Taxi-v4").unwrapped)):
        def step(self, action):
            self.fickle_passenger = True
            return super().step(action)

    with pytest.raises(od.InputError, match="does not follow its table"):
        od.MDP.from_gymnasium(Hidden(), horizon=200)


def test_a_bare_table_is_read_as_it_stands():
    assert best(Surefooted().P, start=0, horizon=100) == approx(backward_induction(100))


def test_rain_is_in_the_table():
    assert best(gymnasium.make("Taxi-v4", is_rainy=True), discount=0.9) < best("Taxi-v4", discount=0.9)


def test_states_that_look_alike_are_refused():
    with pytest.raises(od.InputError, match="several states as one"):
        od.MDP.from_gymnasium(wrappers.TransformObservation(lake(), lambda state: state // 4, spaces.Discrete(4)))


@pytest.mark.parametrize(("steps", "limit"), [(12, 100), (30, 100), (50, 100), (99, 100), (100, -1), (1_500, -1)])
def test_a_time_limit_of_its_own(steps, limit):
    truncating = Edited(lake(max_episode_steps=limit), lambda s, r, end, cut, t: (s, r, end, t >= steps))
    terminating = Edited(lake(max_episode_steps=limit), lambda s, r, end, cut, t: (s, r, end or t >= steps, cut))
    for environment in (truncating, terminating):
        with pytest.raises(od.InputError, match=f"give `horizon: {steps}`"):
            od.MDP.from_gymnasium(environment)
        assert best(environment, horizon=steps) == approx(backward_induction(steps))
    assert best(truncating, time_limit=False) == approx(14 / 17)


def test_a_timeout_that_plays_no_part():
    environment = penalised_on_timeout(lake())
    assert best(environment, time_limit=False) == approx(14 / 17)
    assert best(environment, horizon=50) == approx(backward_induction(50))
    assert best(environment, discount=0.5) == approx(backward_induction(100, 0.5))


class Corridor(gymnasium.Env):
    """It keeps its state under another name, declares no start, and draws from the global generators."""

    def __init__(self, starts):
        self.starts = starts
        self.P = {cell: {0: [(1.0, cell + 1, -1, cell == 4)]} for cell in range(5)}

    def reset(self, seed=None, options=None):
        self.cell = random.choice(self.starts)
        return self.cell, {}

    def step(self, action):
        np.random.random()  # noqa: NPY002
        self.cell += 1
        return self.cell, -1, self.cell == 5, False, {}


def test_the_start_is_that_of_reset():
    assert best(Corridor([0])) == -5
    assert best(Corridor(range(5))) == approx(-3)
    with pytest.raises(od.InputError, match="Give `start`"):
        od.MDP.from_gymnasium(Corridor([0, 1]))
    assert best(Corridor([0, 1]), start=[0, 1]) == -4.5


def test_a_wrapper_that_narrows_the_start():
    class PassengerAtRed(gymnasium.Wrapper):
        def reset(self, **keys):
            state, info = super().reset(**keys)
            return (state, info) if state // 4 % 5 == 0 else self.reset()

    with pytest.raises(od.InputError, match="Give `start`"):
        od.MDP.from_gymnasium(PassengerAtRed(gymnasium.make("Taxi-v4")))


@pytest.mark.parametrize("wrap", [wrappers.RecordEpisodeStatistics, wrappers.NormalizeReward])
def test_the_environment_is_left_as_it_was(wrap):
    environment = wrap(lake())
    environment.reset(seed=3)
    environment.step(3)
    before = pickle.dumps(environment)
    if wrap is wrappers.NormalizeReward:
        with pytest.raises(od.InputError):
            od.MDP.from_gymnasium(environment)
    else:
        od.MDP.from_gymnasium(environment)
    assert pickle.dumps(environment) == before


def test_nothing_is_drawn_and_the_global_generators_keep_their_places():
    class Drawn(FrozenLakeEnv):
        def render(self):
            raise AssertionError("it was drawn")

    before = pickle.dumps((random.getstate(), np.random.get_state()))  # noqa: NPY002
    od.MDP.from_gymnasium(Corridor(range(5)))
    od.MDP.from_gymnasium(Drawn(render_mode="human"))
    od.MDP.from_gymnasium(wrappers.RenderCollection(Drawn(render_mode="rgb_array")))
    assert pickle.dumps((random.getstate(), np.random.get_state())) == before  # noqa: NPY002


def test_faults_are_named():
    broken = Edited(lake(), lambda *outcome: 1 / 0)
    with pytest.raises(od.InputError, match="cannot be held against `step`, since that raised ZeroDivisionError"):
        od.MDP.from_gymnasium(broken)
    with pytest.raises(od.InputError, match="`P` is not a transition table"):
        od.MDP.from_gymnasium({0: [1, 2]})
    with pytest.raises(od.InputError, match="only a gymnasium environment has a time limit"):
        od.MDP.from_sites({"site": ["a"], "reward": [1]}, horizon=2, time_limit=False)
