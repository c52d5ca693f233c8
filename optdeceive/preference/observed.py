"""The keys that say where the choices are, which `preference` and `detect` share."""

import os
from dataclasses import replace
from typing import Annotated, Any, ClassVar

import numpy as np
from pydantic import Field, PrivateAttr, WithJsonSchema

from optdeceive.core.errors import InputError
from optdeceive.core.problem import Problem
from optdeceive.core.spec import Label, LabelList, Source
from optdeceive.io.files import files_read
from optdeceive.preference import long_form, reading
from optdeceive.preference.choices import Choices

HEADING = {"type": ["string", "number"]}
Numbers = Annotated[Any, WithJsonSchema({"type": ["array", "string"]})]
Subject = Annotated[Any, WithJsonSchema({"anyOf": [HEADING, {"type": "array", "items": HEADING}]})]


class Observed(Problem):
    noisy: ClassVar[bool] = False

    data: Source = Field(None, description="A table with a row for each observation, or for each good in each.")
    prices: Numbers = Field(description="The columns of prices. Without `data`, rows of numbers.")
    quantities: Numbers = Field(description="The columns of quantities, in the same order. Without `data`, rows.")
    subject: Subject = Field(None, description="The column that says whose each row is. Without `data`, labels.")
    observation: LabelList = Field((), description="In the long form, the column or columns that name an observation.")
    good: Label | None = Field(None, description="In the long form, the column that names each row's good.")
    goods: LabelList = Field((), description="In the long form, the order of the goods. By default, as they appear.")
    only: LabelList = Field((), description="The subjects to take. All by default.")

    _choices: Choices = PrivateAttr()

    def __init__(self, data: Any = None, **fields: Any) -> None:
        super().__init__(**{"data": data, **fields})
        with files_read() as files:
            rows = self._rows(data)
        if isinstance(data, str | os.PathLike):
            self.__dict__["data"] = files[0]  # so that `replace` finds it from any folder
        self._origin = replace(self.origin, files=tuple(files))
        choices = reading.assemble(rows, getattr(self, "budgets", None), self.noisy)
        if self.only:
            choices = choices.of_subjects(np.unique(choices.lookup.require(self.only, "subject", ("only",))).tolist())
        self._choices = choices

    def _rows(self, data: Any) -> reading.Rows:
        given = self.prices, self.quantities, self.subject
        if not self.observation and self.good is None and not self.goods:
            return reading.from_arrays(*given) if data is None else reading.from_table(data, *given)
        if data is None or not self.observation or self.good is None:
            missing = "data" if data is None else "good" if self.observation else "observation"
            remedy = "Give `data`, and name its columns `observation` and `good`."
            raise InputError("the long form needs this key", remedy, key=(missing,))
        return long_form.from_table(data, *given, self.observation, self.good, self.goods)

    @property
    def choices(self) -> Choices:
        return self._choices
