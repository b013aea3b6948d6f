"""Packed columns are pickles, and reading one must never run what it names."""

import base64
import collections
import os
import pickle

import lz4.frame
import numpy as np
import pytest
from fuzz import fuzz_packed
from offline.samples import line, make_episodes, pack, pack_bytes, save_lines, table
from replaycore.offline import _limits, read
from replaycore.offline._formats import _packed
from replaycore.offline._formats._packed import Unpacker

CUBE = np.arange(24, dtype=np.float32).reshape(2, 3, 4)
ARRAYS = {
    "plain": CUBE,
    "Fortran order": np.asfortranarray(CUBE),
    "permuted axes": CUBE.transpose(1, 0, 2),
    "strided": CUBE[:, ::2],
    "big-endian": CUBE.astype(">i2"),
    "bool": CUBE > 5,
    "half": CUBE.astype(np.float16),
    "empty": CUBE[:0],
    "scalar": np.float32(1.5),
    "text": np.array(["left", "é"]),
    "large": np.arange(50_000),
}


class Calls:
    """Pickles as a call of `function`, followed by a state if one is given."""

    def __init__(self, function, *args, state=None):
        self.reduced = (function, args) if state is None else (function, args, state)

    def __reduce__(self):
        return self.reduced


@pytest.mark.parametrize("protocol", [3, 4, 5])
@pytest.mark.parametrize("kind", ARRAYS)
def test_arrays_unpack_to_what_was_packed(kind, protocol):
    unpacker, array = Unpacker(), ARRAYS[kind]
    for _ in range(2):  # The second time, the layout is known and the pickle is not parsed.
        found = unpacker.unpack(pack(array, protocol))
        assert (found.shape, found.dtype) == (array.shape, array.dtype.newbyteorder("="))
        np.testing.assert_array_equal(found, array)


def test_a_pickle_of_the_same_length_is_not_taken_for_the_last_one():
    unpacker = Unpacker()
    for array in (CUBE, CUBE + 1, CUBE.astype(np.int32), CUBE.reshape(4, 3, 2)):
        np.testing.assert_array_equal(unpacker.unpack(pack(array)), array, strict=True)


def test_containers_and_object_arrays():
    value = collections.OrderedDict(a=(1, 2.5), infos=np.array([{"x": True}, {}], object))
    assert Unpacker().unpack(pack(value)) == {"a": (1, 2.5), "infos": [{"x": True}, {}]}


@pytest.mark.parametrize("linked", [False, True])
def test_both_kinds_of_lz4_block(linked):
    text = pack_bytes(pickle.dumps(ARRAYS["large"], 5), block_linked=linked, store_size=not linked)
    np.testing.assert_array_equal(Unpacker().unpack(text), ARRAYS["large"])


@pytest.mark.parametrize("module", [b"numpy.core.numeric\n_", b"ray.cloudpickle.cloudpickle_fast\n_numpy_"])
def test_older_names_of_the_constructor(module):
    arguments = pickle.dumps((CUBE.tobytes(), CUBE.dtype, CUBE.shape, "C"), 3)[2:-1]
    text = pack_bytes(b"\x80\x03c" + module + b"frombuffer\n" + arguments + b"R.")
    np.testing.assert_array_equal(Unpacker().unpack(text), CUBE, strict=True)


@pytest.mark.parametrize("protocol", [2, 5])
@pytest.mark.parametrize("column", ["obs", "infos", "some_extra"])
def test_a_file_cannot_call_a_function(tmp_path, column, protocol):
    columns = {**table(make_episodes()), column: pack(Calls(os.mkdir, str(tmp_path / "ran")), protocol)}
    with pytest.raises(ValueError, match=f"line 1: column '{column}': .*mkdir'; only numpy's array"):
        list(read(save_lines(tmp_path / "data.json", [line(columns)])))
    assert not (tmp_path / "ran").exists()


def doubled(times):
    value = []
    for _ in range(times):
        value = [value, value]
    return value


FROM_BUFFER, RECONSTRUCT = CUBE.__reduce_ex__(5)[0], CUBE.__reduce__()[0]
REFUSED = {
    "asks for 'numpy.load'": pack(Calls(np.load, "file")),
    "objects from raw bytes": pack(Calls(FROM_BUFFER, bytes(8), np.dtype(object), (1,), "C")),
    "calls ndarray": pack(Calls(np.ndarray, (1,), np.dtype(object), bytes(8))),
    "8 bytes do not make": pack(
        Calls(RECONSTRUCT, np.ndarray, (0,), b"b", state=(1, (10**9,), CUBE.dtype, False, bytes(8)))
    ),
    "unsupported dtype": pack(np.zeros(2, "i4,f4")),
    "nested more than 32": pack(doubled(40)),
    "more than 1,000 objects": pack(doubled(30)),
    "more than 1,000 instructions": pack(list(range(2000))),
    "unpacks to more than 100,000 bytes": pack(np.zeros(200_000, np.uint8)),
    "more than 100,000 bytes": pack([np.zeros(50_000, np.uint8)] * 3),
    "100,000 bytes": pack_bytes(bytes(200_000), store_size=False),
    "pyarrow.serialize": pack_bytes(bytes(4) + b"\1\0\0\0"),
    "not a pickle": pack_bytes(b"hello"),
    "not base64": "BCJNG",
}


@pytest.mark.parametrize("cause", REFUSED)
def test_refusals_name_their_cause(monkeypatch, cause):
    monkeypatch.setattr(_limits, "PICKLE_OBJECTS", 1000)
    monkeypatch.setattr(_limits, "RECORD_BYTES", 100_000 if "100,000" in cause else _limits.RECORD_BYTES)
    with pytest.raises(ValueError, match=cause):
        Unpacker().unpack(REFUSED[cause])


def test_a_short_run_of_the_fuzzer():
    outcomes = fuzz_packed.run(seed=0, cases=5000)
    assert min(outcomes["read"], outcomes["refused"]) > 250


@pytest.mark.parametrize("is_installed", [True, False])
def test_the_quicker_libraries_for_large_values_accept_and_refuse_the_same(monkeypatch, is_installed):
    if not is_installed:
        monkeypatch.setattr(_packed, "_if_installed", lambda name: None)
    array = np.random.default_rng(0).integers(0, 4, 100_000)
    data = pickle.dumps(array, 5)
    frame = lz4.frame.compress(data)
    np.testing.assert_array_equal(Unpacker().unpack(base64.b64encode(frame).decode()), array)
    np.testing.assert_array_equal(Unpacker().unpack(base64.encodebytes(frame).decode()), array)
    header = 15  # bytes, with the size of the content
    shorter, longer = (frame[:header] + lz4.frame.compress(other)[header:] for other in (data[:-9], data * 2))
    for damaged in (frame[:-4], frame[: len(frame) // 2], frame + b"x", frame + frame, shorter, longer):
        with pytest.raises(ValueError, match="the packed data is damaged"):
            Unpacker().unpack(base64.b64encode(damaged).decode())
