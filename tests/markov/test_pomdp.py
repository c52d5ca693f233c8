import gzip
import runpy
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from pytest import approx
from scipy import sparse

import optdeceive as od
from tests.teams import model_of, random_arrays

ROOT = Path(__file__).parents[2]
HEAD = "agents: 2\ndiscount: 0.9\nvalues: reward\nstates: a b\nstart: a\nactions:\nx y\n3\nobservations:\n2\nlo hi\n"
WHOLE = HEAD + "T: * :\nuniform\nO: * :\nuniform\n"


def arrays_of(model):
    shape = len(model.states), *model.action_counts
    moves, sensing = model.mdp.transitions.toarray(), model.sensing.toarray()
    rewards = model.mdp.reward.expected.reshape(shape)
    return moves.reshape(*shape, -1), sensing.reshape(*shape, *model.observation_counts), rewards, model.mdp.start


@pytest.fixture
def read(tmp_path):
    def read(text, name="m.dpomdp.gz"):
        (path := tmp_path / name).write_bytes(gzip.compress(text.encode()))
        return od.POMDP.from_file(path)

    return read


def test_every_valid_public_model_loads(public_models):
    paths = [path for path in public_models.iterdir() if "pomdp" in path.name.lower() and "example" not in path.name]
    sizes = {path.name: repr(od.POMDP.from_file(path)) for path in paths}
    assert len(sizes) >= 17
    assert sizes["Grid3x3corners.dpomdp.gz"] == "<POMDP: 81 states, 5 x 5 actions, 9 x 9 observations>"
    assert sizes["tag_avoid.pomdp"] == "<POMDP: 870 states, 5 actions, 30 observations>"
    with pytest.raises(od.InputError, match="line 199: '2' is not one of the actions of agent 1"):
        od.POMDP.from_file(public_models / "example.dpomdp")


def test_every_form_of_entry(read):
    body = """T: y 1 : b :
        0.4 0.6
        T: 2 :
        identity
        T: x 0
        0.2 0.8
        1 0
        T: * 1 : a : * : 0
        T: * 1 : 0 : 1 : 1
        T: y 0 : a : 0.25 0.75
        O: y * : a : * : 0
        O: y * : a : 1 * : 0.5
        O: 0 : b :
        0.1 0.2 0.3 0.4
        O: x 1 : b : 3 : 0
        O: x 1: b : 0 lo: 0.5
        R: * : * : * : * : -1
        R: x 0 : b : a :
        4 0 0 0
        R: y 2 : a :
        0 0 8 0
        2 2 2 2"""
    moves, sensing, rewards, start = arrays_of(read(WHOLE + body))
    assert moves[0].reshape(-1, 2).tolist() == [[0.2, 0.8], [0, 1], [1, 0], [0.25, 0.75], [0, 1], [0.5, 0.5]]
    assert moves[1].reshape(-1, 2).tolist() == [[1, 0], [0.5, 0.5], [0, 1], [0.5, 0.5], [0.4, 0.6], [0.5, 0.5]]
    assert sensing[0, 1, 2].tolist() == [[0, 0], [0.5, 0.5]] and sensing[1, 0, 1].tolist() == [[0.5, 0.25], [0.25, 0]]
    assert sensing[1, 0, 0] == approx(np.array([[0.1, 0.2], [0.3, 0.4]]))
    assert (rewards[1, 0, 0], rewards[0, 1, 2], rewards[0, 0, 0], start[0]) == (1, 3, -1, 1)


def test_names_of_agents_and_windows_lines(read):
    text = WHOLE.replace("agents: 2", "Agents: ann, bob  # two").replace("x y", "x, y").replace("\n", "\r\n\r\n")
    assert (model := read(text)).agents == ["ann", "bob"] and model.actions == [["x", "y"], ["0", "1", "2"]]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (WHOLE + "T: x 0 : a : a : 0.6", r"line 16: the probabilities of `T: x 0 : a` add up to 1\.1"),
        (WHOLE + "O: x 3 : a : * : 0.6", "line 16: '3' is not one of the actions of agent 1"),
        (WHOLE + "R: x : a : * : * : 1", "line 16: 'x' is not one of the joint actions. Give a word for each of the 2"),
        (WHOLE + "R: 6 : a : * : * : 1", "line 16: '6' is not one of the joint actions"),
        (WHOLE + "R: x 0 0 : a : * : * : 1", "line 16"),
        (WHOLE + "R: x 0 : a : * : 0 low : 1", "line 16: 'low' is not one of the observations of agent 1.*'lo'"),
        (WHOLE + "R: x 0 : a : * : * :", "line 16: the file ends where a number should follow"),
        (WHOLE + "R: x 0 : a : * : -2\nR: * : a : * : * : 1", "line 16: the entry has too few fields or numbers"),
        (WHOLE + "R: x 0 : a : * : * -2", "A colon must come before the entry's number"),
        (WHOLE + "R:", "line 16: the file ends"),
        (HEAD + "T: * :\nuniform", "`O: x 0 : a` are missing"),
        (WHOLE.replace("x y\n3", "x y 3"), "line 7: the actions take fewer lines than the 2 agents"),
        (WHOLE.replace("lo hi", "lo\nhi"), "the observations take more lines"),
        (WHOLE.replace("agents: 2\n", ""), "`agents:` is missing"),
        (WHOLE.replace("agents: 2", "agents: 99"), "99 agents are over the limit of 24"),
        (WHOLE.replace("x y\n3", "9999\n9999"), "joint actions are over the limit"),
    ],
)
def test_faults(read, text, message):
    with pytest.raises(od.InputError, match=rf"m\.dpomdp\.gz.*{message}"):
        read(text)


