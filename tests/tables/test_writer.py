"""The trajectory writer, case by case. These also run over Ray."""

import collections
import math
import types

import numpy as np
import pytest
import replaycore as rc

from tests.tables.support import assert_same, dataset, drain, size

Step = collections.namedtuple("Step", ["obs", "action"])


def counting_writer(client, steps, keep_alive):
    writer = client.trajectory_writer(keep_alive)
    for step in range(steps):
        writer.append({"x": step})
    return writer, writer.history["x"]


def test_items_of_every_length_share_a_table(client):
    frames = np.arange(90, dtype=np.float32).reshape(10, 3, 3)
    with client.trajectory_writer(num_keep_alive_refs=10) as writer:
        keys = []
        for frame in frames:
            writer.append([frame])
            item = {"last": writer.history[0][-1], "all": writer.history[0][:]}
            keys.append(writer.create_item("uniform", 1.5, item))
    seen = collections.Counter()
    for info, data in dataset(client, "uniform", max_samples=150):
        length = len(data["all"])
        seen[length] += 1
        assert_same(data, {"last": frames[length - 1], "all": frames[:length]})
        assert info == (keys[length - 1], 0.1, 10, 1.5, seen[length])
        assert [field.dtype for field in info] == [np.uint64, np.float64, np.int64, np.float64, np.int32]
    assert sorted(seen) == list(range(1, 11))


def test_every_dtype_and_layout_comes_back_bit_for_bit(client):
    rng = np.random.default_rng(0)
    step = {code: np.frombuffer(rng.bytes(48), code) for code in [*"bBhHiIqQefdFD", "S4", ">i4"]}
    step |= {"bool": True, "int": 3, "float": 0.1, "empty": np.zeros((0, 2)), "strided": np.eye(4)[::2].T}
    with client.trajectory_writer(1) as writer:
        writer.append(step)
        writer.create_item("queue", 1.0, {name: column[-1] for name, column in writer.history.items()})
    assert_same(drain(client, "queue"), [step])


def test_append_copies(client):
    value = np.zeros(3)
    with client.trajectory_writer(2) as writer:
        for _ in range(2):
            writer.append(value)
            value += 1
        writer.create_item("queue", 1.0, writer.history[:])
    assert drain(client, "queue")[0].tolist() == [[0, 0, 0], [1, 1, 1]]


def test_an_item_may_have_any_structure(client):
    with client.trajectory_writer(1) as writer:
        writer.append(types.MappingProxyType({"step": Step([1, 2], {3: 4.0})}))
        history = writer.history["step"]
        assert isinstance(history, Step)
        a, b = history.obs[1][-1], history.action[3][-1]
        for item in (Step(a, b), (a, b), [a, b], {"p": a, "q": b}, {"r": a, "s": b}, {"p": b, "q": a}, a):
            writer.create_item("queue", 1.0, item)
    expected = [
        Step(2, 4.0),
        (2, 4.0),
        (2, 4.0),
        {"p": 2, "q": 4.0},
        {"r": 2, "s": 4.0},
        {"p": 4.0, "q": 2},
        2,
    ]
    assert_same(drain(client, "queue"), expected)


@pytest.mark.parametrize(
    ("index", "expected"),
    [
        (3, 3),
        (np.int32(-1), 7),
        (slice(-1, None), [7]),
        (slice(3, 8), [3, 4, 5, 6, 7]),
        (slice(-5, -1, 2), [3, 5]),
        (slice(None, 3, -2), [7, 5]),
        ([6, -4, 6, 3], [6, 4, 6, 3]),
        (np.array([4, 5]), [4, 5]),
    ],
    ids=str,
)
def test_indexing(client, index, expected):
    writer, column = counting_writer(client, steps=8, keep_alive=5)
    chosen = column[index]
    assert (len(column), chosen.shape, chosen.dtype) == (8, np.shape(expected), np.int64)
    assert_same(chosen.numpy(), np.array(expected))
    writer.create_item("queue", 1.0, chosen)
    writer.flush()
    assert_same(drain(client, "queue"), [np.array(expected)])


