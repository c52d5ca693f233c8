"""Names for solver files, such as `flow(base,north)`. Any label becomes a name that every format accepts."""

from collections.abc import Iterable
from urllib.parse import quote

from optdeceive.core.labels import Coded, Labels
from optdeceive.program.program import Block, Products

LONGEST = 240  # the LP format allows 255 characters


def _escaped(part: Coded) -> Coded:
    if (letters := "".join(part.names)).isascii() and letters.isalnum():
        return part
    return Coded([quote(name, safe="", errors="replace").replace("-", "%2D") for name in part.names], part.codes)


def names(blocks: Iterable[Block | Products]) -> list[str]:
    found = []
    for block in blocks:
        parts = {key: _escaped(part) for key, part in block.labels.parts.items()}
        for position, row in enumerate(Labels(parts)):
            name = f"{block.name}({','.join(row)})" if row else block.name
            found.append(name if len(name) <= LONGEST else f"{name[: LONGEST - 12]}#{position})")
    return found
