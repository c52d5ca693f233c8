"""The summary and the tables of a result of `preference`."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from optdeceive.core.errors import listed
from optdeceive.core.labels import Columns
from optdeceive.core.records import Records
from optdeceive.core.result import Result
from optdeceive.core.text import aligned, counted, number
from optdeceive.preference.choices import Choices

AXIOMS = ("garp", "warp", "sarp", "harp")
INDICES = {
    "ccei": "CCEI",
    "money_pump": "money pump",
    "houtman_maks_kept": "Houtman-Maks kept",
    "varian": "Varian",
    "power": "power",
    "min_slack": "min slack",
}
SHOWN = 10


def tables(choices: Choices, subjects: Records) -> dict[str, Columns]:
    fields, columns = subjects.fields, dict[str, Any]()
    if choices.names is not None:
        columns["label"] = choices.names
    if removed := fields.get("houtman_maks_removed"):
        columns["houtman_maks_kept"] = kept = np.ones(len(choices), dtype=bool)
        kept[choices.first[:-1].repeat(np.diff(removed.bounds)) + removed.values] = False
    if "varian" in fields:
        columns["varian_efficiency"] = fields["varian_efficiencies"].values
    if "utility" in fields:
        columns["utility"], columns["multiplier"] = (part.values for part in fields["utility"].fields.values())
    observations = {"observations": {**choices.labels.parts, **columns}} if columns else {}
    return {"subjects": subjects.columns, **observations}


def describe(choices: Choices, result: Result) -> list[str]:
    subjects, count = result.solution["subjects"], len(choices.subjects)
    size = f"{counted(len(choices), 'observation')} of {counted(len(choices.goods), 'good')}"
    if choices.names is not None:
        size += f" ({listed(choices.goods)})"
    if count == 1 and choices.names is None:
        return aligned([["one subject", f"{size}, numbered from 0"], *_one(subjects[0], range(len(choices)))])
    if count == 1 and choices.names is not None:
        return aligned([["one subject", size], *_one(subjects[0], choices.names.tolist())])
    rows = [[f"{count:,} subjects", size]]
    rows += [[name.upper(), f"{result.metrics[f'{name}_passes']:,} pass"] for name in AXIOMS if name in subjects.fields]
    for name, title in INDICES.items():
        if result.metrics.get(f"mean_{name}") is not None:
            low, high = (number(end(subjects.fields[name]), 4) for end in (np.nanmin, np.nanmax))
            unproved = "feasible" in subjects.fields["statuses"].fields[name.removesuffix("_kept")].tolist()
            mean = "at least " * unproved + number(result.metrics[f"mean_{name}"], 6)
            rows.append([title, f"mean {mean}  (from {low} to {high})"])
    if "utility" in subjects.fields:
        rows.append(["utility", f"recovered for {subjects.fields['utility'].present.sum():,}"])
    return [
        *aligned(rows),
        "",
        *subject_lines(subjects, [name for name in (*AXIOMS, *INDICES) if name in subjects.fields]),
    ]


def subject_lines(subjects: Records, names: list[str]) -> list[str]:
    """The first few subjects, as a table."""
    labels = subjects.fields["subject"]
    columns = [labels[:SHOWN].tolist(), *(list(map(_cell, subjects.fields[name][:SHOWN].tolist())) for name in names)]
    lines = aligned([["subject", *names], *map(list, zip(*columns, strict=True))])
    return lines + [f"  and {len(labels) - SHOWN:,} more; --out writes them all"] * (len(labels) > SHOWN)


def _cell(value: bool | float) -> str:
    return ("yes" if value else "no") if isinstance(value, bool) else number(None if value != value else value, 4)


def _cycle(numbers: list[int], names: Sequence[object]) -> str:
    nodes = [names[number] for number in numbers]
    shown = [*map(str, nodes[:12]), *["..."] * (len(nodes) > 12), str(nodes[0])] if nodes else []
    return f" on the cycle {' > '.join(shown)}" if nodes else ""


def _one(record: dict[str, Any], names: Sequence[object]) -> list[list[str]]:
    """`names` are what the user calls the observations."""
    rows = [
        [name.upper(), "passes" if record[name] else f"fails{_cycle(record[f'{name}_cycle'], names)}"]
        for name in AXIOMS
        if name in record
    ]
    for name, title in INDICES.items():
        if name not in record:
            continue
        measure = name.removesuffix("_kept")
        text = number(record[name]) + _cycle(record.get(f"{name}_cycle", []), names)
        if removed := record.get(f"{measure}_removed"):
            text += f", without {listed([names[at] for at in removed], 12)}"
        if record["statuses"][measure] == "feasible":
            bound = record[f"{measure}_bound"]
            text = f"at least {text}" + f"  (and at most {number(bound)})" * (bound is not None)
        if name == "power":
            text += f"  (95% from {record['power_low']:.3f} to {record['power_high']:.3f})"
        rows.append([title, text])
    if "utility" in record:
        rows.append(["utility", "recovered; --out writes its Afriat numbers" if record["utility"] else "none"])
    return rows
