"""The audit, decoys, and online masks."""

import numpy as np
import pytest
from matplotlib.figure import Figure
from pytest import approx
from scipy.stats import binomtest

import optdeceive as od
from optdeceive.masking.audit import fresh_probes, share_interval
from tests.slacks import FAMILIES, SQUARED, family, multipliers, passes_garp, probes, slacks


@pytest.mark.parametrize(("fraction", "garp", "ccei"), [(0.8, True, 1), (0.5, False, 0.999), (0.1, False, 0.992)])
def test_the_verdicts_are_those_of_preference(fraction, garp, ccei):
    result = od.solve(od.Mask(given := probes(50, 2), "power", margin_fraction=fraction))
    metrics, responses = result.metrics, result.solution["responses"]
    record = od.solve(od.Preference(prices=given, quantities=responses)).subject()
    assert (metrics["garp"], metrics["ccei"]) == (garp, approx(ccei, abs=5e-4)) == (record["garp"], record["ccei"])
    assert metrics["unspent"] == approx(1 - (given * responses).sum(axis=1).mean(), abs=1e-10) and metrics["naive_garp"]
    assert ("about as well as before" in str(result)) == (fraction == 0.8)


def test_the_verdict_on_curved_budgets():
    result = od.solve(od.Mask(given := probes(20, 2), "power", margin_fraction=0.05, budget="power"))
    seen = od.Preference(quantities=result.solution["responses"], budgets=lambda k, b: SQUARED[0](given[k], b))
    assert result.metrics["ccei"] == approx(od.solve(seen).subject()["ccei"]) and result.metrics["ccei"] < 1


def test_predictions_are_the_recovered_utilitys():
    result = od.solve(mask := od.Mask(given := probes(20, 3), "power", margin_fraction=0.7, keep_garp=True))
    utility = od.solve(od.Preference(prices=given, quantities=result.solution["responses"])).utility()
    for prices, error in zip(
        fresh_probes(mask.agent, 0).probes[:8], result.certificate["prediction_error"], strict=False
    ):
        true_shares = 1 / prices / (1 / prices).sum()
        assert error == approx(np.abs(utility.demand(prices).bundle * prices - true_shares).sum() / 2, abs=1e-8)


@pytest.mark.parametrize("wrong", [0, 1, 7, 100])
def test_the_interval_of_errors_that_are_all_or_nothing_is_exact(wrong):
    errors = (np.arange(100) < wrong).astype(float)
    assert share_interval(errors) == approx(binomtest(wrong, 100).proportion_ci())


def test_the_interval_allows_for_rare_large_errors():
    """The normal approximation covers this mean in about two samples of three."""
    random = np.random.default_rng(0)
    samples = np.where(random.random((300, 100)) < 0.01, 0.9, random.uniform(0, 0.02, (300, 100)))
    low, high = np.transpose([share_interval(sample) for sample in samples])
    truth = 0.01 * 0.9 + 0.99 * 0.01
    assert ((low <= truth) & (truth <= high)).mean() >= 0.95
    assert np.median(high - low) < 0.06


@pytest.mark.parametrize(("goods", "utility"), [(2, "power"), (4, "linear"), (2, od.Utility(lambda b: b[0] * b[1]))])
def test_the_plot_has_both_curves_twice(goods, utility):
    figure = od.solve(od.Mask(probes(9, goods), utility, margin_fraction=0.3)).plot(Figure())
    assert [[line.get_label()[:4] for line in axes.lines] for axes in figure.axes] == [["true", "reco"]] * 2


@pytest.mark.parametrize("name", FAMILIES)
def test_a_decoy_shifts_the_shares_and_passes_garp(name):
    result = od.solve(od.MaskDecoy(given := probes(15, 3), family(name), share_shift=0.15))
    responses, naive = result.solution["responses"], result.solution["naive_responses"]
    assert 0.15 <= np.abs((responses - naive) * given).sum(axis=1).mean() / 2 < 0.21 and passes_garp(given, responses)
    assert (given * responses).sum(axis=1) == approx(1) and result.status == "feasible"


