"""The table of kinds. A kind's code is imported only when it is used."""

from dataclasses import dataclass
from importlib import import_module
from typing import TYPE_CHECKING

from optdeceive.core.errors import InputError, quoted, suggestion

if TYPE_CHECKING:
    from optdeceive.core.problem import Problem


@dataclass(frozen=True)
class Kind:
    name: str
    summary: str
    methods: tuple[str, ...]
    location: str
    starter: tuple[str, ...]  # in instances/: the instance file, then its data
    model_key: str | None = None  # the key that a bare model file fills
    model_extensions: tuple[str, ...] = ()

    @property
    def problem(self) -> "type[Problem]":
        module, name = self.location.split(":")
        return getattr(import_module(f"optdeceive.{module}"), name)


TABLES = (".csv", ".tsv", ".xlsx", ".npz")
KINDS = {
    kind.name: kind
    for kind in (
        Kind(
            "randomize",
            "The least predictable policy for an MDP, above a reward floor",
            ("exact", "local", "brlp", "crlp"),
            "randomization.problem:Randomize",
            ("uav-patrol.yaml", "uav-patrol.csv"),
            "mdp",
            (".mdp", ".pomdp", *TABLES),
        ),
        Kind(
            "randomize-team",
            "The same for a team that sees only part of the state, and cannot communicate",
            ("best-response", "brlp"),
            "randomization.team.problem:RandomizeTeam",
            ("two-uavs.yaml", "two-uavs.dpomdp"),
            "model",
            (".dpomdp", ".pomdp"),
        ),
        Kind(
            "preference",
            "Whether a utility maximiser made some choices, how nearly, and with what utility",
            ("exact",),
            "preference.problem:Preference",
            ("shoppers.yaml", "shoppers.csv"),
            "data",
            TABLES,
        ),
        Kind(
            "detect",
            "A test for a utility maximiser whose choices are seen through noise",
            ("simulation",),
            "preference.detect:Detect",
            ("noisy-radar.yaml", "noisy-radar.csv"),
            "data",
            TABLES,
        ),
        Kind(
            "irl",
            "The rewards under which an observed policy of an MDP is optimal",
            ("lp",),
            "irl.problem:Irl",
            ("courier.yaml", "courier-streets.csv", "courier-policy.csv"),
            "mdp",
            (".mdp", ".pomdp", *TABLES),
        ),
        Kind(
            "mask",
            "The least change to an agent's responses after which its utility barely explains them",
            ("convex", "nlp", "global"),
            "masking.problem:Mask",
            ("cognitive-radar.yaml", "radar-probes.csv"),
            "probes",
            TABLES,
        ),
        Kind(
            "mask-noisy",
            "Responses that confuse the noisy detector, for little utility",
            ("gradient", "spsa"),
            "masking.noisy:MaskNoisy",
            ("watched-radar.yaml", "radar-probes.csv"),
            "probes",
            TABLES,
        ),
        Kind(
            "mask-decoy",
            "Responses that pass GARP, yet lead the observer to predict the wrong demand",
            ("bonus",),
            "masking.decoy:MaskDecoy",
            ("decoy-radar.yaml", "radar-probes.csv"),
            "probes",
            TABLES,
        ),
        Kind(
            "deceive-mdp",
            "The cheapest policy for an MDP that stays statistically close to the one expected",
            ("exact",),
            "deception.exact.problem:DeceiveMdp",
            ("warehouse.yaml", "warehouse-floor.csv", "warehouse-orders.csv"),
            "mdp",
            (".mdp", ".pomdp", *TABLES),
        ),
        Kind(
            "deceive",
            "The same for a simulator, by sampling its paths",
            ("smc", "batch", "online"),
            "deception.sampled.problem:Deceive",
            ("unicycle.yaml",),
        ),
        Kind(
            "track",
            "Behaviour under partial observation that looks like given dynamics to a tracker",
            ("emt", "threshold"),
            "tracking.problem:Track",
            ("balancing.yaml", "balancing.pomdp", "balancing-target.csv"),
            "model",
            (".pomdp", ".dpomdp"),
        ),
        Kind(
            "stealth",
            "The most harm that an undetected sensor attack can do, and the cheapest defences",
            ("riccati", "witness"),
            "stealth.problem:Stealth",
            ("spoofed-car.yaml",),
        ),
        Kind(
            "robust",
            "The strategy with the best mean return against the worst few adversaries",
            ("lp", "herd", "single", "population", "nominal"),
            "robust.problem:Robust",
            ("convoy.yaml", "convoy-payoffs.csv"),
            "payoffs",
            TABLES,
        ),
        Kind(
            "evaluate",
            "The returns of candidate policies from logged episodes, and which one to deploy",
            ("tabular", "continuous"),
            "evaluation.problem:Evaluate",
            ("maintenance.yaml", "maintenance-logs.csv", "maintenance-policies.csv"),
            "logs",
            TABLES,
        ),
        Kind(
            "radar-risk",
            "How often a simulated interferer misleads an FMCW radar, under each defence",
            ("simulation",),
            "radar.risk.problem:RadarRisk",
            ("car-radar.yaml",),
        ),
        Kind(
            "radar-cloud",
            "Point clouds of rooms from coarse radar frames, by a U-Net",
            ("unet", "cfar"),
            "radar.cloud.problem:RadarCloud",
            ("rooms.yaml",),
        ),
    )
}


def find_kind(name: object) -> Kind:
    if str(name).lower() not in KINDS:
        cause = "the kind is missing" if name is None else f"there is no kind {quoted(name)}"
        raise InputError(cause, suggestion(name, KINDS), key=("kind",))
    return KINDS[str(name).lower()]
