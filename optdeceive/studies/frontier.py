"""A kind's trade-off curve, or a sweep over any key."""

import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from numbers import Integral, Real
from pathlib import Path
from typing import TYPE_CHECKING, Any

import orjson

from optdeceive.api.loading import load
from optdeceive.api.solving import solve
from optdeceive.core import limits
from optdeceive.core.errors import InputError, NoAnswer, printable, quoted
from optdeceive.core.labels import Columns, frame
from optdeceive.core.problem import Problem, Status, TradeOff
from optdeceive.core.records import mixed_column
from optdeceive.core.result import Result, plotted
from optdeceive.core.text import aligned, number
from optdeceive.io.files import PathLike, require_new, write_atomically
from optdeceive.io.results import to_json
from optdeceive.io.tables import write_csv

if TYPE_CHECKING:
    from matplotlib.figure import Figure

FORMAT = 1
POINTS = 11
FILES = "frontier.csv", "frontier.json"


@dataclass(frozen=True, eq=False, repr=False)
class Frontier:
    """A point for each method and value of the key. Each is a checked result's figures, without its solution."""

    kind: str
    key: str
    x: str  # the metric on each axis of the plot; or the key itself
    y: str
    points: Sequence[Mapping[str, Any]]
    inputs: tuple[Path, ...]

    @property
    def answered(self) -> bool:
        return any(Status(point["status"]).answered for point in self.points)

    def to_dict(self) -> dict[str, Any]:
        return {"format": FORMAT, "kind": self.kind, "key": self.key, "x": self.x, "y": self.y, "points": self.points}

    @property
    def columns(self) -> Columns:
        """A metric that is not a number is left out. One with the key's name is told from it by a prefix."""
        rows = [
            {self.key: point["value"], **{name: point[name] for name in ("method", "status", "objective", "bound")}}
            | {"metric_" * (name == self.key) + name: value for name, value in _numbers(point).items()}
            | {name: point[name] for name in ("seconds", "message")}
            for point in self.points
        ]
        names = sorted(dict.fromkeys(name for row in rows for name in row), key=lambda n: n in ("seconds", "message"))
        return {name: mixed_column([row.get(name) for row in rows]) for name in names}

    def table(self) -> Any:
        return frame(self.columns)

    def figure_of(self, point: Mapping[str, Any], name: str) -> Any:
        return point["value"] if name == self.key else point["metrics"].get(name, point.get(name))

    def save(self, folder: PathLike) -> None:
        table, document = outputs(Path(folder))
        content = to_json(self.to_dict())
        write_atomically({table: partial(write_csv, self.columns), document: lambda path: path.write_bytes(content)})

    def plot(self, figure: "Figure | None" = None) -> "Figure":
        from optdeceive.studies.frontier_plot import draw

        if not self.answered:
            raise NoAnswer("failed", "No point of the frontier has an answer.")
        return plotted(figure, partial(draw, self))

    def __str__(self) -> str:
        shown = list(dict.fromkeys([self.key, self.x, self.y]))
        rows = [
            [point["method"], *(_text(self.figure_of(point, name)) for name in shown), point["status"]]
            for point in self.points
        ]
        unanswered = [point for point in self.points if not Status(point["status"]).answered]
        reasons = [f"At {self.key}={_text(point['value'])}: {point['message']}" for point in unanswered[:1]]
        seconds = sum(point["seconds"] for point in self.points)
        title = f"{self.kind}: {len(rows):,} points ({seconds:.2g} s)"
        return printable("\n".join([title, *aligned([["method", *shown, "status"], *rows]), *reasons]))

    def __repr__(self) -> str:
        return f"<Frontier of {self.kind}: {len(self.points):,} points along {self.key}>"


def outputs(folder: Path) -> list[Path]:
    """They must not exist yet."""
    if folder.is_file():
        raise InputError("this is not a folder", "Choose another name.", file=folder)
    require_new(paths := [folder / name for name in FILES])
    return paths


def _numbers(point: Mapping[str, Any]) -> dict[str, Any]:
    ends = {
        f"{name}_{end}": at
        for name, both in point["intervals"].items()
        for end, at in zip(("low", "high"), both, strict=True)
    }
    return {name: value for name, value in point["metrics"].items() if isinstance(value, Real)} | ends


def _text(value: Any) -> str:
    return number(value, 6) if value is None or isinstance(value, float) else str(value)


