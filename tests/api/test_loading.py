import json
import pickle

import jsonschema
import pytest

import optdeceive as od
from optdeceive.io.documents import read_document

GOOD = "kind: randomize\nmdp:\n  file: uav-patrol.csv\n  discount: 0.95\n  start: base\nkeep: 0.8\n"
LAUGHS = "a0: &a0 [x, x, x]\n" + "".join(f"a{n + 1}: &a{n + 1} [{', '.join([f'*a{n}'] * 9)}]\n" for n in range(25))


def load(work, text, name="i.yaml", **keys):
    (work / name).write_text(text)
    return od.load(name, **keys)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("keep", "kep", r"line 6, kep: unknown key 'kep'\. Did you mean 'keep'"),
        ("discount", "discont", r"line 4, mdp\.discont: .*Did you mean 'discount'"),
        ("base", "bsae", r"line 5, mdp\.start: there is no state 'bsae'\. Did you mean 'base'"),
        ("0.8", ".nan", r"line 6, keep: '\.nan' is not allowed"),
        ("0.8", "NaN", r"line 6, keep: 'NaN' is not allowed\. It should be a finite number"),
        ("0.8", "true", r"line 6, keep: True is not a number"),
        ("0.8", "1.2", r"line 6, keep: 1\.2 is not allowed\. It should be less than or equal to 1"),
        ("0.8", "0.8\nkeep: 0.5", r"line 7: the key 'keep' appears twice"),
        ("0.8", "0.8\nmin_reward: 3", r"line 6, keep: 'min_reward', 'keep' exclude each other"),
        ("0.8", "0.8\nhorizon: 3", r"line 7, horizon: .*Put it under `mdp`"),
        ("keep: 0.8", "", r"a key is missing\. Give exactly one of"),
        ("randomize", "randomise", r"line 1, kind: .*Did you mean 'randomize'"),
        ("0.8", "0.8\nformat: 2", r"reads format 1, not 2"),
        ("0.8", "[0.8", r"line \d: this is not valid YAML"),
        ("discount: 0.95", "horizon: 99999999999", r"mdp\.horizon: .*less than or equal to 1000000"),
        ("0.8", "!!python/object/apply:os.getpid []", r"line 6: the tag .* is not plain data"),
        ("0.8", "{python: share}", r"keep: 'share' is a Python object\. Name the file .* --load"),
        ("0.8", "0.8\nconstraints:\n- {name: f, column: fule, max: 1}", r"line 8, constraints\[0\]\.column: .*'fuel'"),
        (
            "0.8",
            "0.8\nconstraints:\n- {name: f, visits: [ridg], max: 1}",
            r"line 8, constraints\[0\]\.visits: .*'ridge'",
        ),
        ("0.8", "0.8\nconstraints:\n- {name: f, visits: each}", r"line 8, constraints\[0\]: .*has no limit"),
        (GOOD, LAUGHS, "values are over the limit of 1,000,000"),
        (GOOD, "a: &a [*a]", "nesting is over the limit"),
        (GOOD, "a: " + "[" * 100_000, "nesting is over the limit"),
        (GOOD, "#" * 5_000_000, "bytes are over the limit"),
        (GOOD, "", "holds no keys"),
    ],
    ids=lambda text: text[:24],
)
def test_faults_name_the_file_place_cause_and_remedy(work, old, new, message):
    with pytest.raises(od.InputError, match=rf"^i\.yaml.*{message}") as raised:
        load(work, GOOD.replace(old, new))
    assert raised.value.remedy


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('{"kind": "randomize"', "line 1: this is not valid JSON"),
        ('{"a": 1, "a": 2}', "twice"),
        ("[" * 10**5, "nesting"),
    ],
    ids=["cut", "twice", "deep"],
)
def test_json_faults(work, text, message):
    with pytest.raises(od.InputError, match=rf"i\.json.*{message}"):
        load(work, text, "i.json")


