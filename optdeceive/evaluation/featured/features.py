"""The features of each logged state: as a policy's function sees them, and as a regression does."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
import orjson

from optdeceive.core.arrays import Floats, Ints
from optdeceive.core.labels import Coded, frame
from optdeceive.evaluation.columns import as_labels, combinations
from optdeceive.io.table import Column

LEVELS = 32  # the commonest labels of a text feature get a regressor each
SCALING_ROWS = 10_000  # enough to set the regressors' units
ROWS_PER_STATE = 10  # the fewest, on average, with which features count as labelled states


@dataclass(frozen=True, eq=False)
class Features:
    """The numeric columns are views of `numbers`, which has a row for each of them."""

    columns: Mapping[str, Column]
    numbers: Floats

    @classmethod
    def of(cls, columns: Mapping[str, Column], rows: int) -> Self:
        numeric = {name: column for name, column in columns.items() if not isinstance(column, Coded)}
        numbers = np.array(list(numeric.values())).reshape(len(numeric), rows)
        numbers.flags.writeable = False  # users' functions get it without a copy
        return cls({**columns, **dict(zip(numeric, numbers, strict=True))}, numbers)

    def __len__(self) -> int:
        return self.numbers.shape[1]

    @property
    def _texts(self) -> list[Coded]:
        return [column for column in self.columns.values() if isinstance(column, Coded)]

    def for_function(self) -> Any:
        """An array with a row for each state, or a data frame if any feature is text."""
        return frame(self.columns) if self._texts else self.numbers.T

    @cached_property
    def _scaling(self) -> tuple[Floats, Floats]:
        """Each numeric feature's mean, and the inverse of its standard deviation, which is 0 for a constant."""
        sample = np.ma.masked_invalid(self.numbers[:, :: len(self) // SCALING_ROWS + 1])
        means = sample.mean(axis=1, keepdims=True).filled(0)
        varies = np.ma.ptp(sample, axis=1, keepdims=True).filled(0) > 0
        deviations = sample.std(axis=1, keepdims=True).filled(0)
        return means, np.divide(1, deviations, out=np.zeros_like(deviations), where=varies)

    @cached_property
    def _levels(self) -> list[tuple[Coded, Ints]]:
        return [(text, np.argsort(-np.bincount(text.codes), kind="stable")[:LEVELS]) for text in self._texts]

    @property
    def width(self) -> int:
        """The number of regressors."""
        return 1 + len(self.numbers) + sum(len(levels) for _, levels in self._levels)

    def regressors(self, rows: Ints) -> Floats:
        """A row for each regressor: a constant, the standardised numbers, and indicators of the common labels."""
        means, scales = self._scaling
        found = np.empty((self.width, len(rows)))
        found[0] = 1
        end = 1 + len(self.numbers)
        numbers = self.numbers.take(rows, axis=1, out=found[1:end], mode="clip")
        numbers -= means
        numbers *= scales
        if not np.isfinite(numbers.sum()):
            numbers[~np.isfinite(numbers)] = 0  # an empty cell counts as the mean
        for text, levels in self._levels:
            found[end : end + len(levels)] = levels[:, None] == text.codes[rows]
            end += len(levels)
        return found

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
