"""Gymnasium's environments: making one by name, looking through its wrappers, and trying it without a trace."""

import random
from collections.abc import Iterator
from contextlib import contextmanager
from copy import Error as CopyError
from copy import deepcopy
from pickle import PicklingError
from typing import Any

import numpy as np

from optdeceive.core.errors import InputError, quoted, suggestion

RECORDERS = "RecordVideo", "HumanRendering", "RenderCollection"  # they draw or write, and change nothing


def make_environment(name: str) -> Any:
    try:
        import gymnasium
    except ImportError:
        remedy = "Install it with `pip install 'optdeceive[gym]'`."
        raise InputError("gymnasium is not installed", remedy, key=("gymnasium",)) from None
    # Only registered names: for `module:Name`, gymnasium would import the module, and so run its code.
    if name not in gymnasium.registry:
        cause = f"there is no environment {quoted(name)}"
        raise InputError(cause, suggestion(name, gymnasium.registry), key=("gymnasium",))
    try:
        return gymnasium.make(name)
    except (gymnasium.error.Error, ImportError) as fault:
        raise InputError(f"it cannot be made ({fault})", "Install what it needs.", key=("gymnasium",)) from None


def is_a(layer: Any, *names: str) -> bool:
    """By the name of a class, which needs no import, and holds for gym's classes as for gymnasium's."""
    return any(ancestor.__name__ in names for ancestor in type(layer).__mro__)


def layers_of(environment: Any) -> list[Any]:
    """Its wrappers from the outside in, and last the bare environment."""
    bare = getattr(environment, "unwrapped", environment)
    layers = [environment]
    while layers[-1] is not bare:
        layers.append(vars(layers[-1]).get("env", bare))
    return layers


def time_limit_of(environment: Any) -> int | None:
    limits = [layer._max_episode_steps for layer in layers_of(environment) if is_a(layer, "TimeLimit")]
    return min(limits, default=None)


@contextmanager
def borrowed(environment: Any, stand_ins: dict[int, Any]) -> Iterator[Any]:
    """The environment without its recorders, to be reset and stepped. Afterwards it is exactly as it was.

    Each layer works on copies of its attributes. A copy of the whole would not do: a user's function may refer to the
    original, and some environments copy themselves by calling their constructor. `stand_ins` maps the id of an
    attribute to a copy that is already made.
    """
    layers = layers_of(environment)
    copies = dict(stand_ins)
    for layer in reversed(layers):
        copies[id(layer)] = copies[id(layer.env)] if is_a(layer, *RECORDERS) else layer
    originals = [dict(vars(layer)) for layer in layers]
    try:
        for layer, attributes in zip(layers, originals, strict=True):
            vars(layer).update({name: _copied(value, copies) for name, value in attributes.items()})
        if "render_mode" in vars(layers[-1]):
            layers[-1].render_mode = None
        with _own_global_generators():
            yield copies[id(environment)]
    finally:
        for layer, attributes in zip(layers, originals, strict=True):
            vars(layer).clear()
            vars(layer).update(attributes)


def _copied(value: Any, copies: dict[int, Any]) -> Any:
    """A window or an open file cannot be copied, and is withheld. If `step` needs it, that is reported."""
    try:
        return deepcopy(value, copies)
    except (TypeError, CopyError, PicklingError):
        return None


@contextmanager
def _own_global_generators() -> Iterator[None]:
    """Some environments draw from the global generators, which the user may have seeded."""
    python_state = random.getstate()
    numpy_state = np.random.get_state(legacy=False)  # noqa: NPY002
    random.seed(0)
    np.random.seed(0)  # noqa: NPY002
    try:
        yield
    finally:
        random.setstate(python_state)
        np.random.set_state(numpy_state)  # noqa: NPY002
