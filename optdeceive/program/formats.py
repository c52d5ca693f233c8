"""Writing a program to a solver's file."""

from collections.abc import Iterable
from functools import partial
from pathlib import Path

from optdeceive.core.errors import InputError
from optdeceive.io.files import PathLike, Writer, write_atomically
from optdeceive.program.program import CONIC, QUADRATIC, SMOOTH, Program

FORMATS = {".mps": QUADRATIC, ".lp": QUADRATIC, ".cbf": CONIC, ".nl": SMOOTH}


def require_format(path: Path) -> str:
    if path.suffix.lower() not in FORMATS:
        raise InputError("this is not a solver's format", f"End the name in {', '.join(FORMATS)}.", file=path)
    return path.suffix.lower()


def write_program(program: Program, target: PathLike, inputs: Iterable[Path] = ()) -> list[Path]:
    """Write the file and any companions, and return their paths."""
    path = Path(target)
    suffix = require_format(path)
    fitting = " or ".join(name for name, terms in FORMATS.items() if program.terms <= terms)
    program.require_only(FORMATS[suffix], f"the {suffix} format", f"Write {fitting}, or choose a linear method.")
    program = program.expanded()
    writers: dict[Path, Writer]
    if suffix == ".nl":
        from optdeceive.program.pyomo import write_nl

        texts = {path if end == suffix else path.with_suffix(end): text for end, text in write_nl(program).items()}
        writers = {file: partial(Path.write_text, data=text, newline="\n") for file, text in texts.items()}
    elif suffix == ".cbf":
        from optdeceive.program.cbf import cbf_lines

        writers = {path: partial(Path.write_text, data="\n".join(cbf_lines(program)) + "\n", newline="\n")}
    else:
        from optdeceive.program.highs import require_ok

        writers = {path: lambda draft: require_ok(program.to_highs().writeModel(str(draft)), f"write {path}")}
    write_atomically(writers, inputs)
    return list(writers)
