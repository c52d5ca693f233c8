"""Arrays as pymdptoolbox and QuantEcon lay them out."""

import numpy as np
import pytest
from pytest import approx
from scipy import sparse

import optdeceive as od

DISCOUNT = 0.9


def random_arrays(states, actions):
    """Transitions and their rewards, by [action, state, next state]."""
    random = np.random.default_rng(0)
    return random.dirichlet(np.ones(states), (actions, states)), random.normal(size=(actions, states, states))


def value_iteration(moves, rewards):
    """The mean value of the states. The rewards are by [state, action]."""
    values = np.zeros(len(rewards))
    for _ in range(300):
        values = (rewards + DISCOUNT * (moves @ values).T).max(axis=1)
    return values.mean()


def best(*arrays, **keys):
    return od.best_reward(od.MDP.from_arrays(*arrays, discount=DISCOUNT, **keys)).reward


def object_array(matrices):
    array = np.empty(len(matrices), dtype=object)
    for position, matrix in enumerate(matrices):
        array[position] = matrix
    return array


DENSE = {"array": np.array, "list": list, "tuple": tuple, "nested lists": np.ndarray.tolist, "objects": object_array}
SPARSE = {
    "sparse list": lambda array: list(map(sparse.csr_matrix, array)),
    "sparse tuple": lambda array: tuple(map(sparse.coo_array, array)),
    "sparse objects": lambda array: object_array(list(map(sparse.lil_matrix, array))),
    "mixed": lambda array: [sparse.csc_array(array[0]), *array[1:]],
}
FORMS = DENSE | SPARSE


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize(("states", "actions", "layout"), [(4, 2, None), (2, 3, None), (3, 3, "action_first")])
def test_a_matrix_for_each_action(states, actions, layout, form):
    moves, rewards = random_arrays(states, actions)
    by_pair = (moves * rewards).sum(axis=2).T
    given = FORMS[form](moves)
    for amounts in (by_pair, sparse.csr_matrix(by_pair), *(make(rewards) for make in FORMS.values())):
        assert best(given, amounts, layout=layout) == approx(value_iteration(moves, by_pair))
    assert best(given, by_pair[:, 0], layout=layout) == approx(value_iteration(moves, by_pair[:, :1]))


@pytest.mark.parametrize("form", DENSE)
def test_as_many_actions_as_states_are_ambiguous(form):
    moves, rewards = random_arrays(3, 3)
    with pytest.raises(od.InputError, match=r"transitions: with 3 states and 3 actions.*layout='action_first'"):
        best(DENSE[form](moves), rewards[0])
    with pytest.raises(od.InputError, match="rewards: with 3 states and 3 actions"):
        best(SPARSE["sparse list"](moves), DENSE[form](rewards))
    state_first = DENSE[form](moves.swapaxes(0, 1))
    assert best(state_first, rewards[0], layout="state_first") == approx(value_iteration(moves, rewards[0]))


@pytest.mark.parametrize("form", SPARSE)
def test_sparse_matrices_are_one_for_each_action(form):
    moves, rewards = random_arrays(3, 3)
    expected = value_iteration(moves, (moves * rewards).sum(axis=2).T)
    assert best(SPARSE[form](moves), SPARSE[form](rewards)) == approx(expected)


@pytest.mark.parametrize("sequence", [list, tuple, object_array])
@pytest.mark.parametrize("form", ["array", "sparse list"])
@pytest.mark.parametrize(("states", "actions", "layout"), [(4, 2, None), (3, 3, "action_first")])
def test_a_reward_vector_for_each_action(states, actions, layout, form, sequence):
    moves, rewards = random_arrays(states, actions)
    vectors = sequence(rewards[:, :, 0])
    assert best(FORMS[form](moves), vectors, layout=layout) == approx(value_iteration(moves, rewards[:, :, 0].T))
    model = od.POMDP.from_arrays(FORMS[form](moves), FORMS[form](moves), vectors, layout=layout)
    assert model.mdp.reward.expected == approx(rewards[:, :, 0].T.ravel())


