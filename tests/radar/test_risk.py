import numpy as np
import pytest
from pytest import approx
from scipy import ndimage

import optdeceive as od

SMALL = {"samples": 64, "chirps": 64}


@pytest.mark.parametrize("keys", [{}, {"chirps": 63, "window": "none"}, {"carrier_ghz": 24, "slope_mhz_per_us": 9}])
@pytest.mark.parametrize(("distance", "speed"), [(60, -8), (17.3, 30), (100, 0), (0.2, -39)])
def test_a_target_lands_in_the_bins_of_the_formula(keys, distance, speed):
    radar, light = od.Radar(**keys), 299_792_458
    slope, rate, wavelength = radar.slope_mhz_per_us * 1e12, 7.38e6, light / radar.carrier_ghz / 1e9
    chirp, sample = np.indices((radar.chirps, 128))
    frame = np.exp(
        2j
        * np.pi
        * (2 * slope * distance * sample / light / rate + 2 * (distance + speed * chirp * 24.3e-6) / wavelength)
    )
    assert radar.echo(distance, speed, 10 * np.log10(frame.size)) == approx(frame, abs=1e-5)
    bins = (
        radar.chirps // 2 + round(2 * speed * 24.3e-6 * radar.chirps / wavelength),
        round(2 * slope * distance * 128 / light / rate),
    )
    assert np.unravel_index(radar.power(frame).argmax(), frame.shape) == bins
    (found,) = radar.objects(radar.power(0.1 * frame + radar.noise(np.random.default_rng(0))))
    assert found[0] == approx(distance, abs=0.5 * radar.range_bin) and found[1] == approx(
        speed, abs=0.5 * radar.speed_bin
    )


def test_both_cfars_and_the_clusters_beside_scipys():
    radar, ring = od.Radar(**SMALL, false_alarm=0.02), np.ones((13, 13), dtype=bool)
    ring[4:9, 4:9] = False
    power = radar.power(radar.noise(np.random.default_rng(1)) + radar.echo(50, 3, 90))
    assert (
        radar.detect(power) == (power > radar.factor * ndimage.correlate(power.astype(float), ring / 144, mode="wrap"))
    ).all()
    ranked = ndimage.rank_filter(power, 107, footprint=ring, mode="wrap")
    assert (radar.detect(power, ordered=True) == (power > radar.ordered_factor * ranked)).all()
    power[0] = power[:, 0] = 0
    assert len(radar.objects(power)) == ndimage.label(radar.detect(power), np.ones((3, 3)))[1]


@pytest.mark.parametrize(
    ("window", "ordered", "tolerance"),
    [("none", False, 0.06), ("hann", False, 0.08), ("none", True, 0.06), ("hann", True, 0.4)],
)
def test_the_false_alarm_rate(window, ordered, tolerance):
    radar, rng = od.Radar(window=window, false_alarm=1e-3), np.random.default_rng(0)
    assert np.mean([radar.detect(radar.power(radar.noise(rng)), ordered) for _ in range(150)]) == approx(
        1e-3, rel=tolerance
    )
    assert window == "hann" or radar.factor == approx(144 * (1e-3 ** (-1 / 144) - 1))


@pytest.mark.parametrize("snr_db", [10, 15, 22])
def test_swerling_1_detection(snr_db):
    radar = od.Radar(**SMALL, window="none")
    target = {"range": 30 * radar.range_bin, "speed": 5 * radar.speed_bin, "snr_db": snr_db}
    result = od.solve(od.RadarRisk(radar=radar, target=target, defences={"tried": []}, trials=800))
    expected = (1 + (1e-7 ** (-1 / 144) - 1) / (1 + 10 ** (snr_db / 10))) ** -144
    assert result.metrics["detection"] == approx(expected, abs=3 * (expected * (1 - expected) / 800) ** 0.5)


def rates(**keys):
    return od.solve(od.RadarRisk(**{"radar": SMALL, "trials": 60} | keys)).table("defences").set_index("defence")


