"""The CSV files beside a result are held against its answer."""

import csv
from pathlib import Path

import pytest

import optdeceive as od
from optdeceive.io.results import to_json
from tests.oracle import table

POLICY = Path("out/policy.csv")
VERIFY = "verify uav-patrol.yaml out/result.json"


@pytest.fixture
def problem(work):
    problem = od.load("uav-patrol.yaml")
    od.save_result(od.solve(problem), "out")
    return problem


def read_rows(path):
    with path.open(encoding="utf-8-sig", newline="") as stream:
        return list(csv.reader(stream))


def write_rows(path, rows, encoding="utf-8", **dialect):
    with path.open("w", encoding=encoding, newline="") as stream:
        csv.writer(stream, **dialect).writerows(rows)


def with_cell(row, column, text):
    def change(rows):
        rows[row - 1][column] = text
        return rows

    return change


def as_displayed(cell):
    """A number as Excel shows and saves it: in eleven characters."""
    try:
        value = float(cell)
    except ValueError:
        return cell.upper() if cell in ("true", "false") else cell
    if value and abs(value) < 1e-4:
        return f"{value:.5E}"
    return f"{round(value, 9):.10g}"


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (with_cell(2, 2, "0.9"), r"policy.csv, row 2, column 'probability' holds '0.9', but the answer gives 0\.\d+$"),
        (with_cell(3, 2, ""), "row 3, column 'probability' holds ''"),
        (with_cell(3, 2, "half"), "row 3, column 'probability' holds 'half'"),
        (with_cell(2, 1, "dig"), "row 2, column 'action' holds 'dig', but the answer gives 'north'$"),
        (with_cell(2, 1, "east"), "row 2, column 'probability'"),
        (with_cell(1, 2, "chance"), "policy.csv lacks the column 'probability'"),
        (lambda rows: [[*row, row[2]] for row in rows], "has the column 'probability' twice"),
        (lambda rows: [rows[0], *rows[2:]], "policy.csv lacks the answer's row 2: 'base', 'north', [.0-9]+$"),
        (lambda rows: [*rows[:2], *rows[1:]], "policy.csv, row 3 is not in the answer$"),
        (lambda rows: rows[:1], "lacks the answer's row 2.* in further places"),
        (lambda rows: [], "lacks the column 'state'"),
        (lambda rows: [rows[0], *([*row[:2], f"{float(row[2]):.3f}"] for row in rows[1:])], "row 2, column 'prob"),
    ],
)
def test_an_edited_table_is_named_with_its_row_and_column(problem, change, message):
    write_rows(POLICY, change(read_rows(POLICY)))
    with pytest.raises(od.CheckFailed, match=message):
        od.load_result(problem, "out/result.json")


def test_the_commands_refuse_an_edited_table(problem, cli):
    assert "gives the values in policy.csv, visits.csv" in cli(VERIFY)
    write_rows(POLICY, with_cell(2, 2, "0.9")(read_rows(POLICY)))
    assert "policy.csv, row 2" in cli(VERIFY, 1)
    assert "policy.csv, row 2" in cli("sample uav-patrol.yaml out/result.json --steps 3 --out roster.csv", 1)


def test_an_absent_table_is_named(problem, cli):
    POLICY.unlink()
    assert "policy.csv was saved with the result, and is absent" in cli(VERIFY)


def test_a_table_that_the_result_does_not_list_is_compared(problem, cli):
    Path("out/result.json").write_text(cli("solve uav-patrol.yaml --json"))
    assert "gives the values in policy.csv, visits.csv" in cli(VERIFY)
    write_rows(POLICY, with_cell(2, 2, "0.9")(read_rows(POLICY)))
    printed = cli(VERIFY, 1)
    assert "policy.csv, row 2, column 'probability'" in printed
    assert "policy.csv is not listed in the result" in printed


def test_an_input_with_the_name_of_a_table_is_not_compared(work):
    Path("subjects.csv").write_text("p,r,x,y\n1,2,1,2\n2,1,2,1\n")
    problem = od.Preference("subjects.csv", prices=["p", "r"], quantities=["x", "y"])
    Path("result.json").write_bytes(to_json(od.solve(problem).to_dict()))
    assert od.verify(problem, "result.json")


@pytest.mark.parametrize("separator", ",;\t")
def test_a_title_comments_and_letter_case_are_no_edit(problem, separator):
    heading, *rows = read_rows(POLICY)
    rows[0][1] = rows[0][1].upper()
    rows = [["Patrol, May"], ["# state, action"], [name.title() for name in heading], ["# seen"], *rows]
    write_rows(POLICY, rows, delimiter=separator)
    assert od.verify(problem, "out/result.json").failures == ()
    write_rows(POLICY, with_cell(5, 2, "0.9")(rows), delimiter=separator)
    assert "row 5, column 'probability' holds '0.9'" in str(od.verify(problem, "out/result.json"))


def test_a_second_column_in_another_letter_case_is_an_edit(problem):
    heading, *rows = read_rows(POLICY)
    write_rows(POLICY, [[*heading, "Probability"], *([*row, "0.5"] for row in rows)])
    assert "has the column 'probability' twice" in str(od.verify(problem, "out/result.json"))


def test_show_prints_an_edited_result_and_names_the_edit(problem, cli):
    path = Path("out/result.json")
    path.write_text(path.read_text().replace('"remark": null', '"remark": "seen"'))
    printed = cli("show out/result.json")
    assert "remark has been edited" in printed
    assert "objective" in printed


def test_sorted_rows_and_a_column_of_notes_are_no_edit(problem, cli):
    heading, *rows = read_rows(POLICY)
    write_rows(POLICY, [["notes", *heading[::-1]], *(["seen", *row[::-1]] for row in sorted(rows, reverse=True))])
    assert "the answer has no column 'notes', so that is not checked" in cli(VERIFY)


@pytest.mark.parametrize("instance", ["uav-patrol.yaml", "shoppers.yaml", "two-uavs.yaml"])
def test_tables_that_a_spreadsheet_saved_again_are_not_edited(work, instance):
    problem = od.load(instance)
    result = od.solve(problem)
    for separator, mark, encoding in [(",", ".", "utf-8-sig"), (";", ",", "cp1252"), ("\t", ",", "utf-16")]:
        path = od.save_result(result, encoding)
        for file in path.parent.glob("*.csv"):
            rows = [[as_displayed(cell).replace(".", mark) for cell in row] + [""] for row in read_rows(file)]
            write_rows(file, [*rows, [""] * len(rows[0])], encoding, delimiter=separator)
        assert od.verify(problem, path).failures == ()


def test_awkward_labels_are_read_back(work):
    actions = ["007", "=A1", 'say "a, b"', "#1", "Tür", "1.1", "1.10", "two\nlines"]
    mdp = table(*(("s", action, "s", 1, reward) for reward, action in enumerate(actions)), discount=0.5, start="s")
    problem = od.Randomize(mdp, keep=0.8)
    path = od.save_result(od.solve(problem), "out")
    assert od.verify(problem, path)
    rows = with_cell(3, 1, "=A1")(with_cell(2, 1, "7")(read_rows(POLICY)))
    write_rows(POLICY, rows)
    assert od.verify(problem, path), "a spreadsheet drops leading zeros and apostrophes"
    write_rows(POLICY, with_cell(8, 1, "1.1")(rows))
    assert "row 8, column 'action' holds '1.1', but the answer gives '1.10'" in str(od.verify(problem, path))
