"""One array of a step, as the compiled module needs it described. `convert` is its slow path."""

import functools
import math
from typing import Any

import numpy as np
import numpy.typing as npt

from replaycore._base import arrays, core, nests
from replaycore._schema.uint8 import UInt8


class Leaf:
    """`dtype` is the one that samples have. Unless it `casts`, values must have exactly its dtype and shape.

    With `is_for_all_rows`, one scalar may stand for every row. `advice` ends errors about dtype and shape.
    """

    def __init__(
        self,
        name: str,
        shape: tuple[int, ...],
        dtype: npt.DTypeLike,
        storage: UInt8 | None = None,
        *,
        casts: bool = True,
        is_flag: bool = False,
        is_for_all_rows: bool = False,
        advice: str = "",
    ) -> None:
        self.name = name
        self.shape = shape
        self.dtype = np.dtype(dtype)
        self.casts = casts or storage is not None
        self.coding = (0, 0, 0.0, 0.0)
        self._storage = storage
        self._is_flag = is_flag
        self._is_for_all_rows = is_flag or is_for_all_rows
        self._has_exact_shape = not casts
        self._advice = advice
        if self.dtype.itemsize == 0 or self.dtype.subdtype is not None:
            raise TypeError(f"{name} must have a dtype with a size and no shape of its own, got {self.dtype}")
        size = math.prod(max(length, 1) for length in shape) * (1 if storage else self.dtype.itemsize)
        if size > core.LARGEST_STEP:
            raise ValueError(f"{name} may have at most 1 GiB, got shape {shape}")
        if storage is not None:
            self.dtype = np.dtype(np.uint8 if storage.low is None else np.float32)
            self.coding = self._coding(storage)

    def _coding(self, storage: UInt8) -> tuple[int, int, float, float]:
        size, axis = math.prod(self.shape), storage.stack_axis
        options = 0 if storage.low is None else core.FIELD_QUANTIZED
        frames = 1 if storage.compress and size >= core.LEAST_PATCHED_FRAME else 0
        if axis is not None:
            rank = len(self.shape)
            if rank == 0 or axis not in (0, -rank, -1, rank - 1):
                raise ValueError(
                    f"{self.name}: stack_axis must be the first or last axis of {self.shape}, got {axis}"
                )
            if self.shape[axis] > core.LARGEST_STACK:
                raise ValueError(
                    f"{self.name}: a stack may have {core.LARGEST_STACK} frames, got {self.shape[axis]}"
                )
            frames = self.shape[axis] if size > 0 else 0
            options |= core.FIELD_STACKED_LAST if axis % rank != 0 else 0
        options |= core.FIELD_COMPRESSED if storage.compress and frames else 0
        if storage.compress == "small" and frames:
            frame = self.shape if axis is None else self.shape[:-1] if axis % rank else self.shape[1:]
            options |= core.FIELD_SMALL | _raster_options(frame)
        return frames, options, storage.low or 0.0, storage.high or 0.0

    def make_mutable(self) -> None:
        if self.coding[0] or self.coding[1] & core.FIELD_QUANTIZED:
            raise ValueError(
                f"{self.name} is in mutable=, so it must be stored as it is, with no stack, range or "
                f"compression, but storage has {self._storage}. rc.UInt8(compress=False) would do"
            )
        self.coding = (0, core.FIELD_MUTABLE, 0.0, 0.0)

    def convert(self, operation: str, value: Any, rows: int | None) -> arrays.Array:
        where = f"{operation}: {self.name}"
        array = arrays.as_array(value, where)
        shape = self.shape if rows is None else (rows, *self.shape)
        if array.shape != shape:
            array = self._reshaped(array, shape, where)
        if self._storage is not None and self._storage.low is not None:
            array = arrays.cast(
                array, np.dtype(np.float32 if array.dtype == np.float32 else np.float64), where
            )
        elif self._storage is not None:
            advice = "; give rc.UInt8 a low and a high to quantise other values"
            array = arrays.whole_numbers(array, self.dtype, where, advice)
        elif self._is_flag:
            array = arrays.whole_numbers(array, self.dtype, where)
        elif self.casts:
            try:
                array = arrays.cast(array, self.dtype, where)
            except (TypeError, ValueError) as error:
                raise type(error)(f"{error}{self._advice}") from None
        elif array.dtype != self.dtype:
            raise ValueError(f"{where} must be {self.dtype}, as its first value was, got {array.dtype}")
        return np.require(array, requirements=["C", "A"])

    def _reshaped(self, array: arrays.Array, shape: tuple[int, ...], where: str) -> arrays.Array:
        if self._is_for_all_rows and array.ndim == 0:
            return np.full(shape, array)
        if self._has_exact_shape or arrays.squeezed(array.shape) != arrays.squeezed(shape):
            raise ValueError(f"{where} must have shape {shape}, got {array.shape}{self._advice}")
        return array.reshape(shape)


def _raster_options(frame: tuple[int, ...]) -> int:
    """The sizes of a pixel and of a row, as hints to the encoder. A short last axis is taken for channels."""
    pixel_bits, row_bits = core.FIELD_ROW_SHIFT - core.FIELD_PIXEL_SHIFT, 32 - core.FIELD_ROW_SHIFT
    has_channels = len(frame) > 2 and frame[-1] < min(frame[-2], 2**pixel_bits)
    pixel, row = (frame[-1], frame[-2] * frame[-1]) if has_channels else (1, math.prod(frame[-1:]))
    row = row if row < 2**row_bits else 0
    return pixel << core.FIELD_PIXEL_SHIFT | row << core.FIELD_ROW_SHIFT


def output_format(numbered: Any, leaves: list[Leaf]) -> core.OutputFormat:
    """How the core makes a sample's data, or checks an `out` against it."""
    explain = functools.partial(nests.conform, numbered=numbered, where="sample: out")
    return core.OutputFormat(numbered, leaves, explain)
