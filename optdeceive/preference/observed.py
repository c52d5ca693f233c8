"""The keys that say where the choices are, which `preference` and `detect` share."""

import os
from dataclasses import replace
from typing import Annotated, Any, ClassVar

import numpy as np
from pydantic import Field, PrivateAttr, WithJsonSchema

from optdeceive.core.problem import Problem
from optdeceive.core.spec import LabelList, Source
from optdeceive.io.files import files_read
from optdeceive.preference import reading
from optdeceive.preference.choices import Choices

HEADING = {"type": ["string", "number"]}
Numbers = Annotated[Any, WithJsonSchema({"type": ["array", "string"]})]
Subject = Annotated[Any, WithJsonSchema({"anyOf": [HEADING, {"type": "array", "items": HEADING}]})]


class Observed(Problem):
    noisy: ClassVar[bool] = False

    data: Source = Field(None, description="A table with a row for each observation.")
    prices: Numbers = Field(description="The columns of prices. Without `data`, rows of numbers.")
    quantities: Numbers = Field(description="The columns of quantities, in the same order. Without `data`, rows.")
    subject: Subject = Field(None, description="The column that says whose each row is. Without `data`, labels.")
    only: LabelList = Field((), description="The subjects to take. All by default.")

    _choices: Choices = PrivateAttr()

    def __init__(self, data: Any = None, **fields: Any) -> None:
        super().__init__(**{"data": data, **fields})
        with files_read() as files:
            given = self.prices, self.quantities, self.subject
            rows = reading.from_arrays(*given) if data is None else reading.from_table(data, *given)
        if isinstance(data, str | os.PathLike):
            self.__dict__["data"] = files[0]  # so that `replace` finds it from any folder
        self._origin = replace(self.origin, files=tuple(files))
        choices = reading.assemble(rows, getattr(self, "budgets", None), self.noisy)
        if self.only:
            choices = choices.of_subjects(np.unique(choices.lookup.require(self.only, "subject", ("only",))).tolist())
        self._choices = choices

    @property
    def choices(self) -> Choices:
        return self._choices
