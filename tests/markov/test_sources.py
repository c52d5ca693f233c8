import networkx as nx
import numpy as np
import pandas as pd
import pytest
from pytest import approx
from scipy import sparse

import optdeceive as od
from tests.oracle import random_mdp, table


def test_every_form_of_arrays_and_tables_gives_one_mdp():
    dense = random_mdp("discounted", 0)
    state, action, successor = dense.P.nonzero()
    rows = {"state": state, "action": action, "next_state": successor, "probability": dense.P[dense.P > 0]}
    frame = pd.DataFrame(rows | {"reward": dense.R[state, action]})
    full = np.where(dense.available[..., None], dense.P, 1 / 6)
    options = {"discount": 0.9, "start": 0}
    forms = [
        od.MDP.from_arrays(sparse.csr_array(dense.P.reshape(18, 6)), dense.R.ravel(), **options),
        od.MDP.from_arrays([sparse.csr_matrix(dense.P[:, a]) for a in range(3)], dense.R, **options),
        od.MDP.from_arrays(dense.P, np.repeat(dense.R[..., None], 6, axis=2), **options),
        od.MDP.from_arrays(full, np.where(dense.available, dense.R, -np.inf), **options),
        od.MDP.from_table(frame, **options),
        od.MDP.from_table(frame.sample(frac=1, random_state=0), **options),
    ]
    expected = dense.policy_of(od.solve(od.Randomize(dense.mdp(), keep=0.9)))
    for mdp in forms:
        assert dense.policy_of(od.solve(od.Randomize(mdp, keep=0.9))) == approx(expected, abs=1e-7)


@pytest.mark.parametrize(
    ("transitions", "rewards", "message"),
    [
        (np.ones((2, 2, 3)), np.ones((2, 2)), "shape is not that of"),
        (np.ones((1, 2, 1)), np.ones(3), r"shape \(3,\) does not fit"),
        (np.ones((1, 2, 1)), [[1, np.nan]], "reward of action '1' in state '0' is nan"),
        (np.full((1, 1, 1), np.nan), [1], "probability of action '0' in state '0' is nan"),
        (np.array([[[1.5, -0.5]], [[0, 1]]]), [1, 1], "is 1.5"),
        (np.array([[[0, 1]], [[0, 0]]]), [1, 1], "state '1' has no actions"),
    ],
)
def test_bad_arrays(transitions, rewards, message):
    with pytest.raises(od.InputError, match=message):
        od.MDP.from_arrays(transitions, rewards, discount=0.9)


def test_sites_moves_and_graphs_agree():
    sites = {"site": ["a", "b", "c"], "reward": [0, 1, 5], "fuel": [1, 0, 0]}
    moves = {"from": ["a", "b"], "to": ["b", "c"], "fuel": [2, 3]}
    graph = nx.Graph([("a", "b", {"fuel": 2}), ("b", "c", {"fuel": 3})])
    nx.set_node_attributes(graph, {"a": {"fuel": 1}, "b": {"reward": 1}, "c": {"reward": 5}})
    for mdp in (od.MDP.from_sites(sites, moves, two_way=True, discount=0.5), od.MDP.from_networkx(graph, discount=0.5)):
        assert list(mdp.choices) == [("a", "b"), ("b", "a"), ("b", "c"), ("c", "b")]
        assert mdp.reward.expected.tolist() == [1, 0, 5, 1]
        assert mdp.amount("fuel").expected.tolist() == [2, 3, 3, 3]
    assert od.best_reward(od.MDP.from_sites(sites, horizon=4)).reward == 20
    with pytest.raises(od.InputError, match=r"no move leaves the site 'c'.*two_way"):
        od.MDP.from_sites(sites, moves, horizon=4)
    with pytest.raises(od.InputError, match=r"row 2, column 'to': there is no site 'cc'\. Did you mean 'c'"):
        od.MDP.from_sites(sites, moves | {"to": ["b", "cc"]}, horizon=4)


def test_repeated_successors_add_up_and_a_listed_terminal_loses_its_rows():
    mdp = table(("a", "x", "b", 0.5, 2), ("a", "x", "b", 0.5, 4), ("b", "x", "b", 1, 100), terminal="b")
    assert od.best_reward(mdp).reward == 3


@pytest.mark.parametrize(
    ("start", "best"), [("b", 3), ("B", 3), ({"a": 3, "b": 1}, 1.5), (["a", "b"], 2), ("uniform", 2)]
)
def test_starts(start, best):
    assert od.best_reward(table(("a", "x", "a", 1, 1), ("b", "x", "b", 1, 3), horizon=1, start=start)).reward == best


def test_letter_case_in_states():
    assert len(table(("a", "x", "A", 1, 1), ("A", "x", "a", 1, 3), horizon=1).states) == 2
    assert len(table(("Base", "x", "BASE", 1, 1), horizon=1).states) == 1
    with pytest.raises(od.InputError, match="'base' and 'Base' differ only in letter case"):
        table(("Base", "x", "Base", 1, 1), ("base", "y", "base", 1, 3), horizon=1)


@pytest.mark.parametrize(
    ("reference", "message"),
    [
        ({"a": "x"}, "has no action in 'b'"),
        ({"a": "y", "b": "y"}, "'y' has probability 1 in state 'a'"),
        ({"a": "x", "bb": "y"}, "no state 'bb'. Did you mean 'b'"),
        ({0: {"a": {"x": 1}}}, "has steps, but the MDP has no horizon"),
    ],
)
def test_bad_references(reference, message):
    with pytest.raises(od.InputError, match=f"reference: .*{message}"):
        od.Randomize(table(("a", "x", "b", 1, 0), ("b", "y", "a", 1, 0), discount=0.5), keep=0, reference=reference)


@pytest.mark.parametrize("overrides", [{}, {"horizon": 3}])
def test_a_saved_policy_serves_as_a_reference(work, overrides):
    first = od.solve(od.load("uav-patrol.yaml", overrides))
    od.save_result(first, "out")
    for reference in ("out/policy.csv", first.solution["policy"], first.table("policy")):
        again = od.solve(first.problem.replace(keep=0, reference=reference), "brlp")
        assert again.metrics["reference_reward"] == approx(first.metrics["reward"])
