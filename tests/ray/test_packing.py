"""A shard's replies, packed and put together again with no cluster in between."""

import pickle

import numpy as np
import pytest
import replaycore as rc
from buffer_model import assert_same
from pictures import picture, stack
from replaycore._buffer import contents_of
from replaycore._ray.sharded.packing import Packer
from replaycore._ray.sharded.rows import interleave

STORAGE = {
    "first": rc.UInt8(stack_axis=0),
    "last": rc.UInt8(stack_axis=-1, compress="small"),
    "twin": rc.UInt8(stack_axis=-1),
    "depth": rc.UInt8(0, 255),
}
READINGS = {
    "items": lambda buffer: buffer.sample(20),
    "one row": lambda buffer: buffer.sample(1),
    "fields": lambda buffer: buffer.sample(20, fields=["next_obs/first", "action"]),
    "view": lambda buffer: buffer.view({"obs": range(-20, 20), "action": 0}, edge="zeros").sample(3),
}


def seen(step, names):
    options = {"shape": (30, 31), "pan": 0}
    values = {
        "first": stack("(3, H, W, 3)", step, **options),
        "last": stack("(H, W, 9)", step, **options),
        "twin": stack("(H, W, 9)", step + 5, **options),
        "depth": picture(step, **options).astype(np.float32),
    }
    return {name: values[name] for name in names}


def shard(names):
    buffer = rc.ReplayBuffer(50, storage={"obs": STORAGE}, seed=0)
    for step in range(30):
        buffer.add(seen(step, names), step, 0.0, seen(step + 1, names), step == 29, False)
    return buffer, Packer(contents_of(buffer).fields.schema.leaves)


def merged(*parts):
    return interleave(dict(enumerate(parts)), np.random.default_rng(0))[0]


@pytest.mark.parametrize("reading", READINGS)
def test_packed_rows_arrive_as_raw_ones_do(reading):
    shards = [shard(list(STORAGE)), shard(list(STORAGE)[::-1]), shard(list(STORAGE))]
    raw = [READINGS[reading](buffer) for buffer, _ in shards]
    sent = [pickle.dumps(packer.pack(rows)) for (_, packer), rows in zip(shards[:2], raw, strict=False)]
    assert_same(merged(*map(pickle.loads, sent), raw[2]), merged(*raw))
    assert len(sent[0]) < (0.7 if reading == "one row" else 0.15) * len(pickle.dumps(raw[0]))


def test_noise_travels_raw_and_packing_is_tried_again_later():
    buffer, packer = shard(list(STORAGE))
    rows = buffer.sample(4, fields=["obs/first"])
    noise = np.random.default_rng(0).integers(0, 256, rows.data["obs"]["first"].shape, np.uint8)
    assert packer.pack(rc.ReplaySample(rows.info, {"obs": noise})).data["obs"] is noise
    is_raw = [isinstance(packer.pack(rows).data["obs"]["first"], np.ndarray) for _ in range(20)]
    assert is_raw == [True] * 16 + [False] * 4


def test_damaged_rows_give_an_error_or_rows():
    buffer, packer = shard(list(STORAGE))
    rows, rng = packer.pack(buffer.sample(5, fields=["obs/first"])), np.random.default_rng(0)
    packed = rows.data["obs"]["first"].packed
    whole, refused = packed.data, 0
    for _ in range(300):
        packed.data = whole[: len(whole) - rng.integers(2) * rng.integers(len(whole))].copy()
        packed.data[rng.integers(len(packed.data), size=20)] = rng.integers(40)
        try:
            merged(rows)
        except ValueError:
            refused += 1
    assert 150 < refused < 300
