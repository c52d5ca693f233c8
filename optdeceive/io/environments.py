"""Gymnasium's environments, by name."""

from typing import Any

from optdeceive.core.errors import InputError, quoted, suggestion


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
