"""RLlib's packed values: base64 of an LZ4 frame of a pickle."""

import base64
import binascii
import contextlib
import functools
import importlib
import pickle
from typing import Any

from replaycore._base import extras
from replaycore.offline import _limits
from replaycore.offline._formats import _pickle

_PREFIX = "BCJNG"  # the LZ4 frame's magic number, in base64
_MAX_LZ4_RATIO = 256
_MAX_TEMPLATES = 256
_LONG_TEXT, _LARGE_BYTES = 1 << 10, 1 << 18


@functools.cache
def _lz4() -> Any:
    return extras.require("lz4.frame", extra="offline", purpose="RLlib's packed data")


@functools.cache
def _if_installed(name: str) -> Any:
    try:
        return importlib.import_module(name)
    except ImportError:
        return None


def _decoded(text: str) -> bytes:
    """pybase64 is forty times as fast on long text. What it refuses gets Python's more lenient reading."""
    if len(text) >= _LONG_TEXT and (pybase64 := _if_installed("pybase64")) is not None:
        with contextlib.suppress(ValueError):
            return bytes(pybase64.b64decode(text, validate=True))
    return binascii.a2b_base64(text)


def _inflated(frame: bytes, size: int) -> bytes | None:
    """pyarrow writes straight into its result, where lz4 fills a second block and copies it.

    None leaves the frame to lz4, which says better what is wrong with it.
    """
    if (pyarrow := _if_installed("pyarrow")) is None:
        return None
    try:
        return bytes(pyarrow.decompress(frame, size, "lz4", asbytes=True))
    except (OSError, ValueError, NotImplementedError):
        return None


def is_packed(value: Any) -> bool:
    return type(value) is str and value.startswith(_PREFIX)


def pack(value: Any) -> str:
    return pack_pickle(pickle.dumps(value, protocol=5))


def pack_pickle(data: bytes) -> str:
    return base64.b64encode(_lz4().compress(data)).decode("ascii")


class Unpacker:
    """Unpacks values within one budget of bytes per record. Every failure is a ValueError."""

    def __init__(self) -> None:
        self._templates: dict[int, _pickle.Template] = {}
        self._context: Any = None
        self.begin_record()

    def begin_record(self) -> None:
        self._bytes_left = _limits.RECORD_BYTES

    def unpack(self, text: str) -> Any:
        """Returns the value. Its arrays may be read-only."""
        data = self._decompress(text)
        template = self._templates.get(len(data))
        if template is not None and (array := template.read(data)) is not None:
            self._bytes_left -= len(data)
            return array
        if data.startswith(b"\0\0\0\0"):
            raise ValueError(
                "packed with pyarrow.serialize, which RLlib retired in February 2020 and pyarrow has since "
                "removed. Unpack it with the Ray version that wrote it"
            )
        if not data.startswith(b"\x80"):
            raise ValueError("the packed data is not a pickle")
        value, used, template = _pickle.loads(data, self._bytes_left)
        self._bytes_left -= max(used, len(data))
        if template is not None and len(template.head) + len(template.tail) < 1024:
            if len(self._templates) >= _MAX_TEMPLATES:
                self._templates.clear()
            self._templates[len(data)] = template
        return value

    def _decompress(self, text: str) -> bytes:
        lz4 = _lz4()
        try:
            frame = _decoded(text)
        except ValueError as error:
            raise ValueError(f"the packed data is not base64: {error}") from None
        # A context that failed, or stopped inside a frame, is not used again.
        context, self._context = self._context or lz4.create_decompression_context(), None
        try:
            declared = lz4.get_frame_info(frame)["content_size"]
            if declared > self._bytes_left:
                raise _pickle.too_large()
            if _LARGE_BYTES <= declared <= _MAX_LZ4_RATIO * len(frame) and (
                whole := _inflated(frame, declared)
            ):
                return whole
            room = min(declared or self._bytes_left, _MAX_LZ4_RATIO * len(frame)) + 1
            data, consumed, ended = lz4.decompress_chunk(context, frame, max_length=room)
        except RuntimeError as error:
            raise ValueError(f"the packed data is damaged: {error}") from None
        if len(data) > self._bytes_left:
            raise _pickle.too_large()
        if not ended or consumed != len(frame):
            raise ValueError("the packed data is damaged: its LZ4 frame does not end where the text does")
        self._context = context
        return bytes(data)
