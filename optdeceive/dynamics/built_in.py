"""The `simulator` key of an instance: a built-in simulator, or the user's own."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal, TypeAlias

import orjson
from pydantic import PlainValidator

from optdeceive.core.errors import InputError, quoted, suggestion
from optdeceive.core.labels import column_key
from optdeceive.dynamics.pendulum import Pendulum
from optdeceive.dynamics.simulator import Simulator
from optdeceive.dynamics.unicycle import Unicycle

Given: TypeAlias = Simulator | Unicycle | Pendulum
BUILT_IN: dict[str, type[Unicycle | Pendulum]] = {"unicycle": Unicycle, "pendulum": Pendulum}


def _read(given: Any) -> Given:
    if isinstance(given, Simulator | Unicycle | Pendulum):
        return given
    if not isinstance(given, Mapping | str):
        raise InputError(f"{quoted(given)} is not a simulator", "Give `unicycle`, `pendulum`, or an od.Simulator.")
    keys = {"name": given} if isinstance(given, str) else {str(key): given[key] for key in given}
    if column_key(name := keys.get("name") or "unicycle") not in BUILT_IN:
        raise InputError(f"{quoted(name)} is not known", suggestion(name, BUILT_IN), key=("name",))
    return BUILT_IN[column_key(name)](**keys)


SimulatorField = Annotated[
    Given, PlainValidator(_read, json_schema_input_type=Unicycle | Pendulum | str | dict[Literal["python"], str])
]


def model_of(given: Given) -> Simulator:
    return given if isinstance(given, Simulator) else given.simulator()


def identity(given: Given) -> bytes:
    """For an instance's hash."""
    if isinstance(given, Simulator):
        return given.survey.fingerprint
    return orjson.dumps([value for key, value in given if key != "name"])
