"""Reads the pickles inside packed columns without calling anything that they name.

An allow-list on `pickle.Unpickler` is not enough: numpy's own constructors will take raw bytes for object
pointers, and a forged dtype state or memo index crashes the process or exhausts its memory. So the
instructions are first run into inert values, and arrays are then built from checked arguments.
"""

import dataclasses
import math
import pickletools
import re
import warnings
from typing import Any

import numpy as np

from replaycore._base.arrays import Array
from replaycore.offline import _limits

_CONSTRUCTORS = {
    ("numpy", "dtype"): "dtype",
    ("numpy", "ndarray"): "ndarray",
    ("ray.cloudpickle.cloudpickle_fast", "_numpy_frombuffer"): "frombuffer",  # Ray's copy, during 2020
    ("collections", "OrderedDict"): "dict",  # what Gym's Dict spaces yield; read as a plain dict
    **{
        (f"numpy.{core}.{module}", name): name.lstrip("_")
        for core in ("core", "_core")
        for module, name in [
            ("numeric", "_frombuffer"),
            ("multiarray", "_reconstruct"),
            ("multiarray", "scalar"),
        ]
    },
}
_LITERALS = frozenset(
    {"BININT", "BININT1", "BININT2", "LONG1", "BINFLOAT", "SHORT_BINUNICODE", "BINUNICODE", "BINUNICODE8"}
    | {"SHORT_BINBYTES", "BINBYTES", "BINBYTES8", "BYTEARRAY8"}
)
_CONSTANTS = {"NONE": None, "NEWTRUE": True, "NEWFALSE": False, "EMPTY_TUPLE": ()}
_SHORT_TUPLES = {"TUPLE1": 1, "TUPLE2": 2, "TUPLE3": 3}
_DTYPE_CODE = re.compile(r"b1|[iu][1248]|f[248]|O[48]|U[1-9][0-9]{0,5}")


@dataclasses.dataclass(eq=False)
class _Constructor:
    name: str


@dataclasses.dataclass(eq=False)
class _Call:
    name: str
    args: tuple[Any, ...]
    state: Any = None


@dataclasses.dataclass(frozen=True)
class Template:
    """The bytes around the one array of a pickle. Another pickle with the same ones needs no parsing."""

    head: bytes
    tail: bytes
    dtype: np.dtype[Any]
    shape: tuple[int, ...]

    def read(self, data: bytes) -> Array | None:
        """`data` must be as long as the pickle that this template came from."""
        if not (data.startswith(self.head) and data.endswith(self.tail)):
            return None
        return np.ndarray(self.shape, self.dtype, data, len(self.head))


def loads(data: bytes, max_bytes: int) -> tuple[Any, int, Template | None]:
    """Returns the value, the bytes that it holds, and a template if it is one plain array.

    The value is made of arrays, dicts, tuples, lists and scalars. An object array becomes a list.
    """
    machine = _Machine()
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # pickletools decodes text escapes before we can refuse them.
            inert = machine.run(data)
    except (IndexError, KeyError):
        raise ValueError("the pickle is damaged: it uses a value that it never made") from None
    builder = _Builder(max_bytes)
    value = builder.build(inert, 0)
    template = None
    if isinstance(inert, _Call) and inert.name == "frombuffer" and inert.args[3] == "C":
        end = machine.buffer_ends.get(id(inert.args[0]))
        dtype = _dtype(inert.args[1])
        if end is not None and value.nbytes > 1 and dtype.isnative and dtype.kind in "iuf":
            template = Template(data[: end - value.nbytes], data[end:], dtype, value.shape)
    return value, builder.used, template


def too_large() -> ValueError:
    return ValueError(f"the record unpacks to more than {_limits.size(_limits.RECORD_BYTES)}")


