"""Reading the numbers of a result, which may have been edited."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from optdeceive.core.arrays import Floats, Ints
from optdeceive.core.errors import CheckFailed

LARGEST = 1e200  # keeps the arithmetic of the checks finite


class Reader:
    def __init__(self, certificate: Mapping[str, Any]) -> None:
        self.certificate = certificate

    def __contains__(self, name: str) -> bool:
        return name in self.certificate

    def numbers(self, name: str, count: int | None) -> Any:
        try:
            values = np.asarray(self.certificate[name])
        except (KeyError, ValueError):
            raise CheckFailed(f"the certificate lacks {name}") from None
        if (
            values.ndim != 1
            or values.dtype.kind not in "if"
            or count not in (None, len(values))
            or not (np.abs(values) <= LARGEST).all()
        ):
            raise CheckFailed(f"{name} is not a list of finite numbers, of the right length")
        return values

    def floats(self, name: str, count: int | None) -> Floats:
        return np.array(self.numbers(name, count), dtype=float)

    def indices(self, name: str, count: int | None, below: Any) -> Ints:
        values = self.numbers(name, count)
        if len(values) and (values.dtype.kind != "i" or not ((values >= 0) & (values < below)).all()):
            raise CheckFailed(f"{name} holds a number that is out of range")
        return values.astype(np.int64)