def test_each_defence_stops_what_it_should():
    table = rates(interferer={"consistent": False, "speed": -30}, target={"swerling": 0, "snr_db": 22})
    assert table.loc["none", ["phantom", "hidden", "displaced"]].min() > 0.9 and table.detection.min() > 0.9
    assert table.phantom[["chirp_jitter", "frame_jitter", "phase_codes", "consistency", "all"]].max() < 0.25
    assert table.hidden[["monitor", "frame_jitter", "all"]].max() < 0.4 < table.hidden["phase_codes"]
    assert table.flagged["monitor"] == 1 and table.flagged["none"] == 0
    narrow = rates(interferer={"smear": 2, "power_db": 45, "timing_error_ns": 90}, defences={"tried": "ordered_cfar"})
    assert narrow.hidden["ordered_cfar"] < narrow.hidden["none"] - 0.05


def test_a_weak_or_mistimed_interferer_fails_and_defences_cost_detection():
    assert rates(interferer={"power_db": -20}, defences={"tried": []}).loc["none", ["phantom", "hidden"]].max() < 0.03
    assert rates(interferer={"timing_error_ns": 2000}, defences={"tried": []}).phantom["none"] < 0.1
    assert (
        rates(target={"snr_db": 18}, defences={"tried": "consistency"}, trials=150).detection_cost_low["consistency"]
        > 0
    )


def test_one_seed_gives_one_answer_and_forged_counts_fail():
    problem = od.RadarRisk(radar=SMALL, defences={"tried": "monitor"}, trials=40)
    saved = od.solve(problem, threads=1).to_dict()
    assert saved["solution"] == od.solve(problem).solution
    weak = od.solve(problem.replace(interferer={"power_db": 0})).to_dict()
    assert "fresh frames" in str(od.verify(problem, weak | {"instance": saved["instance"]}))


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"radar": {"samples": 256}}, "radar.chirp_us: the samples take 34.69 µs"),
        ({"radar": {"slope_mhz_per_us": 4040}}, "radar.slope_mhz_per_us: a chirp sweeps"),
        ({"radar": {"guard": 1}}, "radar.guard: a Hann window"),
        ({"radar": {"chirps": 8}}, "radar.training: the CFAR's window"),
        ({"radar": {"carrier_ghz": float("nan")}}, "radar.carrier_ghz"),
        ({"target": {"range": 300}}, "target.range: the radar sees from 0 to"),
        ({"target": {"speed": 50}}, "target.speed: the radar tells speeds only"),
        ({"interferer": {"range": 60, "speed": -8}}, "interferer.range: the phantom cannot be told"),
        ({"defences": {"chirp_jitter_us": 9}}, "defences.chirp_jitter_us: the chirps would overlap"),
        ({"defences": {"track_seconds": 1e-4}}, "defences.track_seconds: a frame takes"),
        ({"defences": {"tried": ["moniter"]}}, "Did you mean 'monitor'"),
    ],
)
def test_bad_input(keys, message):
    with pytest.raises(od.InputError, match=message):
        od.RadarRisk(**keys)


def test_the_chain_refuses_wrong_maps():
    radar = od.Radar()
    for wrong in (np.ones((128, 256)), np.full((256, 128), np.nan)):
        for step in (radar.power, radar.objects):
            with pytest.raises(od.InputError, match=r"shape|NaN"):
                step(wrong)


def test_false_objects_from_noise_are_shown_as_the_baseline():
    """Some 25 cells lie near the phantom's place, and noise passes each with the chance 0.01."""
    radar = SMALL | {"false_alarm": 0.01, "window": "none"}
    absent = {"power_db": -50, "range": 150}
    result = od.solve(od.RadarRisk(radar=radar, interferer=absent, defences={"tried": []}, trials=200))
    low, high = result.intervals["chance_phantom"]
    assert low < 1 - 0.99**25 < high
    assert result.metrics["phantom"] == approx(result.metrics["chance_phantom"], abs=0.02)
    assert "Without the interferer, 100% of the frames" in result.message
    assert f"(no interferer)  {100 * result.metrics['chance_phantom']:3.0f} [" in str(result)


def test_a_printed_interval_is_never_narrower_than_the_true_one():
    result = od.solve(
        od.RadarRisk(radar={"samples": 32, "chirps": 32}, target={"range": 150}, defences={"tried": []}, trials=800)
    )
    assert result.intervals["flagged"][1] < 0.005
    assert "0 [0, 1]" in str(result)
