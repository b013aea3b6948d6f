"""What can be added, and the form in which it comes back."""

import collections
import pickle
import types
import warnings

import numpy as np
import pytest
import replaycore as rc
from buffer_model import assert_same, contents, flat

Pose = collections.namedtuple("Pose", "x angle")
DTYPES = [
    *["?", "i1", "u1", "i2", "u2", "i4", "u4", "i8", "u8", "f2", "f4", "f8", "g", "c8", "c16"],
    *[">i4", ">f8", "S5", "U3", "V7", "M8[ms]", "m8[s]"],
    [("id", "u1"), ("position", "f4", (2,))],
    np.dtype([("flag", "u1"), ("inner", [("time", ">i8")])]),
]


def random_values(dtype, shape, seed):
    """Any bits at all, so with NaNs, signed zeros and subnormals."""
    dtype, rng = np.dtype(dtype), np.random.default_rng(seed)
    if dtype.kind in "bU" or dtype == np.longdouble:
        return rng.integers(0, 2, shape).astype(dtype)
    return np.frombuffer(rng.bytes(dtype.itemsize * int(np.prod(shape))), dtype).reshape(shape)


def round_trip(obs, **options):
    buffer = rc.ReplayBuffer(4, **options)
    buffer.add(obs, 0, 0, obs, False, False)
    return buffer.sample(1).data["obs"]


@pytest.mark.parametrize("shape", [(), (3,), (2, 0), (5, 7)])
@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_any_fixed_size_dtype_comes_back_bit_for_bit(dtype, shape):
    values, buffer = random_values(dtype, (9, *shape), 0), rc.ReplayBuffer(8)
    buffer.add(values[0, ...], 0, 0, values[1, ...], False, False)
    buffer.extend(values[1:-1], np.arange(1, 8), np.zeros(7), values[2:], np.zeros(7), np.zeros(7))
    for each in (buffer, pickle.loads(pickle.dumps(buffer))):
        data = contents(each).data
        assert_same([data["obs"], data["next_obs"]], [values[:-1], values[1:]])


def test_observations_are_compared_by_their_bytes():
    buffer = rc.ReplayBuffer(8, n_step=2, gamma=1)
    for i, (obs, next_obs) in enumerate([(1.0, np.nan), (np.nan, 0.0), (-0.0, 2.0)]):
        buffer.add(obs, i, 1, next_obs, i == 2, False)
    data = contents(buffer).data
    assert data["reward"].tolist() == [2, 1, 1]
    assert np.signbit(data["obs"][2])


@pytest.mark.parametrize("size", [*range(1, 41), 63, 64, 65, 511, 512, 513])
def test_one_differing_byte_anywhere_in_an_observation_breaks_the_run(size):
    buffer, zeros, marked = rc.ReplayBuffer(2 * size + 1), np.zeros(size, "u1"), np.eye(size, dtype="u1")
    added = [zeros, *(obs for one in marked for obs in (one, zeros))]
    for number, obs in enumerate(added):
        buffer.add(obs, number, 0, zeros, False, False)
    np.testing.assert_array_equal(contents(buffer).data["obs"], added)


@pytest.mark.parametrize(
    ("first", "later"),
    [
        (np.float32(0), 0.1),
        (np.float32(0), 7),
        (np.float32(0), True),
        (np.float32(0), np.inf),
        (np.float32(0), np.array(0.1, ">f8")),
        (np.float16(0), np.float64(0.1)),
        (0.0, np.float32(0.1)),
        (np.uint8(0), 255),
        (np.int32(0), np.uint64(5)),
        (np.uint64(0), 2**64 - 1),
        (0, np.int8(-3)),
        (np.complex64(0), 1j),
        ("abc", "a"),
    ],
)
def test_later_values_are_cast_to_the_first_ones_dtype(first, later):
    buffer = rc.ReplayBuffer(4)
    buffer.add(first, 0, 0, later, False, False)
    buffer.extend([later], [1], [0], np.array([later]), [False], [False])
    assert_same(contents(buffer).data["next_obs"], np.array([later, later], np.asarray(first).dtype))


def test_a_first_reward_of_zero_does_not_make_rewards_integers():
    buffer = rc.ReplayBuffer(4)
    buffer.add(0, 0, 0, 1, 0, 0)
    buffer.add(1, 1, 0.5, 2, 1.0, np.uint8(0))
    data = contents(buffer).data
    assert_same([data["reward"], data["terminated"]], [np.float32([0, 0.5]), np.array([False, True])])


