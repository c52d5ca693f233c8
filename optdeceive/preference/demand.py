"""The budget shares that maximise a recovered utility, on many budgets at once."""

import numpy as np

from optdeceive.core.arrays import Floats
from optdeceive.core.errors import CheckFailed

ACCURACY = 1e-9


def best_shares(levels: Floats, slopes: Floats, gaps: Floats) -> tuple[Floats, Floats]:
    """For each budget n, the shares z with the greatest least level + slope · (z @ gaps[n]), and a bound on that value.

    Slopes can span many powers of ten, so each LP asks only how nearly the bound is reached, in units of ratios. Its
    dual lowers the bound, which is Newton's method.
    """
    bounds, shares = (levels + slopes * gaps.max(axis=1)).min(axis=1), np.empty(gaps.shape[:2])
    open_, sizes = np.arange(len(gaps)), 1 + np.abs(gaps).max(axis=1)
    for _ in range(200):
        rows = gaps - ((bounds[open_, None] - levels) / slopes)[:, None]
        near = rows.min(axis=1) <= ACCURACY * sizes  # the others hold at any shares
        scales = np.sqrt(sizes)
        shares[open_], weights = _game(np.where(near[:, None], rows / scales[:, None], 1.0))
        mixed = [np.einsum("ni,nit->nt", shares[open_], part) for part in (rows, np.abs(gaps))]
        if not (short := (mixed[0] < -ACCURACY * (1 + mixed[1])).any(axis=1)).any():
            return shares, bounds
        open_, gaps, sizes, weights = open_[short], gaps[short], sizes[short], (weights * near / scales)[short]
        best = np.einsum("nt,nit->ni", weights, gaps).max(axis=1)
        bounds[open_] = (best + weights @ (levels / slopes)) / (weights @ (1 / slopes))
    raise CheckFailed("the demand is not proved to maximise the utility")


def _game(payoffs: Floats) -> tuple[Floats, Floats]:
    """The best mix of the goods against the worst observation, and the weights of those that hold it down.

    This is the dual simplex method on max v with z @ payoffs ≥ v, z ≥ 0 and Σ z = 1. As many inequalities bind as
    there are goods, and each step takes in the one that is broken most.
    """
    count, goods, width = payoffs.shape
    normals, every = np.zeros((count, goods + 1, width + goods)), np.arange(count)
    normals[:, :-1, :width], normals[:, -1, :width], normals[:, :-1, width:] = payoffs, -1, np.eye(goods)
    first, binding = payoffs.max(axis=1).argmin(axis=1), np.tile(width + np.arange(goods), (count, 1))
    binding[every, payoffs[every, :, first].argmax(axis=1)] = first
    whole = np.tile(np.r_[np.ones(goods), 0][:, None], (count, 1, 1))
    for _ in range(100 * goods):
        inverse = np.linalg.inv(np.concatenate([np.take_along_axis(normals, binding[:, None], 2), whole], axis=2))
        point, weights = inverse[:, -1], np.maximum(-inverse[:, :-1, -1], 0)
        slacks = np.einsum("ni,nit->nt", point, normals)
        np.put_along_axis(slacks, binding, 0, axis=1)
        entering = slacks.argmin(axis=1)
        live = slacks[every, entering] < -1e-13 * (1e-2 + np.abs(point * normals[every, :, entering]).sum(axis=1))
        if not live.any():
            break
        rates = np.einsum("nbi,ni->nb", inverse[:, :-1], normals[every, :, entering])
        usable = rates > 1e-11 * np.abs(rates).max(axis=1, keepdims=True)
        leaving = np.where(usable, (weights + 1e-15) / np.where(usable, rates, 1), np.inf).argmin(axis=1)
        binding[every[live], leaving[live]] = entering[live]
    spread, shares = np.zeros((count, width + goods)), np.maximum(point[:, :-1], 0)
    np.put_along_axis(spread, binding, weights, axis=1)
    return shares / shares.sum(axis=1, keepdims=True), spread[:, :width]