@pytest.mark.parametrize(
    ("index", "error", "message"),
    [
        (2, ValueError, r"data\['x'\] has expired at step 2; raise num_keep_alive_refs"),
        (slice(None), ValueError, "expired"),
        (slice(None, 5), ValueError, "expired"),
        ([7, 0], ValueError, "expired"),
        (slice(-9, None), ValueError, "there are 8 steps"),
        (8, IndexError, "there are 8 steps"),
        (slice(5, 9), IndexError, "there are 8 steps"),
        (2**70, IndexError, "index"),
        ((5, 6), TypeError, "got tuple"),
        (5.0, TypeError, "got float"),
        ([True], TypeError, "got bool"),
        (slice(5, 7, 0), ValueError, "zero"),
    ],
    ids=str,
)
def test_bad_indexing(client, index, error, message):
    with pytest.raises(error, match=message):
        counting_writer(client, steps=8, keep_alive=5)[1][index]


def test_a_selection_can_be_indexed_again_until_it_expires(client):
    writer, column = counting_writer(client, steps=6, keep_alive=6)
    chosen = column[[5, 0, 3, 1]]
    assert [chosen[1:][::-1].numpy().tolist(), chosen[-2].numpy(), len(chosen)] == [[1, 3, 0], 3, 4]
    writer.append({"x": 6})
    with pytest.raises(RuntimeError, match="expired"):
        chosen.numpy()
    with pytest.raises(ValueError, match="create_item.*expired"):
        writer.create_item("queue", 1.0, chosen)


def test_missing_and_late_columns_keep_their_places(client):
    writer = client.trajectory_writer(5)
    with pytest.raises(RuntimeError, match="before the first append"):
        writer.history  # noqa: B018
    writer.append({"a": 0, "never": None})
    writer.append({"a": None, "b": 1})
    writer.append({"a": 2, "b": 2})
    history = writer.history
    assert [len(column) for column in history.values()] == [3, 3, 3]
    assert (history["a"][::2].numpy().tolist(), history["b"][1:].numpy().tolist()) == ([0, 2], [1, 2])
    for name, step in (("a", 1), ("b", 0), ("never", 0)):
        with pytest.raises(ValueError, match="no value"):
            history[name][step]


def test_a_partial_step_is_usable_at_once_and_filled_in_later(client):
    with client.trajectory_writer(2) as writer:
        writer.append({"obs": 1}, partial_step=True)
        writer.create_item("queue", 1.0, writer.history["obs"][-1])
        assert (writer.episode_steps, len(writer.history["obs"])) == (0, 1)
        with pytest.raises(ValueError, match="already has a value"):
            writer.append({"obs": 2, "action": 3})
        writer.append({"obs": None, "action": 4})
        assert writer.episode_steps == 1
        writer.create_item("queue", 1.0, Step(writer.history["obs"][:], writer.history["action"][:]))
    assert_same(drain(client, "queue"), [1, Step(np.array([1]), np.array([4]))])


@pytest.mark.parametrize(
    ("step", "error", "message"),
    [
        ({"a": 1, "b": np.zeros(2, np.float64)}, ValueError, r"data\['b'\] must be float32.*got float64"),
        ({"a": 1, "b": np.zeros(3, np.float32)}, ValueError, r"data\['b'\] must have shape \(2,\)"),
        ({"a": 1.5, "new": 1}, ValueError, r"data\['a'\] must be int64"),
        ({"a": {"nested": 1}}, ValueError, "was an array before, and is now a dict"),
        ([1, 2], ValueError, "was a dict before"),
        ({"a": 1, "new": object()}, TypeError, r"data\['new'\]"),
        ({"a": 2**70}, (TypeError, ValueError), r"data\['a'\]"),
    ],
)
def test_a_bad_step_changes_nothing(client, step, error, message):
    writer = client.trajectory_writer(3)
    writer.append({"a": 0, "b": np.zeros(2, np.float32)})
    with pytest.raises(error, match=message):
        writer.append(step)
    assert (writer.episode_steps, list(writer.history), len(writer.history["a"])) == (1, ["a", "b"], 1)
    writer.append({"a": 5})
    writer.create_item("queue", 1.0, writer.history["a"][:])
    writer.flush()
    assert drain(client, "queue")[0].tolist() == [0, 5]


