import csv
import gzip
import io
import zipfile

import numpy as np
import openpyxl
import pandas as pd
import pytest

import optdeceive as od
from optdeceive.io import delimited
from optdeceive.io.numbers import parse_number

CLEAN = """state,action,next_state,probability,reward
NO,go,NA,0.25,1.5
NO,go,007,0.75,-2
NO,rest,NO,1,0.125
NA,go,Zürich,1,1234.5
007,go,NO,1,0
Zürich,go,NO,1,3
"""
GERMAN = CLEAN.replace(",", ";").replace(".", ",")
SAVED = {
    "semicolons": GERMAN.encode(),
    "thousands": GERMAN.replace("1234,5", "1.234,5").encode(),
    "tabs": CLEAN.replace(",", "\t").encode(),
    "bom": CLEAN.encode("utf-8-sig"),
    "utf-16": CLEAN.replace(",", "\t").replace("\n", "\r\n").encode("utf-16"),
    "windows-1252": GERMAN.encode("cp1252"),
    "old mac": CLEAN.replace("\n", "\r").encode(),
    "case": CLEAN.replace(CLEAN.split()[0], "State,ACTION,Next State,Probability,Reward").encode(),
    "label case": CLEAN.replace("NO,go,007", "no,GO,007").replace("go,Zürich", "go,ZÜRICH").encode(),
    "blank rows": CLEAN.replace("\n", "\n\n,,,,\n").encode(),
    "title": ("Patrol, autumn; draft\n\n" + CLEAN).encode(),
    "comment": CLEAN.replace("NA,go", "# checked twice\nNA,go").encode(),
    "spaces": CLEAN.replace(",", " , ").encode(),
    "quotes": "".join('"' + line.replace(",", '", "') + '"\n' for line in CLEAN.split()).encode(),
    "trailing separators": CLEAN.replace("\n", ",\n").replace("reward,", "reward").encode(),
    "notes": CLEAN.replace("reward", "reward,notes").replace("-2", "-2,see below").encode(),
    "percent": CLEAN.replace("0.25", "25%").replace("-2", "−2").encode(),
}


@pytest.fixture(params=["csv module", "arrow"])
def load(request, tmp_path, monkeypatch):
    if request.param == "arrow":
        monkeypatch.setattr(delimited, "BULK_BYTES", 0)

    def load(content, name="t.csv"):
        (tmp_path / name).write_bytes(content)
        return od.load(tmp_path / name, {"discount": 0.9, "keep": 0.5})

    return load


def test_labels_stay_text(load):
    mdp = load(CLEAN.encode()).mdp
    assert mdp.states == ["NO", "NA", "007", "Zürich"]
    assert mdp.reward.expected.tolist() == [-1.125, 0.125, 1234.5, 0, 3]


@pytest.mark.parametrize("form", SAVED)
def test_a_table_as_people_save_it(load, form):
    assert load(SAVED[form]).fingerprint == load(CLEAN.encode()).fingerprint


@pytest.mark.parametrize("name", ["A→B", "≥5", "é", "東"])
def test_utf_8_is_never_taken_for_another_encoding(load, name):
    assert load(f"{CLEAN.split()[0]}\na,x,a,1,1\na,{name},a,1,2\n".encode()).mdp.actions.names == ["x", name]


def test_a_file_cut_inside_an_unused_last_column_is_refused(load):
    with pytest.raises(od.InputError, match="ends in the middle of a row"):
        load(CLEAN.replace("\n", ",5\n").encode()[:-3])


def workbook(*sheets):
    book, stream = openpyxl.Workbook(), io.BytesIO()
    for rows in sheets:
        sheet = book.create_sheet()
        for row in rows:
            sheet.append(row)
    book.save(stream)
    return stream.getvalue()


def arrays(**columns):
    np.savez(stream := io.BytesIO(), **columns)
    return stream.getvalue()


