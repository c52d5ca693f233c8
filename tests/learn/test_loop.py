import numpy as np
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