def test_bad_arguments_are_named(client):
    with pytest.raises(ValueError, match="num_keep_alive_refs"):
        client.trajectory_writer(0)
    with pytest.raises(TypeError, match="storage"):
        client.trajectory_writer(1, storage={"x": "uint8"})
    writer, column = counting_writer(client, steps=2, keep_alive=2)
    foreign = counting_writer(client, steps=1, keep_alive=1)[1]
    endless = []
    endless.append(endless)
    for call, error, message in [
        (lambda: writer.create_item("nope", 1.0, column[-1]), ValueError, "unknown table 'nope'"),
        (lambda: writer.create_item("queue", math.nan, column[-1]), ValueError, "priority must be finite"),
        (lambda: writer.create_item("per", -1.0, column[-1]), ValueError, "not negative"),
        (lambda: writer.create_item("per", None, column[-1]), TypeError, "priority must be a number"),
        (lambda: writer.create_item("queue", 1.0, {}), ValueError, "no columns"),
        (lambda: writer.create_item("queue", 1.0, column[1:1]), ValueError, "no steps"),
        (lambda: writer.create_item("queue", 1.0, {"x": column}), TypeError, r"\['x'\] must be indexed"),
        (lambda: writer.create_item("queue", 1.0, [np.ones(2)]), TypeError, "must be indexed"),
        (lambda: writer.create_item("queue", 1.0, foreign[-1]), ValueError, "another writer"),
        (lambda: writer.append({"x": 1}, partial_step="no"), TypeError, "partial_step must be True or False"),
        (lambda: writer.append({"x": 1}, timeout=-1), ValueError, "timeout"),
        (lambda: writer.append({"y": endless}), ValueError, "nested more than"),
        (lambda: writer.flush(-1), ValueError, "block_until_num_items"),
        (
            lambda: writer.configure(("x",), num_keep_alive_refs=2, max_chunk_length=3),
            ValueError,
            "max_chunk",
        ),
    ]:
        with pytest.raises(error, match=message):
            call()
    writer.flush()
    assert (size(client, "queue"), size(client, "per"), len(column)) == (0, 0, 2)


def test_items_are_held_to_the_signature(client):
    writer = client.trajectory_writer(3)
    for step in range(3):
        writer.append([step, np.zeros(3, np.float32), np.zeros(3)])
    number, obs, doubles = writer.history
    writer.create_item("signed", 1.0, [number[-1], obs[-2:], number[:]])
    writer.create_item("signed", 1.0, [number[-1], obs[-2:], number[-1:]])
    for item, message in [
        ([number[-1], obs[:], number[:]], "has 2 steps for trajectory.1., but the item has 3"),
        ([number[-1], doubles[-2:], number[:]], "has dtype float32"),
        ([number[-1:], obs[-2:], number[:]], "has shape"),
        ([number[-1], obs[-2:]], "has 3 columns"),
    ]:
        with pytest.raises(ValueError, match=f"signature of table 'signed' {message}"):
            writer.create_item("signed", 1.0, item)
    writer.flush()
    assert size(client, "signed") == 2


def test_items_that_a_limiter_holds_back_wait_in_the_writer(client):
    writer = client.trajectory_writer(1)
    keys = []
    for step in range(4):
        writer.append(np.full(5000, step))
        keys.append(writer.create_item("one", 1.0, writer.history[-1]))
        writer.create_item("queue", 1.0, writer.history[-1])
    writer.flush(block_until_num_items=3)
    assert size(client, "queue") == 4
    for step in range(4):
        if step < 3:
            with pytest.raises(
                rc.DeadlineExceededError, match="flush: gave up .* waiting for the rate limiter"
            ):
                writer.flush(timeout_ms=step)
        writer.flush(3 - step)
        info, data = next(iter(dataset(client, "one")))
        assert info.key == keys[step]
        assert_same(data, np.full(5000, step))