def _point(value: Any, result: Result) -> dict[str, Any]:
    plain = orjson.loads(orjson.dumps(value, default=quoted, option=orjson.OPT_SERIALIZE_NUMPY))
    figures = {name: getattr(result, name) for name in ("method", "message", "objective", "bound", "seconds")}
    both = {"metrics": dict(result.metrics), "intervals": dict(result.intervals)}
    return {"value": plain, "status": result.status.value, **figures, **both}


def _sweep(problem: Problem, points: int | None, vary: Mapping[str, Iterable[Any]] | None) -> TradeOff:
    """The kind's own axes serve wherever the key is one that its trade-off could vary."""
    count = POINTS if points is None else points
    if not (isinstance(count, Integral) and 2 <= count <= limits.POINTS):
        raise InputError(f"{quoted(points)} points make no curve", f"Give from 2 to {limits.POINTS:,}.")
    own = problem.tradeoff(count)
    if vary is None:
        if own is None:
            raise InputError("this problem has no trade-off of its own", "Name a key to vary, and its values.")
        return own
    ((key, given),) = vary.items()
    values = list(given) if isinstance(given, Iterable) and not isinstance(given, str) else [given]
    if not 1 <= len(values) <= limits.POINTS:
        raise InputError(f"{quoted(key)} has {len(values):,} values", f"Give from 1 to {limits.POINTS:,}.")
    if own and key in (own.key, *problem.one_of):
        return TradeOff(key, values, own.x, own.y)
    return TradeOff(key, values, key, "objective")


def _telling(points: Sequence[Mapping[str, Any]], key: str) -> str:
    """The objective; or if it is absent or never changes, the first metric that does."""
    rows = [{"objective": point["objective"]} | point["metrics"] for point in points]
    figures = {name: [row.get(name) for row in rows] for row in rows for name in row if name != key}
    numbers = {name: {at for at in own if type(at) in (int, float)} for name, own in figures.items()}
    varying = (name for name, own in numbers.items() if own and max(own) - min(own) > 1e-6 * max(map(abs, own)))
    return next(varying, None) or next(filter(numbers.get, numbers), "objective")


def frontier(
    problem: Problem | PathLike,
    points: int | None = None,
    vary: Mapping[str, Iterable[Any]] | None = None,
    methods: Sequence[str] | str | None = None,
    overrides: Mapping[str, Any] | None = None,
    model: PathLike | None = None,
    progress: Callable[[str], None] | None = None,
    **settings: Any,
) -> Frontier:
    """Solve and check along the kind's own trade-off, or along the values of one key, as `vary={"horizon": [2, 3]}`.

    From a file, `overrides` and `model` are those of `load`, and the key may be dotted. The `settings` are those of
    `solve`, and apply to each point.
    """
    if vary is not None and (points is not None or not isinstance(vary, Mapping) or len(vary) != 1):
        raise InputError("the points are not clear", "Give either their number, or one key and its values.")
    if "method" in settings:
        raise InputError("a frontier has no `method`", "Name one or more as `methods`.")
    file = problem if isinstance(problem, str | os.PathLike) else None
    if file is None and (overrides or model or not isinstance(problem, Problem)):
        raise InputError(
            "this is not a problem, or it is one that has been loaded already", "Give a file, or a problem alone."
        )
    first = {key: next(iter(values)) for key, values in (vary or {}).items() if isinstance(values, list) and values}
    base = problem if isinstance(problem, Problem) else load(problem, {**(overrides or {}), **first}, model)
    sweep, found = _sweep(base, points, vary), []
    reloading = file is not None and sweep.x == sweep.key

    def at(value: Any, earlier: Problem) -> Problem:
        if file and reloading:
            return load(file, {**(overrides or {}), sweep.key: value}, model)
        return earlier.following(**{sweep.key: value})

    for value in sweep.values if vary else ():  # a bad value must not waste the solves before it
        at(value, base)
    for method in dict.fromkeys(map(base.choose_method, [methods] if isinstance(methods, str) else methods or [""])):
        current = base
        for value in sweep.values:
            if progress:
                progress(f"{method} at {sweep.key}={_text(value)}")
            current = at(value, current)
            result = solve(current, method, **settings)
            found.append(_point(value if reloading else getattr(current, sweep.key), result))
    y = _telling(found, sweep.key) if sweep.y == "objective" else sweep.y
    return Frontier(base.kind, sweep.key, sweep.x, y, found, base.origin.files)
