"""Checks of scalar options, shared by the constructors and the loaders."""

import math
import numbers
import reprlib
import sys
from typing import Any, TypeAlias

import numpy.typing as npt

Array: TypeAlias = npt.NDArray[Any]


def integer(value: Any, what: str, low: int, high: int = sys.maxsize) -> int:
    if isinstance(value, bool) or not isinstance(value, numbers.Integral):
        raise TypeError(f"{what} must be an integer, got {reprlib.repr(value)}")
    if not low <= int(value) <= high:
        limits = f"at least {low}" if int(value) < low else f"at most {high}"
        raise ValueError(f"{what} must be {limits}, got {reprlib.repr(value)}")
    return int(value)


def number(value: Any, what: str, *, positive: bool = False, below: float = 1e38) -> float:
    """Returns `value` as a float in [0, below), or in (0, below) if `positive`."""
    if isinstance(value, bool) or not isinstance(value, numbers.Real):
        raise TypeError(f"{what} must be a number, got {reprlib.repr(value)}")
    try:
        result = float(value)
    except OverflowError:
        result = math.inf
    if not 0 <= result < below or (positive and result == 0):
        start = "above 0" if positive else "at least 0"
        raise ValueError(f"{what} must be {start} and below {below:g}, got {reprlib.repr(value)}")
    return result


def probability(value: Any, what: str) -> float:
    if number(value, what) > 1:
        raise ValueError(f"{what} must be between 0 and 1, got {value}")
    return float(value)