def test_the_items_held_back_are_bounded(client):
    writer, column = counting_writer(client, steps=1, keep_alive=1)
    item = column[-1]
    for _ in range(1 + 65_536):
        writer.create_item("one", 1.0, item)
    with pytest.raises(RuntimeError, match="65536 items are already waiting"):
        writer.create_item("one", 1.0, item)
    next(client.sample("one"))
    writer.create_item("one", 1.0, item)
    writer.close()


def test_end_episode(client):
    writer, column = counting_writer(client, steps=2, keep_alive=5)
    writer.end_episode(clear_buffers=False)
    writer.append({"x": 2}, partial_step=True)
    assert (writer.episode_steps, len(column)) == (0, 3)
    spanning = column[:]
    for _ in range(2):
        writer.create_item("one", 1.0, spanning)
    with pytest.raises(rc.DeadlineExceededError, match="end_episode"):
        writer.end_episode(timeout_ms=0)
    assert (writer.episode_steps, len(column)) == (0, 0)
    with pytest.raises(ValueError, match="history was cleared"):
        writer.create_item("queue", 1.0, spanning)
    with pytest.raises(ValueError, match="must be int64"):
        writer.append({"x": 0.5})
    for _ in range(2):
        assert_same(drain(client, "one"), [np.arange(3)])
        writer.flush()
    writer.append({"x": 9})
    assert column[:].numpy().tolist() == [9]


def test_configure_sets_one_columns_reach(client):
    writer = client.trajectory_writer(2)
    writer.configure(("long",), num_keep_alive_refs=4, max_chunk_length=None)
    for step in range(6):
        writer.append({"long": step, "short": step})
    writer.create_item("queue", 1.0, writer.history["long"][-4:])
    writer.flush()
    assert drain(client, "queue")[0].tolist() == [2, 3, 4, 5]
    with pytest.raises(ValueError, match="expired"):
        writer.history["short"][-3]


def test_a_with_block_does_not_wait_after_an_error_or_close(client):
    def fill(writer):
        writer.append(0)
        for _ in range(2):
            writer.create_item("one", 1.0, writer.history[-1])
        writer.flush(1)

    with pytest.raises(KeyError), client.trajectory_writer(1) as writer:  # noqa: PT012
        fill(writer)
        raise KeyError
    client.reset("one")
    with client.trajectory_writer(1) as writer:
        fill(writer)
        writer.close()
    assert (drain(client, "one"), drain(client, "one")) == ([0], [])
    for call in (lambda: writer.append(1), writer.flush, lambda: writer.history[-1]):
        with pytest.raises(RuntimeError, match="closed"):
            call()


def test_storage_keeps_columns_as_bytes(client):
    writer = client.trajectory_writer(2, storage={"pixels": rc.UInt8(), "level": rc.UInt8(-1.0, 1.0)})
    levels = np.linspace(-1, 1, 1001)
    writer.append({"pixels": np.float64([0, 255]), "level": levels})
    for bad in ({"pixels": np.float64([0.5, 1])}, {"level": levels * 2}):
        with pytest.raises(ValueError, match=next(iter(bad))):
            writer.append(bad)
    writer.create_item("queue", 1.0, Step(writer.history["pixels"][-1], writer.history["level"][-1]))
    writer.flush()
    ((pixels, level),) = drain(client, "queue")
    assert_same(pixels, np.uint8([0, 255]))
    assert_same(level, writer.history["level"][-1].numpy())
    assert level.dtype == np.float32
    assert np.abs(level - levels).max() <= 1 / 255 + 1e-6


def test_storage_for_a_column_that_never_came_warns(client):
    writer = client.trajectory_writer(1, storage={"osb": rc.UInt8()})
    writer.append({"obs": 1})
    with pytest.warns(UserWarning, match=r"storage\['osb'\]"):
        writer.end_episode()
