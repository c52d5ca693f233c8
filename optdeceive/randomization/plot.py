"""A picture of a randomized policy."""

from matplotlib.figure import Figure

from optdeceive.core.result import Result
from optdeceive.markov.mdp import MDP
from optdeceive.markov.plot import draw_policy


def draw(mdp: MDP, result: Result, figure: Figure) -> None:
    figure.set_layout_engine("constrained")
    figure.set_size_inches(draw_policy(mdp, result.solution["policy"].values, result.solution["visits"].values, figure))
    metrics = result.metrics
    figure.suptitle(
        f"Entropy {result.objective:.4g} nats ({result.status}) at reward {metrics['reward']:.4g},"
        f" where the best is {metrics['best_reward']:.4g}\n"
        f"The adversary's best guess is right {metrics['guess_probability']:.0%} of the time",
        fontsize=11,
    )
