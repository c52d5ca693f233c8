"""The commands that solve many times."""

import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import click

import optdeceive as od
from optdeceive.cli.options import (
    PATH,
    instance_arguments,
    names_in,
    output_options,
    override_options,
    pairs_in,
    solver_options,
    solving_options,
    working_on,
)
from optdeceive.cli.terminal import interruptible, output_diverted, progress
from optdeceive.core.errors import InputError, printable


@click.command()
@instance_arguments
@click.option("--points", type=int, metavar="N", help="Along the kind's own trade-off. 11 by default.")
@click.option("--vary", multiple=True, metavar="KEY=V1,V2,...", help="Or sweep any key that --set takes.")
@click.option("--methods", metavar="A,B", help="A curve for each.")
@solving_options
@output_options("frontier.csv and frontier.json")
def frontier(
    file: Path,
    sets: Sequence[str],
    vary: Sequence[str],
    methods: str | None,
    options: Sequence[str],
    as_json: bool,
    out: Path | None,
    plot: Path | None,
    **settings: Any,
) -> None:
    """Trace a trade-off curve, or sweep a key. Each point is solved and checked; the time limit is for each."""
    from optdeceive.io import results
    from optdeceive.studies.frontier import outputs

    if len(vary) > 1:
        raise InputError("--vary is given twice", "Give one key and its values.")
    if out:
        outputs(out)
    with working_on(file) as report:
        values = pairs_in("--vary", [text.replace("=", "=[", 1) + "]" * ("=" in text) for text in vary]) or None
        keys: dict[str, Any] = {
            "overrides": pairs_in("--set", sets),
            "options": solver_options(options),
            "progress": report,
        }
        curve = od.frontier(file, vary=values, methods=names_in(methods), **keys, **settings)
    click.echo(results.to_json(curve.to_dict()) if as_json else f"{curve}\n", nl=False)
    if out:
        curve.save(out)
    if plot and curve.answered:
        results.save_plot(curve.plot, plot, curve.inputs)
    sys.exit(0 if curve.answered else 1)


@click.command()
@override_options
@click.argument("files", type=PATH, nargs=-1, required=True, metavar="FILE...")
@click.option("--solvers", metavar="A,B", help="`structured` stands for none. That and all installed by default.")
@click.option("--methods", metavar="A,B", help="Each instance's default one by default.")
@click.option("--option", "options", multiple=True, metavar="KEY=VALUE", help="An option for every solver.")
@click.option("--time-limit", type=float, default=60, metavar="SECONDS", help="For each run. 60 by default.")
@click.option("--memory-limit", type=float, default=4, metavar="GB", help="For each run. 4 by default.")
@click.option("--repeats", type=int, default=1, metavar="N", help="Of each run.")
@click.option("--jobs", type=int, default=1, metavar="N", help="Runs at once. More than one disturbs the times.")
@click.option("--scheduler", metavar="ADDRESS", help="Run on the workers of this dask scheduler.")
@click.option("--out", type=PATH, required=True, metavar="DIR", help="For the journal, the table and the page.")
def compare(sets: Sequence[str], options: Sequence[str], solvers: str | None, methods: str | None, **keys: Any) -> None:
    """Compare solvers and methods on instances. Run it again to resume."""
    keys |= {"solvers": names_in(solvers), "methods": names_in(methods), "options": solver_options(options)}
    with interruptible(), progress() as report, output_diverted():
        study = od.compare(overrides=pairs_in("--set", sets), progress=report, **keys)
    click.echo(f"{study}\n" + printable(f"Wrote runs.csv and report.html in {keys['out']}."))