def misaligned(array):
    return np.frombuffer(b"\0" + array.tobytes(), array.dtype, offset=1).reshape(array.shape)


class OnlyDLPack:
    def __init__(self, array):
        self._array = array

    def __dlpack__(self, **options):
        return self._array.__dlpack__(**options)

    def __dlpack_device__(self):
        return self._array.__dlpack_device__()


class OnlyArray:
    def __init__(self, array):
        self._array = array

    def __array__(self, dtype=None, copy=None):
        return self._array


FORMS = {
    "fortran": lambda array: np.array(array, order="F"),
    "every other": lambda array: np.repeat(array, 2, -1)[..., ::2],
    "reversed": lambda array: array[::-1].copy()[::-1],
    "misaligned": misaligned,
    "big-endian": lambda array: array.astype(array.dtype.newbyteorder(">")),
    "lists": np.ndarray.tolist,
    "memoryview": memoryview,
    "dlpack": OnlyDLPack,
    "__array__": OnlyArray,
    "torch": lambda array: pytest.importorskip("torch").from_numpy(array),
}


@pytest.mark.parametrize("storage", [None, rc.UInt8(stack_axis=-1), rc.UInt8(0, 255, stack_axis=0)], ids=str)
@pytest.mark.parametrize("form", FORMS)
def test_any_layout_or_tensor_gives_the_same_rows(form, storage):
    frames = np.random.default_rng(0).integers(0, 256, (5, 3, 40)).astype(np.float64)
    columns = [frames[:-1], np.arange(4), np.arange(4.0), frames[1:], np.zeros(4, bool), np.ones(4, bool)]
    signature = {"obs": rc.Spec((3, 40), np.float32), "action": rc.Spec((), int)}
    samples = []
    for change in (np.asarray, FORMS[form]):
        buffer = rc.ReplayBuffer(16, signature=signature, storage={"obs": storage}, seed=0)
        buffer.add(change(frames[0]), 9, 0, change(frames[4]), False, False)
        buffer.extend(*map(change, columns), priority=change(np.arange(4.0)))
        buffer.add_batch(*map(change, columns), mask=change(np.arange(4) > 0))
        keys = contents(buffer).info.key.view(np.int64)
        assert buffer.update_priorities(change(keys[:2].copy()), change(np.array([7.0, 8.0]))) == 2
        info, data = buffer.sample(64)
        samples.append((info.priority, data))
    assert_same(*samples)


def test_torch_both_ways():
    torch = pytest.importorskip("torch")
    buffer = rc.ReplayBuffer(4)
    obs = {"image": torch.arange(6.0).reshape(2, 3).T}
    buffer.add(
        obs, torch.tensor(2), torch.tensor(0.5), obs, torch.tensor(True), False, priority=torch.tensor(3)
    )
    info, data = buffer.sample(2)
    assert torch.equal(torch.from_numpy(data["obs"]["image"])[1], obs["image"])
    assert buffer.update_priorities(info.key, torch.ones(2, 1)) == 2
    with pytest.raises(TypeError, match="add: action cannot be read as an array on the CPU"):
        buffer.add(obs, torch.empty((), device="meta"), 0, obs, False, False)


def test_inputs_are_copied():
    buffer, obs = rc.ReplayBuffer(4, n_step=2), np.zeros(3)
    buffer.add(obs, 0, 0, obs, False, False)
    obs += 1
    buffer.end_episode()
    assert not buffer.sample(1).data["next_obs"].any()


def test_nests_keep_their_structure():
    obs = collections.OrderedDict(z=(1, [np.ones(2), 2.5]), a=Pose(np.int8(3), [4, 5]), empty={})
    sampled = round_trip(obs)
    assert list(sampled) == ["z", "a", "empty"]
    assert [type(part) for part in (sampled, sampled["z"], sampled["z"][1], sampled["a"])] == [
        dict,
        tuple,
        list,
        Pose,
    ]
    assert [leaf[0].tolist() for leaf in flat(sampled).values()] == [1, [1, 1], 2.5, 3, [4, 5]]


