"""The features of each logged state: as a policy's function sees them, and as a regression does."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
import orjson

from optdeceive.core import compiled
from optdeceive.core.arrays import Floats, Ints, largest
from optdeceive.core.labels import Coded, frame
from optdeceive.core.threads import in_threads
from optdeceive.evaluation.columns import as_labels, combinations
from optdeceive.evaluation.featured import kernels
from optdeceive.io.table import Column

LEVELS = 32  # the most regressors of one text feature
RANGES = 64
SCALING_ROWS = 10_000  # enough to set the regressors' units
ROWS_PER_STATE = 10  # the fewest, on average, with which features count as labelled states


def _ranges(values: Floats) -> Ints:
    """Which of some equally filled ranges each value falls in."""
    order = np.argsort(values)
    in_order = values[order]
    edges = in_order[len(values) // RANGES :: len(values) // RANGES + 1]
    found = np.empty_like(order)
    found[order] = np.searchsorted(edges, in_order)  # much faster on sorted values
    return found


@dataclass(frozen=True, eq=False)
class Features:
    """The numeric columns are views of `numbers`, which has a row for each of them."""

    columns: Mapping[str, Column]
    numbers: Floats

    @classmethod
    def of(cls, columns: Mapping[str, Column], rows: int) -> Self:
        numeric = {name: column for name, column in columns.items() if not isinstance(column, Coded)}
        numbers = np.empty((len(numeric), rows))
        in_threads(lambda pair: np.copyto(*pair), list(zip(numbers, numeric.values(), strict=True)))
        numbers.flags.writeable = False  # users' functions get it without a copy
        return cls({**columns, **dict(zip(numeric, numbers, strict=True))}, numbers)

    def __getitem__(self, rows: Ints | slice) -> "Features":
        if isinstance(rows, slice):
            return self
        return Features.of({name: column[rows] for name, column in self.columns.items()}, len(rows))

    def __len__(self) -> int:
        return self.numbers.shape[1]

    @property
    def _texts(self) -> list[Coded]:
        return [column for column in self.columns.values() if isinstance(column, Coded)]

    def for_function(self) -> Any:
        """An array with a row for each state, or a data frame if any feature is text."""
        return frame(self.columns) if self._texts else self.numbers.T

    def _scaling(self) -> Floats:
        """Each numeric feature's mean, and the inverse of its standard deviation, which is 0 for a constant."""
        scaling = np.zeros((2, len(self.numbers)))
        for at, column in enumerate(self.numbers[:, :: len(self) // SCALING_ROWS + 1]):
            known = column[np.isfinite(column)]
            if len(known) and np.ptp(known):
                unit = largest(known)  # the squares must not overflow
                scaling[:, at] = (known / unit).mean() * unit, 1 / (known / unit).std() / unit
        return scaling

    def _indicators(self) -> Ints:
        """For each text feature and row, the regressor that is 1. A feature's rarest labels share one."""
        found = np.empty((len(self._texts), len(self)), dtype=np.int32)
        first = 1 + len(self.numbers)
        for at, text in enumerate(self._texts):
            commonest = np.argsort(-np.bincount(text.codes, minlength=len(text.names)), kind="stable")
            found[at] = first + np.minimum(np.argsort(commonest), LEVELS - 1)[text.codes]
            first += min(len(text.names), LEVELS)
        return found

    @cached_property
    def arrays(self) -> tuple[Floats, Floats, Ints]:
        """As the kernels take them."""
        return self.numbers, self._scaling(), self._indicators()

    @cached_property
    def width(self) -> int:
        """The number of regressors."""
        return 1 + len(self.numbers) + sum(min(len(text.names), LEVELS) for text in self._texts)

    def design(self, rows: Ints) -> Floats:
        """The regressors of these rows."""
        found = np.zeros((len(rows), self.width))
        compiled.fitting(kernels.design, found.size)(*self.arrays, rows, found)
        return found

    def cells(self, rows: Ints) -> list[Ints]:
        """For each feature, these rows' labels, or the ranges of equal size that their numbers fall in."""
        return [text.codes[rows] for text in self._texts] + in_threads(
            lambda own: _ranges(own[rows]), list(self.numbers)
        )

    def as_states(self) -> Coded | None:
        """A label for each row, if the features take few enough values for a table."""
        most = len(self) / ROWS_PER_STATE
        if any(len(np.unique(column)) > most for column in self.numbers):
            return None
        labelled = [as_labels(column) for column in self.columns.values()]
        codes = combinations(labelled, len(self))
        if labelled and codes.max() >= most:
            return None
        examples = np.unique(codes, return_index=True)[1]
        return Coded([" / ".join(column.at(row) for column in labelled) or "any state" for row in examples], codes)

    def content(self) -> Iterator[Any]:
        yield np.ascontiguousarray(self.numbers, dtype="<f8").ravel()
        for text in self._texts:
            yield orjson.dumps(text.names)
            yield np.ascontiguousarray(text.codes, dtype="<i4")
