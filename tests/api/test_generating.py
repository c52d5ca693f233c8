import pytest

import optdeceive as od

COUNTS = {
    "trials": lambda problem: problem.trials,
    "rooms": lambda problem: problem.rooms.count,
    "steps": lambda problem: problem.horizon,
    "actions": lambda problem: len(problem.payoffs.values),
    "logged steps": lambda problem: od.solve(problem).metrics["steps"],
    "states": lambda problem: len((getattr(problem, "mdp", None) or problem.model).states),
    "observations": lambda problem: len(problem.choices.budgets.spend),
    "probes": lambda problem: len(problem.agent),
    "rollouts": lambda problem: problem.samples,
}


@pytest.mark.parametrize("more", [0, 9])
@pytest.mark.parametrize("kind", od.KINDS)
def test_each_kind_at_its_least_size_and_above(kind, more, tmp_path):
    what, least, _ = od.KINDS[kind].problem.sizes
    first, again, other = (
        od.load(od.generate(kind, tmp_path / folder, least + more, seed))
        for folder, seed in (("a", 1), ("b", 1), ("a", 2))
    )
    assert first.fingerprint == again.fingerprint != other.fingerprint and COUNTS[what](first) == least + more
    assert od.solve(first).status.answered


def test_the_suite(cli, work):
    assert "instances in suite" in cli("generate suite suite --seed 2")
    problems = [od.load(file) for file in (work / "suite").glob("*.yaml")]
    assert len(problems) >= 15 and all(problem.program().variable_blocks for problem in problems)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("randomize out --size 1", "Give from 2 to 5,000,000 states"),
        ("mask out --size 1e9", "Give from 2 to 20,000 probes"),
        ("mask out --size 2.5", "2.5 is not a size"),
        ("mask out", "Give --size for a kind"),
        ("randomise out --size 9", "Did you mean 'randomize'"),
        ("randomize out --size 1e1", "randomize-10-0.yaml: this file exists already"),
    ],
)
def test_bad_input(arguments, message, cli):
    cli("generate randomize out --size 10")
    assert message in cli(f"generate {arguments}", 2)