class _Machine:
    """The part of pickle's stack machine that protocols 3 to 5 use for arrays and plain containers."""

    def __init__(self) -> None:
        self.stack: list[Any] = []
        self.outer_stacks: list[list[Any]] = []
        self.memo: dict[int, Any] = {}
        self.buffer_ends: dict[int, int] = {}
        self._buffers: list[Any] = []  # Keeps the ids in buffer_ends from being reused.

    def run(self, data: bytes) -> Any:
        for count, (opcode, argument, position) in enumerate(pickletools.genops(data)):
            if count > _limits.PICKLE_OBJECTS:
                raise ValueError(f"the pickle has more than {_limits.PICKLE_OBJECTS:,} instructions")
            if opcode.name in _LITERALS:
                self.stack.append(argument)
                if isinstance(argument, (bytes, bytearray)) and position is not None:
                    header = {"SHORT_BINBYTES": 2, "BINBYTES": 5}.get(opcode.name, 9)
                    self.buffer_ends[id(argument)] = position + header + len(argument)
                    self._buffers.append(argument)
            else:
                self._step(opcode.name, argument)
        if len(self.stack) != 1 or self.outer_stacks:
            raise ValueError("the pickle is damaged: it does not end with one value")
        return self.stack[0]

    def _step(self, name: str, argument: Any) -> None:
        stack = self.stack
        if name == "MEMOIZE":
            self.memo[len(self.memo)] = stack[-1]
        elif name in ("BINPUT", "LONG_BINPUT"):
            self.memo[argument] = stack[-1]
        elif name in ("BINGET", "LONG_BINGET"):
            stack.append(self.memo[argument])
        elif name in _CONSTANTS:
            stack.append(_CONSTANTS[name])
        elif name in ("EMPTY_LIST", "EMPTY_DICT"):
            stack.append([] if name == "EMPTY_LIST" else {})
        elif name == "MARK":
            self.outer_stacks.append(stack)
            self.stack = []
        elif name == "TUPLE" or name in _SHORT_TUPLES:
            items = self._pop(_SHORT_TUPLES.get(name))
            self.stack.append(tuple(items))
        elif name in ("APPEND", "APPENDS"):
            items = self._pop(1 if name == "APPEND" else None)
            _expect(self.stack[-1], list, "a list").extend(items)
        elif name in ("SETITEM", "SETITEMS"):
            items = self._pop(2 if name == "SETITEM" else None)
            keys = [_expect(key, (str, int), "a string or an integer as a key") for key in items[::2]]
            _expect(self.stack[-1], dict, "a dict").update(zip(keys, items[1::2], strict=True))
        elif name in ("GLOBAL", "STACK_GLOBAL"):
            parts = argument.split(" ", 1) if name == "GLOBAL" else self._pop(2)
            stack.append(_constructor(*(_expect(part, str, "a name") for part in parts)))
        elif name == "REDUCE":
            function, args = self._pop(2)
            called = _expect(function, _Constructor, "a constructor").name
            _expect(args, tuple, "a tuple of arguments")
            stack.append({} if called == "dict" and not args else _Call(called, args))
        elif name == "BUILD":
            state = stack.pop()
            _expect(stack[-1], _Call, "an array or a dtype").state = state
        elif name not in ("PROTO", "FRAME", "STOP"):
            raise ValueError(f"the pickle uses the instruction {name}, which arrays do not need")

    def _pop(self, count: int | None) -> list[Any]:
        """Takes `count` values off the stack, or all since the last mark."""
        if count is None:
            items, self.stack = self.stack, self.outer_stacks.pop()
            return items
        return [self.stack.pop() for _ in range(count)][::-1]


def _constructor(module: str, name: str) -> _Constructor:
    if (module, name) not in _CONSTRUCTORS:
        wanted = f"{module[:80]}.{name[:80]}"
        raise ValueError(f"the pickle asks for {wanted!r}; only numpy's array constructors are allowed")
    return _Constructor(_CONSTRUCTORS[module, name])


def _expect(value: Any, kind: type | tuple[type, ...], description: str) -> Any:
    if not isinstance(value, kind):
        raise ValueError(f"the pickle is damaged: expected {description}, got {type(value).__name__}")
    return value


def _fields(value: Any, *counts: int) -> tuple[Any, ...]:
    if not isinstance(value, tuple) or len(value) not in counts:
        raise ValueError("the pickle is damaged: a numpy constructor has the wrong arguments")
    return value


