"""The responses that maximise the utility, for all probes at once."""

import numpy as np

from optdeceive.core.arrays import ROUNDING, Floats
from optdeceive.core.errors import CheckFailed
from optdeceive.masking.agent import Agent
from optdeceive.masking.budgets import Linear, Power

TOLERANCE = 1e-6
FAINT, LEAST = 1e-4, 1e-100  # shares of the budget: of a good that starts out, and of any essential one
NEGLIGIBLE = 1e-13  # a share of the budget


def naive_responses(agent: Agent) -> Floats:
    """Unless the problem is known to be concave, each good also starts nearly alone, and the best end is taken.

    A budget that rewards specialising has an optimum for many sets of goods, so goods are then dropped and added.
    """
    responses, alone = _ascend(agent, agent.spending_all(agent.most)), np.eye(len(agent.goods), dtype=bool)

    def improved(mix: Floats) -> bool:
        end = _ascend(agent, agent.spending_all(mix * agent.most))
        better = (levels := agent.levels(end)) - ROUNDING * np.abs(levels) > agent.levels(responses)
        better &= (np.abs(end - responses) > TOLERANCE * agent.most).any(axis=1)
        responses[better] = end[better]
        return bool(better.any())

    convex_budget = isinstance(agent.budget, Linear | Power)
    for good in () if agent.utility.concave and convex_budget else alone:
        improved(np.where(good, 1, FAINT))
    for _ in () if convex_budget or len(alone) == 2 else alone:
        if not sum(improved(np.where((responses > 0.01 * agent.most) ^ good, 1, FAINT)) for good in alone):
            break
    if (errors := optimality_errors(agent, responses)).max() > TOLERANCE:
        probe = f"{agent.noun} {agent.first + np.argmax(errors)}"
        cause = f"the naive response to {probe} misses the conditions for an optimum by {errors.max():.2g}"
        raise CheckFailed(
            f"{cause}; the utility must be smooth, with a finite gradient there, and not lost in rounding"
        )
    return responses


def optimality_errors(agent: Agent, x: Floats) -> Floats:
    """Karush-Kuhn-Tucker: the budget is spent, all goods in use give the same for their cost, and no other more."""
    (gradients, prices), used = agent.slopes(x, x > 0), x > 2 * LEAST * agent.most
    surplus = gradients / agent.fit(x, used)[:, None] - prices
    errors = np.where(used, np.abs(surplus), surplus) / np.maximum(prices, TOLERANCE * agent.limit / agent.most)
    return np.maximum(errors.max(axis=1), np.abs(agent.spent(x) / agent.limit - 1))


def _returns(agent: Agent, x: Floats) -> tuple[Floats, Floats]:
    """The logarithm of what each good gives for its cost, and its share of the cost."""
    gradients, prices = (np.maximum(slopes, 1e-300) for slopes in agent.slopes(x, x > 0))
    return np.log(gradients) - np.log(prices), prices * x / (prices * x).sum(-1, keepdims=True)


def _ascend(agent: Agent, x: Floats) -> Floats:
    """Each good grows at the rate by which its return beats the others'. The steps are implicit, and lengthen while
    they raise the utility, until they are Newton's."""
    count, goods = x.shape
    unit, pace, levels = np.eye(goods), np.full(count, 30.0), agent.levels(x)
    system = np.zeros((count, goods + 1, goods + 1))
    for _ in range(300):
        returns, shares = _returns(agent, np.concatenate([x[None], x * (1 + 1e-4 * unit[:, None])]))
        elasticities, shares = np.moveaxis(returns[1:] - returns[0], 0, -1) / np.log1p(1e-4), shares[0]
        excess = returns[0] - (shares * returns[0]).sum(-1, keepdims=True)
        leaving = (x < np.where(agent.essential, 2 * LEAST, NEGLIGIBLE) * agent.most) & (excess < 0)
        errors = np.abs(excess * ~leaving).max(axis=1)
        if not (active := (errors > (1e-13 if agent.built_in else 1e-9)) & (pace > 1e-4)).any():
            break
        own = np.einsum("kii->ki", elasticities)
        damping = 1 / pace[:, None] + 2 * np.maximum(own, 0)  # where returns rise, Newton's step would lead downhill
        system[:, :-1, :-1] = damping[..., None] * unit - elasticities
        system[:, :-1, -1], system[:, -1, :-1] = 1, shares
        steps = np.linalg.solve(system, np.c_[excess * ~leaving, np.zeros(count)][..., None])[:, :-1, 0]
        steps = np.clip(steps, -8, np.maximum(1, -np.log(shares + 1e-300) / 2)) * ~leaving * active[:, None]
        trial = agent.spending_all(np.maximum(x * np.exp(steps), LEAST * agent.most))
        reached = agent.levels(trial)
        worth = np.abs(levels) + np.exp((shares * returns[0]).sum(-1)) * agent.limit
        better = reached >= levels - 10 * ROUNDING * worth
        x, levels = np.where(better[:, None], trial, x), np.where(better, reached, levels)
        pace = np.minimum(pace * np.where(better, 10, 0.1) ** active, 1e9)
        pace[better & (errors < TOLERANCE / 10) & (np.abs(steps).max(axis=1) < 1e-8)] = 1e-9  # the rest is rounding
    return agent.spending_all(x * (agent.essential | ~leaving))
