"""Checks of scalar arguments, with errors that name them."""

import math
import numbers
import reprlib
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
    if not (abs(value) <= np.finfo(np.float64).max.item() and low <= float(value) <= high):
        bounds = f" and between {low} and {high}" if math.isfinite(low) else ""
        raise ValueError(f"{name} must be finite{bounds}, got {value}")
    return float(value)


def flag(name: str, value: Any) -> bool:
    if not isinstance(value, (bool, np.bool_)):
        raise TypeError(f"{name} must be True or False, got {reprlib.repr(value)}")
    return bool(value)


def seconds(name: str, timeout: Any, usual: float = math.inf) -> float:
    if timeout is None:
        return usual
    return math.inf if isinstance(timeout, numbers.Real) and timeout == math.inf else real(name, timeout, 0)


def seconds_from_ms(name: str, timeout_ms: Any) -> float:
    """None and -1 wait for ever."""
    is_for_ever = isinstance(timeout_ms, numbers.Real) and timeout_ms == -1
    return math.inf if is_for_ever else seconds(name, timeout_ms) / 1000