def _dtype(call: Any) -> np.dtype[Any]:
    if not isinstance(call, _Call) or call.name != "dtype":
        raise ValueError("the pickle is damaged: expected a dtype")
    code = _expect(_fields(call.args, 3)[0], str, "a dtype code")
    if not _DTYPE_CODE.fullmatch(code):
        raise ValueError(f"the pickle holds an array of the unsupported dtype {code[:20]!r}")
    byte_order = _expect(_fields(call.state, 8, 9)[1], str, "a byte order")
    if byte_order not in ("<", ">", "|", "="):
        raise ValueError(f"the pickle is damaged: {byte_order[:20]!r} is not a byte order")
    return np.dtype(object) if code[0] == "O" else np.dtype(byte_order + code)


def _lengths(value: Any) -> tuple[int, ...]:
    _expect(value, tuple, "a shape")
    if len(value) > _limits.NESTING:
        raise ValueError(f"the pickle holds an array of more than {_limits.NESTING} dimensions")
    if any(type(length) is not int or not 0 <= length <= _limits.RECORD_BYTES for length in value):
        raise ValueError("the pickle is damaged: a shape holds something other than lengths")
    return tuple(value)


class _Builder:
    """Turns inert values into real ones. A shared value counts once per use, so it cannot multiply freely."""

    def __init__(self, max_bytes: int) -> None:
        self._max_bytes = max_bytes
        self._objects = 0
        self.used = 0

    def build(self, value: Any, depth: int) -> Any:
        _limits.check_depth("the pickle is", depth)
        self._objects += 1
        if self._objects > _limits.PICKLE_OBJECTS:
            raise ValueError(f"the pickle holds more than {_limits.PICKLE_OBJECTS:,} objects")
        if isinstance(value, dict):
            return {key: self.build(child, depth + 1) for key, child in value.items()}
        if isinstance(value, (list, tuple)):
            return type(value)(self.build(child, depth + 1) for child in value)
        if isinstance(value, _Call):
            return self._call(value, depth)
        if isinstance(value, _Constructor):
            raise ValueError("the pickle holds a constructor in place of data")
        if isinstance(value, (str, bytes, bytearray)):
            self._charge(len(value))
        return value

    def _charge(self, count: int) -> None:
        self.used += count
        if self.used > self._max_bytes:
            raise too_large()

    def _call(self, call: _Call, depth: int) -> Any:
        if call.name == "scalar":
            dtype, buffer = _fields(call.args, 2)
            return self._array(buffer, _dtype(dtype), (), "C")
        if call.name == "frombuffer":
            buffer, dtype, shape, order, *axes = _fields(call.args, 4, 5)
            if order == "K" and axes:
                stored = self._array(buffer, _dtype(dtype), _lengths(shape), "C")
                if sorted(_lengths(axes[0])) != list(range(stored.ndim)):
                    raise ValueError("the pickle is damaged: the axis order does not fit the shape")
                return stored.transpose(axes[0])
            return self._array(buffer, _dtype(dtype), _lengths(shape), order)
        if call.name == "reconstruct":
            _, shape, dtype, is_fortran, content = _fields(call.state, 5)
            shape, dtype = _lengths(shape), _dtype(dtype)
            if not dtype.hasobject:
                return self._array(content, dtype, shape, "F" if is_fortran else "C")
            if shape != (len(_expect(content, list, "a list of objects")),):
                raise ValueError("the pickle holds an object array that is not one-dimensional")
            return self.build(content, depth)
        raise ValueError(f"the pickle calls {call.name} in a way that numpy does not")

    def _array(self, buffer: Any, dtype: np.dtype[Any], shape: tuple[int, ...], order: Any) -> Array:
        _expect(buffer, (bytes, bytearray), "an array's bytes")
        if dtype.hasobject:
            raise ValueError("the pickle builds objects from raw bytes")
        if order not in ("C", "F") or math.prod(shape) * dtype.itemsize != len(buffer):
            raise ValueError(f"the pickle is damaged: {len(buffer)} bytes do not make {dtype}{list(shape)}")
        self._charge(len(buffer))
        if dtype.kind == "b":  # A byte other than 0 or 1 would be neither True nor False.
            flat = np.frombuffer(buffer, np.uint8) != 0
        else:
            flat = np.frombuffer(buffer, dtype).astype(dtype.newbyteorder("="), copy=False)
        if dtype.kind == "U" and flat.size and flat.view(np.uint32).max() > 0x10FFFF:
            raise ValueError("the pickle is damaged: its text is not Unicode")
        array: Array = flat.reshape(shape, order=order)
        return array
