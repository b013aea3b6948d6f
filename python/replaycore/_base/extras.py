"""Imports of optional dependencies."""

import importlib
from typing import Any


def require(module: str, *, extra: str, purpose: str) -> Any:
    """Imports `module`, or raises an ImportError with the command that installs its extra."""
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        raise ImportError(
            f"{purpose} needs {error.name or module}. "
            f"Install it from your clone of replaycore with: pip install '.[{extra}]'"
        ) from error