def test_other_containers(load):
    header, *rows = csv.reader(CLEAN.split())
    rows = [[*row[:3], *map(float, row[3:])] for row in rows]
    clean = load(CLEAN.encode()).fingerprint
    assert load(workbook([["Notes"]], [["Title"], [], header, *rows[:2], [], *rows[2:]]), "t.xlsx").fingerprint == clean
    assert load(arrays(**dict(zip(header, zip(*rows, strict=True), strict=True))), "t.npz").fingerprint == clean
    assert load(gzip.compress(CLEAN.encode()), "t.CSV.gz").fingerprint == clean
    with pytest.raises(od.InputError, match="all have such a table"):
        load(workbook([header, *rows], [header, *rows]), "t.xlsx")


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("0.75", "0.7", r"row 2, column 'probability': .* action 'go' in state 'NO' add up to 0\.95\. Make them"),
        ("go,Zürich", "go,Zurich", r"row 5, column 'next_state': .*'Zurich' has no actions\. Did you mean 'Zürich'"),
        ("1234.5", "NaN", r"row 5, column 'reward': .*not a finite number\. Enter"),
        ("1234.5", "inf", r"row 5, column 'reward': .*not a finite number"),
        ("1234.5", "", r"row 5, column 'reward': the cell is empty"),
        ("NA,go", "NA,", r"row 5, column 'action': the cell is empty"),
        ("1234.5", "1234,5", r"row 5: the row has 6 cells, and the header 5"),
        ("Zürich,go,NO,1,3\n", "Zürich,go,N", "row 7: the file ends in the middle of a row"),
        ("1,3\n", '1,"3', "row 7: a quote is never closed"),
        ("probability", "chance", r"lacks 'probability'"),
        ("reward\n", "reward,Reward\n", r"'reward' appears twice"),
        (CLEAN[CLEAN.index("NO") :], "", "has no rows"),
        (CLEAN, "", "no header row"),
    ],
)
def test_faults_name_the_file_and_place(load, old, new, message):
    with pytest.raises(od.InputError, match=rf"t\.csv.*{message}"):
        load(CLEAN.replace(old, new).encode())


def test_an_ambiguous_number_is_settled_by_its_table_or_refused(load):
    def reward(separator, chance, cell):
        rows = [CLEAN.split()[0].split(","), ["a", "x", "a", chance, cell]]
        return load("\n".join(map(separator.join, rows)).encode()).mdp.reward.expected[0]

    assert [reward(";", "1,0", "1.234"), reward(";", "1,0", "1,234"), reward(",", "1", "1.234")] == [1234, 1.234, 1.234]
    for cell in ("1,234", "1.234"):
        with pytest.raises(od.InputError, match=r"could mean 1\.234 or 1234"):
            reward(";", "1", cell)


@pytest.mark.parametrize("cell", ["1_0", "1.2.3", "12,34,5", "0x10", "1e999", "--1", ".", "5 kg"])
def test_not_numbers(cell):
    with pytest.raises(od.InputError, match="not a finite number"):
        parse_number(cell, ".")


def rezipped(content, old, new):
    stream = io.BytesIO()
    with zipfile.ZipFile(io.BytesIO(content)) as source, zipfile.ZipFile(stream, "w", zipfile.ZIP_DEFLATED) as copy:
        for name in source.namelist():
            copy.writestr(name, source.read(name).replace(old, new))
    return stream.getvalue()


REFUSED = {
    "bomb.csv.gz": (lambda: gzip.compress(b"0" * 2**24) * 500, "unpacks to more than the limit"),
    "cut.csv.gz": (lambda: gzip.compress(CLEAN.encode())[:-20], "truncated"),
    "pickle.npz": (lambda: arrays(state=np.array([print], dtype=object)), "pickled"),
    "bomb.npz": (lambda: rezipped(arrays(state=np.zeros(2**23)), b"-", b"-"), "unpacks to more than the limit"),
    "size.npz": (
        lambda: rezipped(arrays(state=np.zeros(3)), b"(3,), }" + b" " * 12, b"(3000000000000,), }"),
        "declares",
    ),
    "cut.npz": (lambda: arrays(state=np.zeros(3))[:99], "truncated"),
    "far.xlsx": (lambda: rezipped(workbook([["a", "b"]]), b'r="B1"', b'r="XFD1048576"'), "cells in a sheet are over"),
    "text.xlsx": (CLEAN.encode, "of another type"),
}


@pytest.mark.parametrize("name", REFUSED)
def test_hostile_or_damaged_files_are_refused(load, name):
    with pytest.raises(od.InputError, match=f"{name}.*{REFUSED[name][1]}"):
        load(REFUSED[name][0](), name)


def test_labels_stay_text_in_a_spreadsheet_and_survive_the_round_trip(tmp_path):
    labels = ["=1+1", "+x", "-x", "@x", "'=y", 'a,"b"\nc', "x;=1", "-1", "é"]
    mdp = od.MDP.from_arrays(np.ones((1, len(labels), 1)), [range(len(labels))], actions=labels, discount=0)
    result = od.solve(od.Randomize(mdp, keep=0.5))
    od.save_result(result, tmp_path)
    with (tmp_path / "policy.csv").open(encoding="utf-8-sig", newline="") as stream:
        assert [row["action"] for row in csv.DictReader(stream)] == [f"'{name}" for name in labels[:5]] + labels[5:]
    reference = od.Randomize(mdp, keep=0, reference=tmp_path / "policy.csv").reference
    assert reference["0"] == pytest.approx(result.solution["policy"]["0"])


def test_columns_whose_indexes_differ_are_refused():
    rewards = pd.Series([1.0, 2.0], index=["b", "a"])
    with pytest.raises(od.InputError, match="labelled"):
        od.MDP.from_sites({"site": pd.Series(["a", "b"], index=["a", "b"]), "reward": rewards}, discount=0.9)
