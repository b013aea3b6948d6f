"""Adapters for other frameworks. Each module, and its framework, is imported when it is first used."""

import importlib
from types import ModuleType
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from replaycore.integrations import gymnasium, jax, ray, sb3, torch  # noqa: F401

_MODULES = ("gymnasium", "jax", "ray", "sb3", "torch")


def __getattr__(name: str) -> ModuleType:
    if name in _MODULES:
        return importlib.import_module(f"{__name__}.{name}")
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return list(_MODULES)