def test_a_list_of_numbers_is_an_array_and_a_tuple_is_a_nest():
    assert_same(round_trip([[1, 2.5], [3, 4]]), np.array([[[1, 2.5], [3, 4]]]))
    assert_same(round_trip((1, 2.5)), (np.array([1]), np.array([2.5])))


def test_later_nests_may_use_another_order_or_container():
    buffer = rc.ReplayBuffer(4)
    buffer.add({"a": 1, "b": Pose(2, 3)}, 0, 0, types.MappingProxyType({"b": [5, 6], "a": 4}), False, False)
    assert_same(buffer.sample(1).data["next_obs"], {"a": np.array([4]), "b": (np.array([5]), np.array([6]))})


@pytest.mark.parametrize("shape", ["deep", "wide"])
def test_a_nest_at_the_limits_works_everywhere(shape):
    obs = dict.fromkeys(range(4096), 1.0) if shape == "wide" else 1.0
    for _ in range(32 * (shape == "deep")):
        obs = (obs,)
    buffer = rc.ReplayBuffer(4)
    for action in range(4):
        buffer.add(obs, action, 0, obs, False, False)
    buffer = pickle.loads(pickle.dumps(buffer))
    batches = buffer.epochs(3)
    next(batches)
    assert flat(next(batches).data["obs"]).keys() == flat(obs).keys()
    batches = buffer.epochs(2, num_epochs=1)
    unseen = set(range(4)) - set(next(batches).data["action"].tolist())
    for _ in range(min(unseen) + 1):  # An eviction cuts the next batch short.
        buffer.add(obs, 9, 0, obs, False, False)
    assert next(batches).data["action"].tolist() == [max(unseen)]


def test_a_signature_from_gymnasium_spaces():
    spaces = pytest.importorskip("gymnasium").spaces
    obs = spaces.Dict(image=spaces.Box(0, 255, (4, 4), np.uint8), rest=spaces.Tuple([spaces.MultiBinary(3)]))
    action = spaces.MultiDiscrete([3, 4])
    buffer = rc.ReplayBuffer(4, signature={"obs": obs, "action": action, "extras": {"x": spaces.Discrete(2)}})
    assert buffer.signature["obs"] == {"image": rc.Spec((4, 4), "u1"), "rest": (rc.Spec((3,), "i1"),)}
    value = obs.sample()
    buffer.add(value, [1, 2], 0, value, False, False, extras={"x": 1})
    assert_same(
        buffer.sample(1).data["obs"], {"image": value["image"][None], "rest": (value["rest"][0][None],)}
    )


@pytest.mark.parametrize("dtype", [bool, np.int8, np.int64, np.float16, np.float64])
def test_uint8_takes_whole_numbers_of_any_dtype(dtype):
    assert_same(round_trip(np.array([0, 1], dtype), storage={"obs": rc.UInt8()}), np.uint8([[0, 1]]))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(("low", "high"), [(0, 1), (-0.1, 0.3), (-3e38, 3e38), (1000, 1001), (0, 1e-20)])
def test_quantised_values_are_within_half_a_level(low, high, dtype):
    values = np.linspace(low, high, 10_001).astype(dtype)
    sampled = round_trip(values, storage={"obs": rc.UInt8(low, high)})[0]
    rounding = np.spacing(np.float32(max(abs(low), abs(high))), dtype=np.float32).item()
    assert np.abs(sampled.astype(np.float64) - values).max() <= (high - low) / 510 + rounding
    assert (sampled[0], sampled[-1]) == (np.float32(low), np.float32(high))
    assert len(np.unique(sampled)) == 256


def test_samples_are_plain_tuples_of_plain_arrays():
    buffer = rc.ReplayBuffer(4, sequence_length=2, storage={"obs": rc.UInt8()})
    buffer.add(np.ones((300, 300)), 0, 0, np.ones((300, 300)), True, False)
    sample = buffer.sample(3)
    assert (type(sample), type(sample.info)) == (rc.ReplaySample, rc.SampleInfo)
    assert sample.info._fields == ("key", "probability", "table_size", "priority", "times_sampled")
    assert sample.info.key.dtype == np.uint64
    for array in flat(sample).values():
        assert type(array) is np.ndarray
        assert array.flags.c_contiguous & array.flags.writeable & array.flags.aligned
    assert_same(pickle.loads(pickle.dumps(sample)), sample)


