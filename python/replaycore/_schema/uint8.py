"""The `storage=` option: which fields are kept as bytes, and how."""

import dataclasses
import reprlib
from collections.abc import Iterable
from typing import Any, Literal

import numpy as np

from replaycore._base import checks, nests

_FLOAT32_MAX = 3.4028234663852886e38


@dataclasses.dataclass(frozen=True)
class UInt8:
    """Stores a field as bytes.

    Without a range it takes uint8, or any values that are whole numbers from 0 to 255, and returns uint8.
    With one it rounds to 256 levels and returns float32 within half a level. Any other value is an error.

    Args:
        low, high: The range to quantise.
        stack_axis: 0 or -1, if the field is a stack of frames along that axis. Each frame is stored once.
            The axis may also hold the channels of stacked colour frames, as in (9, H, W) and (H, W, 9).
        compress: Whether to store frames as lossless patches, where that is smaller. "small" is a second
            lossless codec, which is slower, and much smaller when the camera moves.
    """

    low: float | None = None
    high: float | None = None
    stack_axis: int | None = None
    compress: bool | Literal["small"] = True

    def __post_init__(self) -> None:
        if (self.low is None) != (self.high is None):
            raise ValueError(
                f"UInt8: give both low and high or neither, got low={self.low} and high={self.high}"
            )
        if self.low is not None:
            low = checks.real("UInt8: low", self.low, -_FLOAT32_MAX, _FLOAT32_MAX)
            high = checks.real("UInt8: high", self.high, -_FLOAT32_MAX, _FLOAT32_MAX)
            if not high - low > 1e-35:
                raise ValueError(f"UInt8: low must be below high, got {low} and {high}")
            self.__dict__.update(low=low, high=high)
        if self.stack_axis is not None:
            self.__dict__["stack_axis"] = checks.strict_integer("UInt8: stack_axis", self.stack_axis, -32, 31)
        is_small = isinstance(self.compress, str) and self.compress == "small"
        if not is_small and not isinstance(self.compress, (bool, np.bool_)):
            raise TypeError(
                f"UInt8: compress must be True, False or 'small', got {reprlib.repr(self.compress)}"
            )
        self.__dict__["compress"] = "small" if is_small else bool(self.compress)


def checked_storage(storage: Any) -> Any:
    """A copy of `storage`: a nest of UInt8 or None, which follows the steps' structure as far as it goes."""

    def check(path: nests.Path, leaf: Any) -> Any:
        checks.instance(nests.path_name("storage", path), leaf, (UInt8, type(None)), "an rc.UInt8")
        return leaf

    return nests.map_leaves(check, storage, "storage")


def storage_at(storage: Any, path: nests.Path) -> UInt8 | None:
    """A UInt8 applies to every leaf below it."""
    for key in path:
        if not nests.is_container(storage):
            break
        storage = dict(nests.children(storage)).get(key)
    return storage if isinstance(storage, UInt8) else None


def check_all_used(storage: Any, paths: Iterable[nests.Path]) -> None:
    prefixes = {path[:length] for path in paths for length in range(len(path) + 1)}
    for path, option in nests.number(storage, "storage")[1]:
        if option is not None and path not in prefixes:
            raise ValueError(f"{nests.path_name('storage', path)} names a field that the steps do not have")


def storage_to_json(storage: Any) -> Any:
    return nests.to_json(storage, lambda leaf: None if leaf is None else dataclasses.asdict(leaf))


def storage_from_json(saved: Any) -> Any:
    return nests.from_json(saved, lambda leaf: None if leaf is None else UInt8(**leaf))
