"""Checks of scalar arguments, with errors that name them."""

import math
import numbers
import os
import reprlib
from pathlib import Path
from typing import Any

import numpy as np


def integer(name: str, value: Any, low: int, high: int) -> int:
    if isinstance(value, bool) or not isinstance(value, numbers.Integral):
        raise TypeError(f"{name} must be an integer, got {reprlib.repr(value)}")
    if not low <= int(value) <= high:
        raise ValueError(f"{name} must be between {low} and {high:,}, got {value}")
    return int(value)


def real(name: str, value: Any, low: float = -math.inf, high: float = math.inf) -> float:
    """Returns a finite float within the bounds."""
    if isinstance(value, bool) or not isinstance(value, numbers.Real):
        raise TypeError(f"{name} must be a number, got {reprlib.repr(value)}")
    try:
        number = float(value)
    except OverflowError:
        number = math.inf
    if not (math.isfinite(number) and low <= number <= high):
        bounds = f" and between {low} and {high}" if math.isfinite(low) else ""
        raise ValueError(f"{name} must be finite{bounds}, got {number}")
    return number


def flag(name: str, value: Any) -> bool:
    if not isinstance(value, (bool, np.bool_)):
        raise TypeError(f"{name} must be True or False, got {reprlib.repr(value)}")
    return bool(value)


def path(name: str, value: Any) -> Path:
    """Returns it absolute. An empty string, which would mean the current folder, is more likely a mistake."""
    text = os.fspath(value) if isinstance(value, os.PathLike) else value
    if not isinstance(text, str):
        raise TypeError(f"{name} must be a string or a Path, got {reprlib.repr(value)}")
    if not text:
        raise ValueError(f"{name} must not be empty")
    return Path(text).absolute()


def seconds(name: str, timeout: Any, usual: float = math.inf) -> float:
    if timeout is None:
        return usual
    return math.inf if isinstance(timeout, numbers.Real) and timeout == math.inf else real(name, timeout, 0)


def seconds_from_ms(name: str, timeout_ms: Any) -> float:
    """None and -1 wait for ever."""
    is_for_ever = isinstance(timeout_ms, numbers.Real) and timeout_ms == -1
    return math.inf if is_for_ever else seconds(name, timeout_ms) / 1000
