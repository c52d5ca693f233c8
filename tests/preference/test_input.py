"""Tables of choices as people save them, and bad ones."""

import json
import pickle
import re

import jsonschema
import numpy as np
import pandas as pd
import pytest
from ruamel.yaml import YAML

import optdeceive as od

CLEAN = "who,p1,p2,q1,q2\nann,1.5,2,1,2\nbob,1,1,3,0\nann,2,1,2.5,0\nbob,1,0,2,1\n"
KEYS = {"prices": ["p1", "p2"], "quantities": ["q1", "q2"], "subject": "who"}


def load(work, text, **keys):
    (work / "choices.csv").write_bytes(text if isinstance(text, bytes) else text.encode())
    return od.Preference("choices.csv", **KEYS | keys)


@pytest.mark.parametrize(
    "text",
    [
        CLEAN.replace(",", ";").replace(".", ","),
        CLEAN.replace(",", "\t").encode("utf-16"),
        "Choices, spring\n\n" + CLEAN.replace("who,p1,p2", "Who, P 1,P2").replace("\n", "\r\n,,,,\r\n"),
        CLEAN.replace("bob", " bob "),
    ],
)
def test_saved_forms(text, work):
    assert load(work, text).fingerprint == load(work, CLEAN).fingerprint


def test_headings_that_differ_only_in_punctuation(work):
    renamed = load(work, CLEAN.replace("p1,p2", "q1 $,q2 $"), prices=["Q1 $", "q2 $"])
    assert renamed.fingerprint == load(work, CLEAN).fingerprint


def test_other_sources(work):
    expected, frame = load(work, CLEAN).fingerprint, pd.read_csv("choices.csv")
    frame.to_excel("choices.xlsx", index=False)
    np.savez("choices.npz", **{name: np.array(column.tolist()) for name, column in frame.items()})
    prices, quantities = frame[KEYS["prices"]], frame[KEYS["quantities"]].to_numpy()
    problems = [od.Preference(source, **KEYS) for source in (frame, "choices.xlsx", "choices.npz")]
    problems.append(od.Preference(prices=prices, quantities=quantities, subject=frame.who))
    apart = {"prices": np.array([prices[::2], prices[1::2]]), "quantities": [quantities[::2], quantities[1::2]]}
    problems.append(od.Preference(**apart, subject=["ann", "bob"]))
    problems.append(od.load("choices.csv", {"kind": "preference", **KEYS}))
    assert {problem.fingerprint for problem in problems} == {expected}


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("ann,2,1", "ann,2,-1", "row 4, column 'p2', subject 'ann': the price -1 is negative"),
        ("3,0", "3,-2", "row 3, column 'q2', subject 'bob': the quantity -2 is negative"),
        ("2.5", "", "row 4, column 'q1', subject 'ann': the cell is empty"),
        ("2.5", "n/a", "row 4, column 'q1', subject 'ann': 'n/a' is not a finite number"),
        ("2.5", "0", "row 4, column 'q1', subject 'ann': the expenditure is zero"),
        ("bob,1,0", "bob,0,0", "row 5, column 'p1', subject 'bob': the expenditure is zero"),
        ("2.5", "1e200", "row 4, column 'q1', subject 'ann': the quantity 1e+200 is too large"),
        ("bob,1,0", ",1,0", "row 5, column 'who': the cell is empty"),
        ("bob,1,0", "Bob,1,0", "row 5, column 'who': 'Bob', 'bob' differ only in letter case"),
        ("bob,1,0", "bob.,1,0", "may be one subject or two"),
        ("bob,1,0", "Total,1,0", "row 5, column 'who': the last row is a total"),
        ("q2\n", "r2\n", "lacks 'q2'"),
    ],
)
def test_bad_tables(old, new, message, cli, work):
    (work / "choices.csv").write_text(CLEAN.replace(old, new))
    (work / "choices.json").write_text(json.dumps({"kind": "preference", "data": "choices.csv", **KEYS}))
    printed = cli("solve choices.json", 2)
    assert "choices.csv" in printed and message in printed


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"prices": ["p1"]}, "quantities: there are 1 columns of prices and 2 of quantities, so column 'q2' has no"),
        ({"prices": ["p1", "P1"]}, "'p1', 'P1' name one column"),
        ({"prices": [[1, 2]]}, "prices: [[1, 2]] is not a list of columns"),
        ({"prices": None}, "a key is missing"),
        ({"measures": ["garp", "cceii"]}, "measures[1]: there is no measure 'cceii'. Did you mean 'ccei'?"),
        ({"only": "anne"}, "only: there is no subject 'anne'. Did you mean 'ann'?"),
    ],
)
def test_bad_keys(keys, message, work):
    with pytest.raises(od.InputError, match=re.escape(message)):
        load(work, CLEAN, **keys)


@pytest.mark.parametrize(
    ("prices", "quantities", "message"),
    [
        ([[1, 2], [1]], [[1, 2], [1, 1]], "row 1 has 1, and row 0 has 2"),
        ([[1, 2]], [[1, 2], [1, 1]], "do not match"),
        ([[1, np.nan]], [[1, 2]], "row 0, column 1, prices: the price is missing"),
        ([np.ones((2, 2))] * 2, [np.ones((2, 2)), [[1, 1], [1, -1]]], "row 1, column 1, subject '1'"),
        (["p1", "p2"], ["q1", "q2"], "give `data` too"),
        (np.ma.masked_equal([[1, 9]], 9), [[1, 2]], "row 0, column 1, prices: the price is missing"),
        ([], [], "not rows of numbers"),
    ],
)
def test_bad_arrays(prices, quantities, message):
    with pytest.raises(od.InputError, match=re.escape(message)):
        od.Preference(prices=prices, quantities=quantities)


def test_later_changes_to_the_arrays_do_not_reach_the_problem():
    prices = np.array([[1.0, 2], [2, 1]])
    problem = od.Preference(prices=prices, quantities=prices)
    prices[:] = 1
    assert od.solve(problem).subject()["ccei"] == 0.8


def test_names_stay_text_in_the_tables(cli, work):
    od.save_result(od.solve(load(work, CLEAN.replace("ann", "=1+1"), measures=["Houtman-Maks"])), "out")
    assert (work / "out" / "subjects.csv").read_text().splitlines()[1].startswith("'=1+1,2,false,0 1,")
    assert pd.read_csv("out/observations.csv").houtman_maks_kept.tolist() == [False, True, True, True]


@pytest.mark.parametrize("kind", od.KINDS)
def test_each_starter(kind, cli, work):
    starter = od.new(kind, "new")
    jsonschema.validate(YAML().load(starter), od.schema())
    assert cli(f"solve {starter} --out out --plot plot.svg").startswith(kind)
    assert cli(f"verify {starter} out/result.json").startswith("verified")
    problem = od.load(starter)
    assert problem.replace().fingerprint == problem.fingerprint
    assert kind == "randomize" or od.verify(problem, pickle.loads(pickle.dumps(od.solve(problem))))
    assert {path.stem for path in (work / "out").glob("*.csv")} == set(problem.table_names)
