"""Adapters for other frameworks. Each module, and its framework, is imported when it is first used."""

import importlib
from types import ModuleType
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from replaycore.integrations import gymnasium as gymnasium
    from replaycore.integrations import jax as jax
    from replaycore.integrations import ray as ray
    from replaycore.integrations import sb3 as sb3
    from replaycore.integrations import torch as torch

_MODULES = ("gymnasium", "jax", "ray", "sb3", "torch")


def __getattr__(name: str) -> ModuleType:
    if name in _MODULES:
        return importlib.import_module(f"{__name__}.{name}")
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return list(_MODULES)