def test_a_missing_file_suggests_its_neighbour(work):
    with pytest.raises(od.InputError, match=r"uav-patrl\.csv: there is no such file\. Did you mean 'uav-patrol\.csv'"):
        load(work, GOOD.replace("patrol", "patrl"))


def test_equal_instances_have_one_fingerprint(work, monkeypatch):
    clean = load(work, GOOD).fingerprint
    data = {"kind": "randomize", "keep": 0.8, "mdp": {"file": "uav-patrol.csv", "discount": 0.95, "start": {"base": 2}}}
    assert load(work, json.dumps(data, indent="\t"), "i.json").fingerprint == clean
    assert (
        load(work, GOOD.replace("0.8", "8e-1").replace("  discount: 0.95", "  <<: {discount: .95}")).fingerprint
        == clean
    )
    assert od.Randomize(od.MDP.from_table("uav-patrol.csv", discount=0.95, start="base"), keep=0.8).fingerprint == clean
    monkeypatch.chdir(work.parent)
    assert od.load(work / "uav-patrol.yaml").fingerprint == clean != od.load(work / "i.json", {"keep": 0.7}).fingerprint


def test_yaml_labels_stay_text(work):
    labels = ["NO", "NA", "007", "1e3", "1.50", "true", "2027-01-02", "0x1F", "7"]
    (work / "t.csv").write_text("site,reward\n" + "".join(f"{name},1\n" for name in labels))
    for position, name in enumerate(labels):
        mdp = load(work, f"kind: randomize\nkeep: 0\nmdp: {{sites: t.csv, horizon: 2, start: {name}}}").mdp
        assert mdp.start.argmax() == position


def test_overrides(work):
    text = GOOD + "constraints:\n- {name: f, column: fuel, max: 40}"
    problem = load(work, text, overrides={"min_reward": 90, "mdp.discount": 0.5, "constraints.0.max": 30})
    assert (problem.keep, problem.min_reward, problem.mdp.discount, problem.constraints[0].max) == (None, 90, 0.5, 30)
    with pytest.raises(od.InputError, match=r"i\.yaml, --set, mdp\.discount: 2 is not allowed"):
        od.load("i.yaml", {"discount": 2})


def test_python_objects_come_only_from_the_loaded_file(work):
    (work / "model.py").write_text("import optdeceive as od\npatrol = od.MDP.from_table('uav-patrol.csv', horizon=3)")
    assert load(work, "kind: randomize\nkeep: 0.5\nmdp: {python: patrol}", model="model.py").mdp.horizon == 3
    (work / "model.py").write_text("\n1 / 0")
    with pytest.raises(od.InputError, match=r"model\.py, line 2: it raised ZeroDivisionError"):
        od.load("i.yaml", model="model.py")


@pytest.mark.parametrize("keys", [{"keep": True}, {"keep": float("nan")}, {"min_reward": float("inf")}, {"Keep": 1}])
def test_python_input_is_validated_too(work, keys):
    with pytest.raises(od.InputError):
        od.Randomize({"file": "uav-patrol.csv", "horizon": 2}, **keys)


def test_the_schema_takes_the_instances_and_refuses_a_typo(work):
    for path in work.glob("*.yaml"):
        jsonschema.validate(data := read_document(path).data, od.schema())
        with pytest.raises(jsonschema.ValidationError):
            jsonschema.validate(data | {"kepe": 1}, od.schema("randomize"))


def test_no_two_kinds_give_one_name_to_different_parts():
    shared = od.schema()["$defs"].items()
    assert all(part in shared for kind in od.KINDS for part in od.schema(kind)["$defs"].items())


def test_problems_and_results_can_go_to_other_processes(work):
    result = od.solve(od.load("uav-patrol.yaml", {"constraints": [{"name": "f", "column": "fuel", "max": 40}]}))
    copy = pickle.loads(pickle.dumps(result))
    assert copy.to_dict() == result.to_dict() and od.solve(copy.problem).objective == result.objective


def test_every_public_name_resolves():
    assert all(getattr(od, name) for name in od.__all__)
