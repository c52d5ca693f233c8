"""The keys of the learned evaluators."""

from typing import Annotated

from pydantic import Field

from optdeceive.core.spec import Count, Number
from optdeceive.learn.keys import Fitting


class Learning(Fitting):
    """The networks of `dynamics`, `vlbm` and `opehf`, and their training."""

    hidden: Annotated[Count, Field(ge=2, le=1_024)] = Field(
        64, description="An LSTM's state; twice that for `dynamics`."
    )
    latent: Annotated[Count, Field(ge=1, le=256)] = Field(32, description="The size of the latent state.")
    branches: Annotated[Count, Field(ge=1, le=100)] = Field(10, description="Of VLBM's decoder.")
    alignment: Annotated[Number, Field(ge=0, le=1e6)] = Field(1.0, description="The weight of its state alignment.")
    neighbours: Annotated[Count, Field(ge=1, le=1_000)] = Field(25, description="OPEHF's, for each step.")
    pull: Annotated[Number, Field(ge=0, le=1e6)] = Field(0.1, description="Of OPEHF's rewards, towards their shares.")