def test_a_decoy_hides_more_than_a_margin_for_less():
    decoy = od.solve(od.MaskDecoy(probes(50, 2), "power", share_shift=0.2)).metrics
    margin = od.solve(od.Mask(probes(50, 2), "power", margin_fraction=0.1, cost="utility")).metrics
    assert (
        decoy["utility_loss"] < margin["utility_loss"] and decoy["prediction_error"] > 1.3 * margin["prediction_error"]
    )


def test_a_shift_out_of_reach_says_what_is_not():
    result = od.solve(od.MaskDecoy(probes(9, 2), "cobb-douglas", share_shift=0.9))
    assert result.status == "failed" and result.metrics["share_shift"] == approx(0.5, abs=1e-3)


@pytest.mark.parametrize("name", FAMILIES)
def test_online_replies_are_true_and_final(name):
    given, utility = probes(15, 3), FAMILIES[name][1:]
    online, sent = od.OnlineMask(family(name), margin_fraction=0.4, expected=probes(40, 3, 2)), []
    rates = []
    for count, probe in enumerate(given, 1):
        reply = online.respond(probe)
        sent.append(reply.response.copy())
        reply.response[:] = 0
        assert (online.responses == sent).all() and probe @ sent[-1] <= 1 + 1e-12
        at_a_corner = (probe * reply.naive_response).min() < 0.01
        rates.extend(multipliers([probe], [reply.naive_response if at_a_corner else sent[-1]], utility))
        if count > 1:
            matrix = slacks(given[:count], sent, utility, kept=rates)
            assert reply.margin == approx(max(matrix[-1].max(), matrix[:, -1].max()), abs=1e-9)
            assert reply.met == (reply.margin <= online.target + 1e-7) and online.margin == approx(matrix.max())
    assert online.margin <= online.target + 1e-7 and len(online) == 15


def test_an_online_reply_is_the_nearest_on_a_grid():
    given, online = probes(6, 2), od.OnlineMask("power", margin=0.7)
    reply = [online.respond(probe) for probe in given[[0, 2, 3, 1]]][-1]
    shares = np.linspace(0.01, 0.99, 99)
    grid = [np.array([share, 1 - share]) * spend / given[1] for share in shares for spend in (0.9, 0.95, 1)]
    fitting = [x for x in grid if slacks(online.probes, [*online.responses[:-1], x]).max() <= 0.7]
    nearest = min(((x - reply.naive_response) ** 2).sum() for x in fitting)
    assert reply.met and 0.8 * nearest < ((reply.response - reply.naive_response) ** 2).sum() <= nearest


def test_expected_probes_keep_later_ones_answerable():
    given = probes(60, 2)
    blind, planned = (od.OnlineMask("power", 0.56, expected=expected) for expected in (None, given[::-1]))
    assert not all([blind.respond(probe).met for probe in given]) and blind.margin > 0.56  # noqa: C419
    assert all(planned.respond(probe).met for probe in given)


@pytest.mark.parametrize(("lopsided", "most"), [([0.1, 10], 1.25), ([0.05, 20], 3), ([1e-10, 1e10], np.inf)])
def test_a_probe_with_no_answer_gets_the_least_margin(lopsided, most):
    online = od.OnlineMask("power", margin=1, multipliers="fitted")
    reply = [online.respond(probe) for probe in ([1, 2], [2, 0.4], lopsided)][-1]
    assert not reply.met and 1 < reply.margin < most  # on a grid, the least for the first is 1.198
    assert all(online.respond(probe).response.min() > 0 for probe in probes(4, 2))


def test_a_bad_probe_is_named_and_leaves_no_mark():
    online = od.OnlineMask("power", margin=1)
    online.respond([1, 2])
    for probe in ([1, 0], [1, 2, 3], "ab", None):
        with pytest.raises(od.InputError, match="probe 1"):
            online.respond(probe)
    assert len(online) == 1
    with pytest.raises(od.InputError, match="Give `expected`"):
        od.OnlineMask("power", margin_fraction=0.5)
