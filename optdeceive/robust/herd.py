"""The game against adversaries that learn: training with checkpoints, and judging on new episodes."""

import hashlib
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, ClassVar, NoReturn

import numpy as np
import orjson

from optdeceive.core.arrays import Floats
from optdeceive.core.certificate import Reader
from optdeceive.core.errors import CheckFailed, InputError, NoAnswer, OutOfTime
from optdeceive.core.labels import LabelledArray, Labels
from optdeceive.core.problem import Candidate, Status, Verdict
from optdeceive.core.result import Result
from optdeceive.core.sampling import fresh_seed, means_differ, skewed_mean_interval
from optdeceive.core.settings import UNLIMITED, Settings
from optdeceive.io.checkpoints import Checkpoint
from optdeceive.robust.arenas import Arena
from optdeceive.robust.training import Trainer, Training
from optdeceive.robust.worst import Worst

NO_PROGRAM = "adversaries that learn have no program", "Solve it without a solver."
CONSTANT = "(constant)"
FULL_EPISODES = 1_000  # enough to meet a fall that happens once in a few hundred
QUICK_EPISODES = 100
JUDGING_SHARE = 0.25  # of the steps of training, which an environment's slow episodes may add
JUDGING_STEPS = 50_000  # that they may always take


@dataclass(frozen=True, eq=False)
class Herd:
    arena: Arena
    training: Training
    worst: Worst
    episodes: int  # to judge on, at least
    judges_on_more: bool = False  # whether more are played, as far as they cost little beside training

    methods: ClassVar = ("herd", "single", "population", "nominal")
    table_names: ClassVar = ("strategy", "adversaries", "returns")

    def content(self) -> Iterator[Any]:
        yield self._identity
        yield orjson.dumps([self.training.rounds, self.training.fresh_rounds, self.episodes])

    @property
    def _identity(self) -> bytes:
        """All on which a round depends, so that a run may be resumed with more of them."""
        arena, training = self.arena, self.training
        search = [training.adversaries, training.directions, training.repeats, training.step_size, training.exploration]
        return arena.identity + orjson.dumps([arena.pushes, arena.strength, search, training.survival_bonus])

    def _labels(self, count: int, fresh: bool) -> tuple[Labels, Labels, list[str]]:
        """Of our gains and of the adversaries', and the names of all whom we meet."""
        arena, names = self.arena, [*self.worst.names[:count], *["fresh"] * fresh, "none"]
        features = [*arena.features, CONSTANT]
        theirs = Labels.product(adversary=names, action=arena.pushes, feature=features)
        return Labels.product(action=arena.actions, feature=features), theirs, names

    def run(self, method: str, settings: Settings) -> Candidate:
        if settings.solver:
            raise InputError(*NO_PROGRAM)
        training, seed, message = self.training, settings.seed or 0, None
        count = training.adversaries if method in ("herd", "population") else 1
        trainer = Trainer(self.arena, training, count, seed, settings)
        identity = hashlib.sha256(self._identity + orjson.dumps([method, seed, self.worst.count])).hexdigest()
        checkpoint = Checkpoint(training.checkpoint, identity)
        trainer.restore(state := checkpoint.restored(trainer.state))
        if state["counts"][0] > training.rounds + 1 or state["counts"][1] > training.fresh_rounds:
            cause = (
                f"it is already at round {state['counts'][0] - 1:,}, and {state['counts'][1]:,} of the fresh adversary"
            )
            raise InputError(cause, "Ask for at least as many, or name another file.", file=training.checkpoint)
        try:
            while (counts := state["counts"])[0] <= training.rounds or counts[1] < training.fresh_rounds:
                if counts[0] <= training.rounds:
                    trainer.state["counts"][1], trainer.state["fresh"][:] = 0, 0  # it would have met an older policy
                    mean = trainer.round(method, self.worst.count)
                    settings.report(f"round {counts[0]:,} of {training.rounds:,}: return {mean:.5g}")
                else:
                    trainer.fresh_round()
                    settings.report(f"the fresh adversary's round {counts[1]:,} of {training.fresh_rounds:,}")
                if not all(np.isfinite(part).all() for part in trainer.state.values()):
                    raise NoAnswer("failed", "Training diverged. Give a smaller `step_size`.")
                state = {name: part.copy() for name, part in trainer.state.items()}
                if checkpoint.due:
                    checkpoint.save(state)
        except OutOfTime:
            message = "The time limit passed, so training was cut short."
        finally:
            checkpoint.save(state)
        settings.report("judging")
        fresh = bool(state["counts"][1])
        theirs = np.concatenate([state["theirs"], state["fresh"][: int(fresh)], 0 * state["fresh"]])
        episodes = self.episodes if message else self._affordable_episodes(len(theirs), int(state["counts"][2]))
        judging_seed = int(np.random.default_rng([seed, 2]).integers(2**62))
        returns = self._judged(state["ours"], theirs, episodes, judging_seed)
        if not np.isfinite(returns).all():
            cause = "The trained policy diverges, or meets an infinite cost, against an adversary."
            raise NoAnswer("failed", f"{cause} Give a lower `strength`, more rounds, or a reference that is stable.")
        our_labels, their_labels, _ = self._labels(count, fresh)
        solution = {
            "strategy": LabelledArray(our_labels, state["ours"].ravel(), "gain"),
            "adversaries": LabelledArray(their_labels, theirs.ravel(), "gain"),
        }
        proof = {"returns": returns.ravel(), "counts": np.append(state["counts"], count)}
        message = " ".join(filter(None, [message, self.arena.note])) or None
        return Candidate(solution, proof, message, backend=self.arena.backend, seed=seed)

    def _affordable_episodes(self, adversaries: int, training_steps: int) -> int:
        if not self.judges_on_more:
            return self.episodes
        steps = max(JUDGING_STEPS, JUDGING_SHARE * training_steps)
        return int(np.clip(steps / (adversaries * self.arena.steps), QUICK_EPISODES, FULL_EPISODES))

    def _judged(self, ours: Floats, theirs: Floats, episodes: int, seed: int) -> Floats:
        return self.arena.play(np.tile(ours, (len(theirs), 1, 1)), theirs, episodes, seed, UNLIMITED).returns

    def check(self, candidate: Candidate) -> Verdict:
        reader = Reader(candidate.certificate)
        rounds, fresh_rounds, steps, count = reader.indices("counts", 4, 2**62).tolist()
        if count not in (1, self.training.adversaries):
            raise CheckFailed("the number of adversaries is not the instance's")
        our_labels, their_labels, names = self._labels(count, bool(fresh_rounds))
        episodes = max(len(reader.floats("returns", None)) // len(names), self.episodes)
        draws = reader.floats("returns", len(names) * episodes).reshape(len(names), -1)
        returns, worst = draws.mean(axis=1), Worst(names[:count], min(self.worst.count, count))
        sampled = {"value": draws[worst.among(returns[:count])].mean(axis=0), "nominal_value": draws[-1]}
        sampled |= {"fresh_value": draws[-2]} if fresh_rounds else {}
        sampled |= {"worst_return": draws[returns[:count].argmin()], "mean_return": draws[:count].mean(axis=0)}
        metrics: dict[str, Any] = {"value": None, "fresh_value": None}
        metrics |= {name: float(part.mean()) for name, part in sampled.items()}
        metrics |= {"rounds": max(rounds - 1, 0), "fresh_rounds": fresh_rounds, "training_steps": steps}
        metrics["episodes"] = episodes
        intervals = {name: skewed_mean_interval(part).tolist() for name, part in sampled.items()}
        for name, among in (("value", worst), ("worst_return", Worst(names[:count], 1))):
            unselected = skewed_mean_interval(_against_the_worst_elsewhere(draws[:count], among))
            intervals[name][1] = max(intervals[name][1], float(unselected[1]))
        solution = {
            name: LabelledArray(labels, labels.read(candidate.solution.get(name), f"the {name}"), "gain")
            for name, labels in (("strategy", our_labels), ("adversaries", their_labels))
        }
        return Verdict(
            Status.ESTIMATE,
            objective=metrics["value"],
            metrics=metrics,
            solution=solution | {"returns": LabelledArray(Labels.product(adversary=names), returns, "return")},
            intervals=intervals,
        )

    def retest(self, result: Result) -> list[str]:
        width, names = len(self.arena.features) + 1, result.solution["returns"].keys()
        ours = result.solution["strategy"].values.reshape(-1, width)
        theirs = result.solution["adversaries"].values.reshape(len(names), -1, width)
        again = self._judged(ours, theirs, result.metrics["episodes"], fresh_seed() // 2)
        claimed = np.reshape(result.certificate["returns"], again.shape)
        for name, old, new in zip(names, claimed, again, strict=True):
            if means_differ(old, new):
                raise CheckFailed(f"the return against adversary {name} is {new.mean():.6g} on fresh episodes")
        return ["The returns were drawn afresh. How the policies were trained is not checked."]

    def program(self) -> NoReturn:
        raise InputError(*NO_PROGRAM)

    def sample(self, result: Result, steps: int | None, seed: int | None) -> NoReturn:
        raise InputError("a linear policy draws nothing", "Apply the gains of the table `strategy` to your state.")


def _against_the_worst_elsewhere(draws: Floats, worst: Worst) -> Floats:
    """Each episode's return against the adversaries that are the worst in the other half of the episodes.

    Those that look the worst have also had the most luck, so their own episodes understate the return.
    """
    first, second = np.array_split(draws, 2, axis=1)
    halves = [own[worst.among(other.mean(axis=1))].mean(axis=0) for own, other in ((first, second), (second, first))]
    return np.concatenate(halves)
