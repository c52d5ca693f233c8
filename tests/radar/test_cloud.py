import numpy as np
import pytest
from pytest import approx
from scipy.spatial.distance import cdist

import optdeceive as od
from optdeceive.radar.cloud.grid import Grid
from optdeceive.radar.cloud.rooms import Rooms, _cast

GRID = {"ranges": 24, "azimuths": 16, "range_bin": 0.3}


def test_the_distances_beside_all_pairs():
    grid, (clouds, truths) = Grid(**GRID), np.random.default_rng(0).random((2, 3, 24, 16)) < 0.05
    for cloud, truth, found in zip(clouds, truths, grid.distances(clouds, truths).T, strict=True):
        nearest = [cdist(grid.points[cloud], grid.points[truth]).min(axis=axis) for axis in (0, 1)]
        assert found == approx([(nearest[0].mean() + nearest[1].mean()) / 2, max(map(np.median, nearest))])
    assert grid.distances(0 * clouds > 0, truths)[0] == approx(7.2)


def test_a_scatterer_shows_in_its_cell_and_a_ray_stops_at_the_first_wall():
    grid = Grid()
    frame = Rooms(snr_db=60)._sensed(
        grid, np.array([20.0]), np.ones(1), grid.angles(48)[[35]], np.random.default_rng(0)
    )
    assert frame.shape == (40, 64, 48) and np.unravel_index(frame.mean(axis=0).argmax(), (64, 48)) == (20, 35)
    walls = np.array([5 - 9j, 2 - 9j, -1 - 9j]), np.full(3, 18j)
    assert np.ravel(_cast(np.zeros(1, complex), np.exp([1j * np.pi / 3]), *walls)) == approx([4, 1])


def test_the_network_beats_the_cfar_on_a_users_frames_and_predicts_from_its_checkpoint(work):
    rooms = [Rooms(chirps=8).frames(Grid(**GRID), room) for room in range(150)]
    frames, occupancy = map(np.concatenate, zip(*rooms, strict=True))
    np.savez("mine.npz", frames=frames, occupancy=occupancy, room=np.arange(600) // 4)
    training = {"steps": 500, "learning_rate": 0.01, "checkpoint": "unet.npz"}
    result = od.solve(problem := od.RadarCloud(frames="mine.npz", grid=GRID, width=8, training=training))
    assert result.metrics["frames"] == 88 and result.metrics["chamfer"] < 0.7 * result.metrics["cfar_chamfer"]
    stages = []
    again = od.solve(problem.replace(predict=frames[-88:]), progress=stages.append)
    assert again.table("predicted").equals(result.table("points")) and not any("training" in stage for stage in stages)
    saved = result.to_dict()
    assert od.verify(problem, saved) and result.plot()
    saved["solution"]["points"] = saved["solution"]["points"][::2]
    assert "objective is given as" in str(od.verify(problem, saved))
    assert od.solve(problem, "cfar").metrics["chamfer"] == result.metrics["cfar_chamfer"]


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"frames": np.zeros((20, 24, 16))}, r"`frames` is float64 of the shape \(20, 24, 16\)"),
        ({"frames": np.zeros((20, 2, 24, 16), complex)}, "`frames` is complex128"),
        ({"frames": np.full((20, 2, 24, 16), np.nan)}, "frame 0 of `frames` holds NaN"),
        ({"occupancy": np.ones((19, 24, 16))}, r"`occupancy` is float64 of the shape \(19"),
        ({"occupancy": np.full((20, 24, 16), 0.5)}, "holds other numbers"),
        ({"room": np.zeros(20)}, "too few rooms"),
    ],
)
def test_bad_frames(changes, message):
    with pytest.raises(od.InputError, match=message):
        od.RadarCloud(
            frames={"frames": np.zeros((20, 2, 24, 16)), "occupancy": np.ones((20, 24, 16))} | changes, grid=GRID
        )


def test_empty_rooms_give_no_point_and_frames_in_other_units_are_refused():
    rng, grid = np.random.default_rng(0), {"ranges": 8, "azimuths": 8}
    occupancy = (rng.random((90, 8, 8)) < 0.1) & (np.arange(90) % 3 > 0)[:, None, None]
    frames = 3 * occupancy[:, None] + rng.normal(0, 0.3, (90, 2, 8, 8))
    keys = {"grid": grid, "width": 4, "training": {"steps": 200, "learning_rate": 0.02}}
    problem = od.RadarCloud(frames={"frames": frames, "occupancy": occupancy}, **keys)
    assert od.solve(problem).metrics["chamfer"] < 0.02
    with pytest.raises(od.InputError, match="Give both in the same units"):
        problem.replace(predict=8.7 * frames - 80)


@pytest.mark.parametrize(("count", "can_tell"), [(10, False), (34, True)])
def test_too_few_held_out_rooms_cannot_tell_the_mean_score(count, can_tell):
    result = od.solve(od.RadarCloud(rooms={"count": count, "chirps": 2}, grid=GRID), "cfar")
    assert (result.intervals["chamfer"] == approx([0, 14.4])) != can_tell
    assert ("cannot tell" in str(result)) != can_tell
