import gzip
import json

import numpy as np
import pytest
from pytest import approx

import optdeceive as od
from optdeceive.markov.entries import ANY, Entries

PUBLIC = {
    "tiger.original.pomdp": 200,
    "tiger.pomdp": 200,
    "1d.pomdp": 1.774194,
    "4x3.pomdp": 2.481436,
    "4x4.pomdp": 4.673038,
    "hallway.original.pomdp": 1.535773,
    "hallway.pomdp": 1.535773,
    "heavenhell_1.pomdp": 32.998889,
    "light_maze.POMDP": 0.9025,
    "tag_avoid.pomdp": 2.160487,
    "test12.mdp": 15.789474,
    "gridworld.mdp": -1.869163,
}
HEAD = "discount: 0.5 values: reward states: a b c actions: x y\n"


@pytest.mark.parametrize("name", PUBLIC)
def test_public_models(name, public_models, cli):
    result = json.loads(cli(["solve", str(public_models / name), "--set", "keep=0.9", "--json"]))
    assert (result["status"], result["metrics"]["best_reward"]) == ("optimal", approx(PUBLIC[name], abs=1e-6))


def test_concert_needs_a_horizon(public_models, cli):
    command = ["solve", str(public_models / "concert.pomdp"), "--set", "keep=0.9"]
    assert "Give a horizon" in cli(command, 2)
    assert "assumes that its states are visible" in cli([*command, "--set", "mdp.horizon=5"])


@pytest.fixture
def read(tmp_path):
    def read(text):
        (path := tmp_path / "m.pomdp.gz").write_bytes(gzip.compress(text.encode()))
        return od.MDP.from_cassandra(path)

    return read


def test_forms_and_overwriting(read):
    mdp = read("""start: 0.5 0.5 0   # before the states are known
        actions: x y  values: cost  states: a b c  discount : 0.5
        T: * uniform   T: x identity   T: x : b reset   T: y : c
        0 1 0   T: y : 0 : * 0   T:y:a:2 1.0
        R: * : * : * 1   R: x : b  2 4 6   R: y  0 0 7  0 0 0  0 8 0""")
    third = [1 / 3] * 3
    assert mdp.transitions.toarray() == approx(
        np.array([[1, 0, 0], [0, 0, 1], [0.5, 0.5, 0], third, [0, 0, 1], [0, 1, 0]])
    )
    assert mdp.reward.expected.tolist() == [-1, -7, -3, 0, -1, -8]


def test_rewards_are_averaged_over_observations(read):
    mdp = read(
        HEAD + "observations: 2 T: * identity O: * uniform O: y : c 0.25 0.75 R: * : * : * : 1 8 R: x : a : a 2 4"
    )
    assert mdp.reward.expected.tolist() == [3, 4, 4, 4, 4, 6] and mdp.hidden_states


@pytest.mark.parametrize(
    ("line", "start"),
    [
        ("", [1, 1, 1]),
        ("start: uniform", [1, 1, 1]),
        ("start: b", [0, 1, 0]),
        ("start: 2", [0, 0, 1]),
        ("start: a c", [1, 0, 1]),
        ("start: 0 1 0", [0, 1, 0]),
        ("start: .25 .25 .5", [1, 1, 2]),
        ("start include: 0 b", [1, 1, 0]),
        ("start exclude: a", [0, 1, 1]),
    ],
)
def test_starts(read, line, start):
    assert read(f"{HEAD}{line}\nT: * identity").start == approx(np.array(start) / sum(start))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (HEAD + "T: * identity\nT: x : a : b 0.1", r"line 3: the probabilities of `T: x : a` add up to 1\.1"),
        (HEAD + "T: x identity", "`T: y : a` are missing"),
        (HEAD + "T: x\n1 0 0\n0 1", "line 4: the file ends where a number should follow"),
        (HEAD + "T: * identity\nR: x : bb : * 1", "line 3: 'bb' is not one of the states. Did you mean 'b'"),
        (HEAD + "T: * identity\nR: x : a : * nan", "line 3: 'nan' stands where a finite number should"),
        (HEAD + "T: * : * 1 0 0 0", "'0' does not start an entry"),
        (HEAD + "start: 0.5 0.6 0", "add up to 1.1"),
        (HEAD + "observations: 2 T: * identity", "`O: x : a` are missing"),
        ("discont: 0.5", "Did you mean 'discount'"),
        ("", "`states:` is missing"),
        ("discount: 0.5 states: 99999999999999 actions: 2", "over the limit of 10,000,000"),
        ("discount: 0.5 states: 1000000 actions: 2 T: * uniform", "over the limit of 100,000,000"),
        ("discount: 0.5 states: 9000000 actions: 9000000", "over the limit"),
    ],
)
def test_faults(read, text, message):
    with pytest.raises(od.InputError, match=rf"m\.pomdp\.gz.*{message}"):
        read(text)


@pytest.mark.parametrize("seed", range(20))
def test_entries_match_a_dense_array(seed):
    rng, shape = np.random.default_rng(seed), (2, 3, 4)
    entries, dense = Entries(*shape), np.zeros(shape)
    for line in range(12):
        index = [int(rng.integers(ANY, size)) for size in shape[: rng.integers(1, 4)]]
        where = tuple(slice(None) if at == ANY else at for at in index)
        if len(index) < 3 and rng.random() < 0.5:
            dense[where] = block = rng.integers(3, size=shape[len(index) :]) * 1.0
            entries.replace(index, block.nonzero(), block[block != 0], line)
        else:
            dense[where] = value = float(rng.integers(3))
            entries.set(index, value, line)
    places, values, _ = entries.nonzero()
    assert np.array_equal(places, dense.nonzero()) and np.array_equal(values, dense[dense != 0])


def ring_lines(count=60):
    head = f"discount: 0.9\nvalues: reward\nstates: {count}\nactions: on stay\nT: stay identity"
    moves = [f"T: on : {state} : {(state + 1) % count} 1" for state in range(count)]
    return [head, *moves, *(f"R: * : {state} : * {state}" for state in range(count)), "R: stay : 7 : * -1"]


def test_a_long_run_of_entries_reads_as_single_ones(tmp_path):
    (path := tmp_path / "ring.mdp").write_text("\n".join(ring_lines()))
    mdp, expected = od.load(path, {"keep": 1}).mdp, np.arange(60.0).repeat(2)
    expected[15] = -1
    assert mdp.reward.expected == approx(expected)
    assert mdp.transitions.indices.tolist() == [to for state in range(60) for to in ((state + 1) % 60, state)]


@pytest.mark.parametrize(
    ("entry", "message"),
    [
        ("T: of : 19 : 20 1", "'of' is not one of the actions"),
        ("T: on : 19 : 20 nan", "finite number"),
        ("T: on : 19 : 20 0.5", "add up to 0.5"),
    ],
)
def test_a_fault_inside_a_long_run_has_its_line(entry, message, tmp_path):
    lines = ring_lines()
    (path := tmp_path / "ring.mdp").write_text("\n".join([*lines[:20], entry, *lines[21:]]))
    with pytest.raises(od.InputError, match=f"line 25: .*{message}"):
        od.load(path, {"keep": 1})