@pytest.mark.parametrize("options", [{"n_step": 2}, {"sequence_length": 4}])
def test_out_is_filled_completely_and_returned(options):
    def filled():
        buffer = rc.ReplayBuffer(
            8, storage={"obs": {"image": rc.UInt8(0, 9, stack_axis=-1)}}, seed=0, **options
        )
        for t in range(6):
            obs, next_obs = ({"image": np.full((40, 2), at), "x": (at, 1.0)} for at in (t, t + 1))
            buffer.add(obs, t, t, next_obs, t == 5, False)
        return buffer

    out = filled().sample(16).data
    for array in flat(out).values():
        array.view(np.uint8).fill(0xAB)
    data = filled().sample(16, out=out).data
    assert all(a is b for a, b in zip(flat(data).values(), flat(out).values(), strict=True))
    assert_same(out, filled().sample(16).data)


@pytest.mark.parametrize("number", [np.float16, np.float32, np.float64])
def test_options_may_be_numpy_scalars(number):
    options = rc.ReplayBuffer(np.int32(4), gamma=number(0.5), n_step=np.uint8(2)).options
    assert (options["max_size"], options["gamma"], options["n_step"]) == (4, 0.5, 2)
    with pytest.raises(ValueError, match="must be finite"):
        rc.UInt8(0, number("inf"))


def test_no_rows_add_nothing():
    buffer, none = rc.ReplayBuffer(4), np.zeros(0)
    buffer.extend(np.zeros((0, 3)), none, none, np.zeros((0, 3)), none, none)
    buffer.add_batch(np.zeros((0, 3)), [], [], np.zeros((0, 3)), [], [], mask=[], priority=[])
    assert (len(buffer), buffer.update_priorities([], [])) == (0, 0)


def test_interleaving_environments_in_one_stream_warns_once():
    def interleave(streams, **options):
        buffer = rc.ReplayBuffer(50, **options)
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            for t in range(300):
                buffer.add(t, 0, 0, t + 2, False, False, stream=t % streams)
        return caught

    (warning,) = interleave(1, n_step=3)
    assert "stream=" in str(warning.message)
    assert warning.filename == __file__
    assert not interleave(2, n_step=3)
    assert not interleave(1)


@pytest.mark.parametrize("width", [4096, 4100])
def test_a_batch_of_sequences_too_large_for_the_cache_is_exact(width):
    frames = np.random.default_rng(0).integers(0, 256, (101, width), np.uint8)
    steps = np.arange(100)
    buffer = rc.ReplayBuffer(100, sequence_length=32, period=7, seed=0)
    buffer.extend(frames[:-1], steps, steps, frames[1:], steps == 99, steps < 0)
    _, data = buffer.sample(64)
    real = data["mask"][..., None]
    assert not real.all()
    np.testing.assert_array_equal(data["obs"], frames[data["action"]] * real)
    np.testing.assert_array_equal(data["next_obs"], frames[data["action"] + 1] * real)


@pytest.mark.parametrize("width", [1024, 1100, 4096, 9001])
def test_a_batch_of_slices_too_large_for_the_cache_is_exact(width):
    frames = np.random.default_rng(0).integers(0, 256, (101, width), np.uint8)
    steps, offsets = np.arange(100), [0, 3, 1, 40]
    buffer = rc.ReplayBuffer(100, seed=0)
    buffer.extend(frames[:-1], steps, steps, frames[1:], steps == 99, steps < 0)
    data = buffer.view({"obs": offsets, "action": 0}, edge="zeros").sample((5 << 20) // width).data
    positions = data["action"][:, None] + offsets
    assert (positions > 100).any()
    np.testing.assert_array_equal(data["obs"], np.pad(frames, [(0, 40), (0, 0)])[positions])


@pytest.mark.parametrize("depth", [0, 1])
def test_a_value_that_empties_its_list_while_being_read_does_no_harm(depth):
    class Fickle:
        def __array__(self, dtype=None, copy=None):
            values.clear()
            return np.asarray(0.0)

        def __float__(self):
            return 0.0

    values = [Fickle(), *(float(i) for i in range(1, 500))]
    shape = (1,) * depth + (500,)
    buffer = rc.ReplayBuffer(2, signature={"obs": rc.Spec((), int), "action": rc.Spec(shape, float)})
    buffer.add(0, [values] if depth else values, 0, 1, False, False)
    np.testing.assert_array_equal(buffer.sample(1).data["action"].ravel(), np.arange(500))
