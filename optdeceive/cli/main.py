"""The commands. Each imports what it needs when it runs, which keeps start-up short."""

import json
import sys
import warnings
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

import optdeceive as od
from optdeceive.cli import studies
from optdeceive.cli.options import (
    PATH,
    instance_arguments,
    method_option,
    output_options,
    pairs_in,
    solver_options,
    solving_options,
    working_on,
)
from optdeceive.cli.terminal import INTERRUPTED
from optdeceive.core.errors import InputError, OptdeceiveError, printable
from optdeceive.core.text import aligned

if TYPE_CHECKING:
    from optdeceive.api.verifying import Verification


class Commands(click.Group):
    """Exit 0: answered. Exit 1: no answer, or a failed check. Exit 2: bad input."""

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except OptdeceiveError as error:
            click.echo(printable(f"Error: {error}"), err=True)
            ctx.exit(2 if isinstance(error, InputError) else 1)
        except KeyboardInterrupt:
            click.echo("Interrupted.", err=True)
            ctx.exit(INTERRUPTED)


@click.group(cls=Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(od.__version__)
def main() -> None:
    """Optimization for agents that act while being watched, and for those who watch them."""
    warnings.formatwarning = lambda message, *_, **__: printable(f"Warning: {message}\n")
    if reconfigure := getattr(sys.stdout, "reconfigure", None):
        reconfigure(errors="backslashreplace")  # a label must not crash a terminal that lacks its letters


main.add_command(studies.frontier)
main.add_command(studies.compare)


def _verified(file: Path, result: Path, sets: Sequence[str], model: Path | None) -> "tuple[Verification, list[Path]]":
    """Check a saved result under the overrides that it records, and any given now."""
    from optdeceive.api.verifying import WITHOUT_INSTANCE, verify_record
    from optdeceive.io.files import files_read
    from optdeceive.io.results import listed_files, read_result

    with working_on(file), files_read() as inputs:
        saved = read_result(result)
        recorded = saved.get("overrides")
        overrides = {**(recorded if isinstance(recorded, Mapping) else {}), **pairs_in("--set", sets)}
        try:
            problem = od.load(file, overrides, model)
        except InputError as error:
            error.remedy = f"{error.remedy} {WITHOUT_INSTANCE}.".strip()
            raise
        verification = verify_record(problem, saved, result.parent)
    if overrides:
        click.echo(printable(f"with {', '.join(f'{key}={value}' for key, value in overrides.items())}"))
    return verification, inputs + listed_files(result)


@main.command()
@instance_arguments
@method_option
@solving_options
@output_options("result.json and the answer's tables")
def solve(
    file: Path,
    sets: Sequence[str],
    model: Path | None,
    options: Sequence[str],
    as_json: bool,
    out: Path | None,
    plot: Path | None,
    **settings: Any,
) -> None:
    """Solve an instance file, or a bare model file, and check the answer."""
    from optdeceive.io import results
    from optdeceive.io.files import require_free

    with working_on(file) as report:
        problem = od.load(file, pairs_in("--set", sets), model)
        require_free(filter(None, [plot]), problem.origin.files)
        if out:
            results.require_room(out, (f"{name}.csv" for name in problem.table_names), problem.origin.files)
        result = od.solve(problem, options=solver_options(options), progress=report, **settings)
    click.echo(results.to_json(result.to_dict()) if as_json else f"{result}\n", nl=False)
    if out:
        results.save_result(result, out)
    if plot and result.status.answered:
        results.save_plot(result.plot, plot, problem.origin.files)
    sys.exit(0 if result.status.answered else 1)


@main.command()
@instance_arguments
@click.argument("result", type=PATH, required=False)
@click.option("--values", type=PATH, metavar="VALUES.csv", help="An outside solver's answer: columns name, value.")
@method_option
def verify(
    file: Path, sets: Sequence[str], model: Path | None, result: Path | None, values: Path | None, method: str | None
) -> None:
    """Check a saved result and its tables, or the values of an exported program, against the instance."""
    if result and not values:
        verification = _verified(file, result, sets, model)[0]
    elif values and not result:
        with working_on(file):
            verification = od.verify_values(od.load(file, pairs_in("--set", sets), model), values, method)
    else:
        raise click.UsageError("Give either RESULT.json or --values VALUES.csv.")
    click.echo(verification)
    sys.exit(0 if verification else 1)


@main.command()
@click.argument("result", type=PATH)
def show(result: Path) -> None:
    """Print a saved result as it is, without its instance and so without a check."""
    click.echo(od.open_result(result))


@main.command()
@instance_arguments
@click.argument("result", type=PATH)
@click.option("--steps", type=int, metavar="N", help="The schedule's length. The horizon by default.")
@click.option("--seed", type=click.IntRange(min=0), metavar="N", help="Repeatable, and so predictable: for tests only.")
@click.option("--out", type=PATH, required=True, metavar="ROSTER.csv", help="Where to write the schedule.")
def sample(
    file: Path, sets: Sequence[str], model: Path | None, result: Path, steps: int | None, seed: int | None, out: Path
) -> None:
    """Draw a schedule from a verified policy, with the operating system's secure generator."""
    from optdeceive.api.verifying import opened
    from optdeceive.io.files import write_atomically
    from optdeceive.io.tables import write_csv

    if out.suffix.lower() in (".xlsx", ".npz", ".tsv", ".json", ".gz"):
        raise InputError("a schedule is written as CSV", "End the name in .csv.", file=out)
    verification, inputs = _verified(file, result, sets, model)
    schedule = opened(verification).schedule(steps, seed)
    write_atomically({out: partial(write_csv, schedule.columns)}, inputs, mode=0o600)  # a schedule is a secret
    click.echo(printable(f"{schedule.summary}\nWrote {out}."))


@main.command()
@instance_arguments
@click.argument("out", type=PATH)
@method_option
def export(file: Path, sets: Sequence[str], model: Path | None, out: Path, method: str | None) -> None:
    """Write a method's program as OUT.mps, .lp, .nl or .cbf, under the instance's labels."""
    from optdeceive.program.formats import require_format, write_program

    require_format(out)
    with working_on(file):
        problem = od.load(file, pairs_in("--set", sets), model)
        program = problem.program(method)
    written = write_program(program, out, problem.origin.files)
    click.echo(printable(f"Wrote {', '.join(map(str, written))}."))


@main.command()
@click.argument("kind")
@click.argument("folder", type=PATH, default=".", metavar="[DIR]")
def new(kind: str, folder: Path) -> None:
    """Write a working starter: an instance file and its data."""
    path = od.new(kind, folder)
    click.echo(printable(f"Wrote {path} and its data. Try: optdeceive solve {path}"))


@main.command()
@click.argument("kind")
@click.argument("folder", type=PATH, metavar="DIR")
@click.option("--size", type=float, metavar="N", help="Of states, observations, steps or the like.")
@click.option("--seed", type=click.IntRange(min=0), default=0, metavar="N", help="0 by default.")
def generate(kind: str, folder: Path, size: float | None, seed: int) -> None:
    """Write a seeded, random instance of any size, and its data. The KIND `suite` is a standard set for `compare`."""
    if (kind.lower() == "suite") != (size is None):
        raise click.UsageError("Give --size for a kind, and none for the suite.")
    if size is None:
        written: object = f"{len(od.generate_suite(folder, seed))} instances in {folder}, and their"
    else:
        written = f"{od.generate(kind, folder, int(size) if size.is_integer() else size, seed)} and its"  # type: ignore[arg-type]
    click.echo(printable(f"Wrote {written} data."))


@main.command()
def kinds() -> None:
    """List the kinds of problem and their methods."""
    rows = [[kind.name, ", ".join(kind.methods), kind.summary] for kind in od.KINDS.values()]
    click.echo("\n".join(aligned([["kind", "methods", "what it finds"], *rows])))


@main.command()
def solvers() -> None:
    """List the solvers, and the programs that each can take."""
    from optdeceive.program.solvers import SOLVERS

    rows = [
        [name, "yes" if name in od.installed_solvers() else "no", ", ".join(["linear", *sorted(solver.terms)[::-1]])]
        for name, solver in SOLVERS.items()
    ]
    click.echo("\n".join(aligned([["solver", "installed", "terms"], *rows])))
    click.echo("Any other solver of cvxpy or Pyomo is cvxpy:NAME or pyomo:NAME. Without Ipopt, pounce stands in.")


@main.command()
@click.argument("kind", required=False)
def schema(kind: str | None) -> None:
    """Print the JSON Schema of instance files."""
    click.echo(json.dumps(od.schema(kind), indent=2))