def test_rewards_beside_sparse_matrices_may_have_either_axis_first():
    moves, rewards = random_arrays(3, 3)
    matrices = SPARSE["sparse list"](moves)
    with pytest.raises(od.InputError, match=r"rewards: .*a vector for each of either.*make one array"):
        best(matrices, list(rewards[0]))
    for table in (rewards[0], rewards[0].tolist()):
        assert best(matrices, table) == approx(value_iteration(moves, rewards[0]))
    with pytest.raises(od.InputError, match=r"rewards: .*swapaxes"):
        best(matrices, rewards)
    with pytest.raises(od.InputError, match=r"transitions: .*has one for each action"):
        best(matrices, rewards, layout="state_first")


@pytest.mark.parametrize("stack", [np.vstack, lambda array: sparse.coo_array(np.vstack(array))])
def test_rewards_that_show_rows_stacked_by_action(stack):
    moves, rewards = random_arrays(4, 2)
    by_pair = (moves * rewards).sum(axis=2).T
    for amounts in (rewards, SPARSE["sparse list"](rewards), list(by_pair.T)):
        with pytest.raises(od.InputError, match="stacked action by action"):
            best(stack(moves), amounts)
        assert best(stack(moves), amounts, layout="action_first") == approx(value_iteration(moves, by_pair))

    moves[1, 0] = 0
    by_pair[0, 1] = -np.inf
    with pytest.raises(od.InputError, match="stacked action by action"):
        best(stack(moves), by_pair)
    assert best(stack(moves), by_pair, layout="action_first") == approx(value_iteration(moves, by_pair))
    assert best(stack(moves.swapaxes(0, 1)), by_pair) == approx(value_iteration(moves, by_pair))


def test_layouts_that_agree_need_no_choice():
    assert best(np.full((2, 2, 2), 0.5), [[0, 1], [3, 0]]) == approx(20)


@pytest.mark.parametrize("stack", [np.vstack, lambda array: sparse.coo_array(np.vstack(array))])
def test_rows_stacked_in_either_order(stack):
    moves, rewards = random_arrays(4, 2)
    by_pair = (moves * rewards).sum(axis=2)
    expected = approx(value_iteration(moves, by_pair.T))
    assert best(stack(moves), stack(rewards), layout="action_first") == expected
    assert best(stack(moves), by_pair.ravel(), layout="action_first") == expected
    assert best(stack(moves.swapaxes(0, 1)), stack(rewards.swapaxes(0, 1))) == expected


def test_the_forest_of_pymdptoolbox():
    # Its manual gives the values 26.244, 29.484 and 33.484.
    moves = np.array([[[0.1, 0.9, 0], [0.1, 0, 0.9], [0.1, 0, 0.9]], [[1, 0, 0]] * 3])
    assert best(moves, np.array([[0, 0], [0, 1], [4, 2]]), start=0) == approx(26.244)


def test_a_cake_in_the_product_form_is_known_by_its_infeasible_pairs():
    have, keep = np.indices((5, 5))
    rewards = np.where(keep <= have, np.sqrt(np.abs(have - keep)), -np.inf)
    moves = np.eye(5)[keep] * (keep <= have)[..., None]
    assert best(moves, rewards) == approx(value_iteration(moves.swapaxes(0, 1), rewards))


@pytest.mark.parametrize("form", [np.array, sparse.lil_matrix, sparse.csr_array])
@pytest.mark.parametrize("kept", [4, 8, 9])
def test_listed_pairs_in_any_order(kept, form):
    moves, rewards = random_arrays(4, 3)
    by_pair = (moves * rewards).sum(axis=2).T
    state, action = np.array([[3, 0, 2, 1, 1, 0, 3, 1, 2], [2, 0, 1, 1, 0, 2, 0, 2, 2]])[:, :kept]
    feasible = np.full((4, 3), -np.inf)
    feasible[state, action] = by_pair[state, action]
    pairs = {"s_indices": state.tolist(), "a_indices": action}
    for amounts in (by_pair[state, action], form(rewards[action, state])):
        assert best(form(moves[action, state]), amounts, **pairs) == approx(value_iteration(moves, feasible))


