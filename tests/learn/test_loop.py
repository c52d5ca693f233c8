import hashlib

import numpy as np
import pandas as pd
import pytest

import optdeceive as od
from optdeceive.io import checkpoints


def tank(**keys):
    return od.load("tank.yaml", {"steps": 60, **keys})


def test_an_interrupted_run_resumes_to_the_unbroken_answer(work):
    def interrupt(stage):
        if "step 30 of" in stage:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        od.solve(tank(checkpoint="tank.npz"), progress=interrupt)
    stages = []
    resumed = od.solve(tank(checkpoint="tank.npz"), progress=stages.append)
    assert (
        "step 30 of 60" in stages[0] and resumed.metrics == od.solve(tank()).metrics != od.solve(tank(), seed=1).metrics
    )
    assert np.load("tank-dynamics.npz", allow_pickle=False)["format"] == 1


def test_a_damaged_or_foreign_checkpoint_is_refused(work, cli):
    cli(line := "solve tank.yaml --set steps=60 --set checkpoint=tank.npz")
    assert "from other data" in cli(f"{line} --set hidden=8", 2)
    arrays = dict(np.load(path := work / "tank-dynamics.npz"))
    np.savez(path, **arrays | {"['losses']": np.zeros(3)})
    assert "does not fit the model" in cli(line, 2)
    path.write_bytes(path.read_bytes()[:5000])
    assert "truncated" in cli(line, 2)


def test_an_interrupted_save_leaves_the_earlier_one_whole(tmp_path, monkeypatch):
    def torn(path, **_):
        path.write_bytes(b"half")
        raise KeyboardInterrupt

    (checkpoint := checkpoints.Checkpoint(tmp_path / "model.npz", "run")).save({"x": np.ones(2)})
    monkeypatch.setattr(np, "savez", torn)
    with pytest.raises(KeyboardInterrupt):
        checkpoint.save({"x": np.zeros(2)})
    assert checkpoint.restored({"x": np.zeros(2)})["x"].tolist() == [1, 1] and len(list(tmp_path.iterdir())) == 1


def test_training_that_diverges_fails(work):
    result = od.solve(tank(learning_rate=1e4, checkpoint="tank.npz"))
    assert result.status == "failed" and "diverged" in result.message and not result.solution


@pytest.mark.parametrize(("instance", "extra"), [("tank.yaml", "learn"), ("rooms.yaml", "radar")])
def test_a_missing_extra_gives_its_command(instance, extra, cli, monkeypatch):
    monkeypatch.setattr("optdeceive.learn.keys.find_spec", lambda _: None)
    assert f"pip install 'optdeceive[{extra}]'" in cli(f"solve {instance}", 2)


@pytest.mark.parametrize(
    ("instance", "keys", "digest"),
    [
        ("tank.yaml", {"steps": 20}, "b0c798e02f4d"),
        ("tank.yaml", {"steps": 20, "estimators": "vlbm", "branches": 2, "hidden": 4}, "0675ba592e1c"),
        ("rooms.yaml", {"training.steps": 20, "rooms.count": 5, "width": 4}, "5a974bc97160"),
        ("pushed-pendulum.yaml", {"rounds": 1, "fresh_rounds": 0}, "e86cd812b9ef"),
    ],
)
def test_checkpoints_of_format_1_still_fit(instance, keys, digest, work):
    """A saved model opens only if its identity and its arrays' names and shapes are as they were."""
    od.solve(od.load(instance, keys | {"training.checkpoint": "saved.npz"}))
    (path,) = work.glob("saved*.npz")
    saved = np.load(path)
    layout = [str(saved["identity"]), *sorted((name, part.shape, part.dtype.name) for name, part in saved.items())]
    assert hashlib.sha256(repr(layout).encode()).hexdigest()[:12] == digest


def test_a_saved_model_serves_another_discount(work):
    od.solve(tank(checkpoint="tank.npz"))
    stages = []
    od.solve(tank(checkpoint="tank.npz", discount=0.9), progress=stages.append)
    assert stages and not any("training" in stage for stage in stages)


def test_a_model_with_nothing_to_learn_has_not_diverged(work):
    logs, training = pd.read_csv("maintenance-logs.csv").drop(columns="reward"), {"steps": 30, "hidden": 8, "latent": 2}
    logs["return"] = np.random.default_rng(0).normal(size=300)[logs.episode.factorize()[0]]
    problem = od.Evaluate(logs, "maintenance-policies.csv", feedback="opehf", training=training | {"batch": 4})
    assert all(od.solve(problem, seed=seed).status == "estimate" for seed in range(8))
