"""Optimization models for agents that act while being watched, and for those who watch them."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

__version__ = "0.1.0"

if TYPE_CHECKING:
    from optdeceive.api.generating import generate as generate
    from optdeceive.api.generating import generate_suite as generate_suite
    from optdeceive.api.kinds import KINDS as KINDS
    from optdeceive.api.loading import load as load
    from optdeceive.api.loading import schema as schema
    from optdeceive.api.opening import open_result as open_result
    from optdeceive.api.solving import solve as solve
    from optdeceive.api.starters import new as new
    from optdeceive.api.verifying import load_result as load_result
    from optdeceive.api.verifying import verify as verify
    from optdeceive.api.verifying import verify_values as verify_values
    from optdeceive.core.errors import CheckFailed as CheckFailed
    from optdeceive.core.errors import InputError as InputError
    from optdeceive.core.errors import NoAnswer as NoAnswer
    from optdeceive.core.errors import OptdeceiveError as OptdeceiveError
    from optdeceive.core.problem import Problem as Problem
    from optdeceive.core.problem import Status as Status
    from optdeceive.core.result import Result as Result
    from optdeceive.core.saved import SavedResult as SavedResult
    from optdeceive.deception.exact.problem import DeceiveMdp as DeceiveMdp
    from optdeceive.deception.sampled.online import Controller as Controller
    from optdeceive.deception.sampled.problem import Deceive as Deceive
    from optdeceive.dynamics.distributions import Categorical as Categorical
    from optdeceive.dynamics.distributions import Gaussian as Gaussian
    from optdeceive.dynamics.distributions import Uniform as Uniform
    from optdeceive.dynamics.pendulum import Pendulum as Pendulum
    from optdeceive.dynamics.simulator import Simulator as Simulator
    from optdeceive.dynamics.unicycle import Unicycle as Unicycle
    from optdeceive.evaluation.problem import Evaluate as Evaluate
    from optdeceive.io.results import save_result as save_result
    from optdeceive.irl.problem import Irl as Irl
    from optdeceive.markov.best import best_reward as best_reward
    from optdeceive.markov.mdp import MDP as MDP
    from optdeceive.markov.pomdp import POMDP as POMDP
    from optdeceive.markov.totals import Constraint as Constraint
    from optdeceive.masking.decoy import MaskDecoy as MaskDecoy
    from optdeceive.masking.functions import Budget as Budget
    from optdeceive.masking.functions import Utility as Utility
    from optdeceive.masking.noisy import MaskNoisy as MaskNoisy
    from optdeceive.masking.online import OnlineMask as OnlineMask
    from optdeceive.masking.problem import Mask as Mask
    from optdeceive.preference.detect import Detect as Detect
    from optdeceive.preference.problem import Preference as Preference
    from optdeceive.program.program import Program as Program
    from optdeceive.program.program import Solution as Solution
    from optdeceive.program.solvers import installed_solvers as installed_solvers
    from optdeceive.program.solvers import register_solver as register_solver
    from optdeceive.radar.cloud.problem import RadarCloud as RadarCloud
    from optdeceive.radar.risk.problem import RadarRisk as RadarRisk
    from optdeceive.radar.risk.radar import Radar as Radar
    from optdeceive.randomization.problem import Randomize as Randomize
    from optdeceive.randomization.team.problem import RandomizeTeam as RandomizeTeam
    from optdeceive.robust.problem import Robust as Robust
    from optdeceive.stealth.problem import Stealth as Stealth
    from optdeceive.studies.compare import compare as compare
    from optdeceive.studies.frontier import Frontier as Frontier
    from optdeceive.studies.frontier import frontier as frontier
    from optdeceive.tracking.emt import emt_program as emt_program
    from optdeceive.tracking.emt import emt_update as emt_update
    from optdeceive.tracking.problem import Track as Track

_MODULES = {
    "api.generating": ["generate", "generate_suite"],
    "api.kinds": ["KINDS"],
    "api.loading": ["load", "schema"],
    "api.opening": ["open_result"],
    "api.solving": ["solve"],
    "api.starters": ["new"],
    "api.verifying": ["load_result", "verify", "verify_values"],
    "core.errors": ["CheckFailed", "InputError", "NoAnswer", "OptdeceiveError"],
    "core.problem": ["Problem", "Status"],
    "core.result": ["Result"],
    "core.saved": ["SavedResult"],
    "deception.exact.problem": ["DeceiveMdp"],
    "deception.sampled.online": ["Controller"],
    "deception.sampled.problem": ["Deceive"],
    "dynamics.distributions": ["Categorical", "Gaussian", "Uniform"],
    "dynamics.pendulum": ["Pendulum"],
    "dynamics.simulator": ["Simulator"],
    "dynamics.unicycle": ["Unicycle"],
    "evaluation.problem": ["Evaluate"],
    "io.results": ["save_result"],
    "irl.problem": ["Irl"],
    "markov.best": ["best_reward"],
    "markov.mdp": ["MDP"],
    "markov.pomdp": ["POMDP"],
    "markov.totals": ["Constraint"],
    "masking.decoy": ["MaskDecoy"],
    "masking.functions": ["Budget", "Utility"],
    "masking.noisy": ["MaskNoisy"],
    "masking.online": ["OnlineMask"],
    "masking.problem": ["Mask"],
    "preference.detect": ["Detect"],
    "preference.problem": ["Preference"],
    "program.program": ["Program", "Solution"],
    "program.solvers": ["installed_solvers", "register_solver"],
    "radar.cloud.problem": ["RadarCloud"],
    "radar.risk.problem": ["RadarRisk"],
    "radar.risk.radar": ["Radar"],
    "randomization.problem": ["Randomize"],
    "randomization.team.problem": ["RandomizeTeam"],
    "robust.problem": ["Robust"],
    "stealth.problem": ["Stealth"],
    "studies.compare": ["compare"],
    "studies.frontier": ["Frontier", "frontier"],
    "tracking.emt": ["emt_program", "emt_update"],
    "tracking.problem": ["Track"],
}
_HOMES = {name: module for module, names in _MODULES.items() for name in names}
__all__ = sorted(_HOMES)


def __getattr__(name: str) -> Any:
    """Import a public name when it is first used, so that start-up pays only for what runs."""
    if name not in _HOMES:
        raise AttributeError(f"module 'optdeceive' has no attribute {name!r}")
    return getattr(import_module(f"optdeceive.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