def test_listed_pairs_keep_their_labels_and_columns():
    keys = {"s_indices": [1, 0, 0], "a_indices": [2, 2, 0], "columns": {"fuel": [7, 8, 9]}, "discount": 0.5}
    mdp = od.MDP.from_arrays(np.eye(2)[[0, 1, 0]], [1, 2, 3], actions=["wait", "unused", "go"], **keys)
    assert list(mdp.choices) == [("0", "wait"), ("0", "go"), ("1", "go")]
    assert mdp.amount("fuel").expected.tolist() == [9, 8, 7]


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"s_indices": None, "a_indices": None}, "add `s_indices` and `a_indices`"),
        ({"a_indices": None}, "a_indices: this key is missing"),
        ({"s_indices": [0, 0, 2]}, "s_indices: these do not fit"),
        ({"s_indices": [0, 1]}, "s_indices: these do not fit"),
        ({"a_indices": [0, 0.5, 0]}, "a_indices: these do not fit"),
        ({"a_indices": [1, 1, 0]}, "action 1 in state 0 has more than one row"),
        ({"layout": "state_first"}, "already give the order"),
        ({"rewards": "high"}, "rewards: this is not an array of numbers"),
        ({"rewards": sparse.eye_array(5)}, r"rewards: the shape \(5, 5\) does not fit"),
        ({"rewards": [sparse.eye_array(2), sparse.eye_array(3)]}, "rewards: these are not matrices of one shape"),
        ({"transitions": [np.eye(2), np.eye(3)]}, "transitions: this is not an array of numbers"),
    ],
)
def test_bad_arrays(keys, message):
    fine = {"transitions": np.eye(2)[[0, 1, 0]], "rewards": [1, 2, 3], "s_indices": [0, 0, 1], "a_indices": [0, 1, 0]}
    with pytest.raises(od.InputError, match=message):
        best(**fine | keys)


@pytest.mark.parametrize(("layout", "message"), [("state_first", "not that of the layout"), ("action", "Did you mean")])
def test_bad_layouts(layout, message):
    with pytest.raises(od.InputError, match=message):
        best(*random_arrays(4, 2), layout=layout)


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize(("actions", "layout"), [(2, None), (3, "action_first")])
def test_a_pomdp_with_a_matrix_for_each_action(actions, layout, form):
    moves, rewards = random_arrays(3, actions)
    sensing = np.random.default_rng(1).dirichlet(np.ones(2), (actions, 3))
    model = od.POMDP.from_arrays(*map(FORMS[form], (moves, sensing, rewards)), layout=layout)
    assert model.mdp.transitions.toarray() == approx(np.vstack(moves.swapaxes(0, 1)))
    assert model.sensing.toarray() == approx(np.vstack(sensing.swapaxes(0, 1)))
    assert model.mdp.reward.expected == approx((moves * rewards).sum(axis=2).T.ravel())


def test_a_pomdp_with_as_many_actions_as_states_is_ambiguous():
    moves, _ = random_arrays(3, 3)
    with pytest.raises(od.InputError, match="transitions: with 3 states and 3 actions"):
        od.POMDP.from_arrays(list(moves), list(moves))
    with pytest.raises(od.InputError, match="sensing: with 3 states and 3 actions"):
        od.POMDP.from_arrays(np.full((3, 3, 3), 1 / 3), list(moves))
    with pytest.raises(od.InputError, match="a team's arrays have the state first"):
        od.POMDP.from_arrays(np.ones((1, 2, 2, 1)), np.ones((1, 2, 2, 1, 1)), layout="action_first")