def test_a_file_of_the_wrong_type(read):
    with pytest.raises(od.InputError, match=r"line 1.*Name a team's file \.dpomdp"):
        read(WHOLE, "m.pomdp.gz")
    with pytest.raises(od.InputError, match="`observations:` is missing"):
        read("states: 2 actions: 1 T: * identity", "m.pomdp.gz")


@pytest.mark.parametrize(("actions", "name"), [((3,), "m.pomdp"), ((3,), "m.dpomdp"), ((2, 1, 3), "m.dpomdp.gz")])
def test_arrays_survive_a_file(actions, name, tmp_path):
    arrays = random_arrays(np.random.default_rng(0), actions, (2, 3, 2)[: len(actions)])
    model_of(arrays, layout="state_first").write(tmp_path / name)
    for found, given in zip(arrays_of(od.POMDP.from_file(tmp_path / name)), arrays, strict=True):
        assert found == approx(given, abs=1e-14)


def test_sparse_matrices_need_a_teams_labels():
    moves, sensing, rewards, start = arrays = random_arrays(np.random.default_rng(1), (2, 3), (3, 2))
    flat = sparse.csr_array(moves.reshape(18, -1)), sparse.coo_array(sensing.reshape(18, -1)), rewards.reshape(3, 6)
    model = od.POMDP.from_arrays(*flat, actions=[range(2), range(3)], observations=[range(3), range(2)], start=start)
    assert all(found == approx(given) for found, given in zip(arrays_of(model), arrays, strict=True))


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"sensing": np.full((2, 1, 2), 0.4)}, "observations on arriving in '0' by '0' add up to 0.8"),
        ({"sensing": np.full((2, 1, 2), np.nan)}, "add up to nan"),
        ({"sensing": np.full((3, 1, 2), 0.5)}, r"sensing: the shape \(3, 1, 2\) does not fit"),
        (
            {
                "transitions": [[[1, 0], [0, 0]], [[1, 0], [1, 0]]],
                "sensing": np.ones((2, 2, 1)),
                "layout": "state_first",
            },
            "try every action",
        ),
        ({"transitions": "no"}, "not an array of numbers"),
        ({"actions": ["a", "b"]}, "does not fit"),
        ({"start": "c", "states": "ab"}, "there is no state 'c'"),
        ({"start": [0, 0]}, "all 0"),
    ],
)
def test_faulty_arrays(changes, message):
    with pytest.raises(od.InputError, match=message):
        od.POMDP.from_arrays(**{"transitions": np.eye(2)[:, None], "sensing": np.eye(2)[:, None]} | changes)


@pytest.mark.parametrize("name", ["two words", "a:b", "#", "*", "1", "uniform"])
def test_a_label_cannot_change_a_files_meaning(name, tmp_path):
    with pytest.raises(od.InputError, match="cannot hold the label"):
        od.POMDP.from_arrays(*[np.eye(2)[:, None]] * 2, states=[name, "b"]).write(tmp_path / "m.pomdp")


def test_the_instances_are_those_that_the_worked_model_builds(tmp_path):
    runpy.run_path(str(ROOT / "models" / "hidden_states.py"))["write"](tmp_path)
    written = list(tmp_path.iterdir())
    assert len(written) == 8
    for path in written:
        shipped = ROOT / "instances" / path.name
        if ".csv" in path.name:
            pd.testing.assert_frame_equal(pd.read_csv(path), pd.read_csv(shipped))
        else:
            pairs = zip(*(arrays_of(od.POMDP.from_file(file)) for file in (path, shipped)), strict=True)
            assert all(np.allclose(*pair) for pair in pairs)


def test_rows_after_an_entry_without_its_last_colon_stay_rows(tmp_path):
    names = [f"a{at}" for at in range(20)]
    head = f"agents: 2\ndiscount: 1\nstates: 2\nactions:\n{' '.join(names)}\nb\nobservations:\n1\n1\nO: * : * : * : 1\n"
    rows = "".join(f"T: {name} b : {state} :\n0 1\n" for name in names for state in (0, 1))
    (path := tmp_path / "rows.dpomdp").write_text(f"{head}T: a0 b : 0 : 1 1\n{rows}")
    assert set(od.POMDP.from_file(path).mdp.transitions.indices) == {1}
