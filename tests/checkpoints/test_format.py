"""Each version of the format, for good: its files load, and hold what docs/checkpoint-format.md says.

The fixtures are never written again. They were made by `write_fixtures`, and version 1's `channels`
by `cameras` with replaycore 0.1.0.
"""

import io
import itertools
import shutil
import struct
import zlib
from pathlib import Path

import numpy as np
import pictures
import pytest
import replaycore as rc
from buffer_model import assert_same, contents, stack
from checkpoints.support import (
    INDEX,
    draw,
    files_of,
    join_index,
    mixed_buffer,
    observation,
    play,
    serve,
    split_index,
    stack_at,
    tables,
    write_trajectories,
)

FIXTURES = Path(__file__).parent / "fixtures"


def played():
    return play(mixed_buffer(n_step=3), range(19), stream=5)


def seen(t):
    return {"first": pictures.stack("(9, H, W)", t, pan=0), "last": pictures.stack("(H, W, 9)", t, pan=0)}


def film(buffer, steps):
    for t in steps:
        buffer.add(seen(t), t, 0, seen(t + 1), False, False)
    return buffer


def cameras(compress=True):
    storage = {"first": rc.UInt8(stack_axis=0), "last": rc.UInt8(stack_axis=-1, compress=compress)}
    return film(rc.ReplayBuffer(5000, storage={"obs": storage}), range(30))


def edited():
    """Vector rewards, mutable values with edits, and an episode that lacks its final observation."""
    buffer, no = rc.ReplayBuffer(10, mutable=["reward", "extras/latent"]), np.zeros(2, bool)
    for t in range(3):
        buffer.add(t, t, [t, -t], t + 1, t == 2, False, extras={"latent": np.int16(t)})
    steps = np.array([10, 11, 11]), np.array([10, 11]), np.float32([[10, -10], [11, -11]])
    extras = {"latent": np.int16([10, 11])}
    buffer.add_episode(rc.offline.Episode(*steps, no, no, extras=extras, has_final_obs=False))
    buffer.update(buffer.keys()[[1, 3]], {"reward": [[5, 6], [7, 8]], "extras/latent": np.int16([-1, -2])})
    return buffer


def write_new_in_version_2(folder):
    cameras("small").save(folder / "channels")
    edited().save(folder / "edited")
    with rc.Server([rc.Table.queue("queue", 20)]) as server:
        client = server.localhost_client()
        with client.trajectory_writer(2, storage=rc.UInt8(compress="small")) as writer:
            for t in range(12):
                writer.append({"picture": pictures.picture(t, (20, 21))})
                writer.create_item("queue", 1, {"pictures": writer.history["picture"][-1:]})
        shutil.move(client.checkpoint(), folder / "small_server")


def write_fixtures(folder):
    write_new_in_version_2(folder)
    played().save(folder / "buffer")
    with rc.Server(tables()) as server:
        write_trajectories(server.localhost_client(), range(7))
        draw(server.localhost_client(), "heaps", 1)
        draw(server.localhost_client(), "queue", 2)
        shutil.move(server.localhost_client().checkpoint(), folder / "server")


@pytest.fixture(params=["v1", "v2", "fresh"])
def folder(request, tmp_path):
    if request.param != "fresh":
        return Path(shutil.copytree(FIXTURES / request.param, tmp_path / "copy"))
    write_fixtures(tmp_path)
    return tmp_path


since_version_2 = pytest.mark.parametrize("folder", ["v2", "fresh"], indirect=True)


def test_a_buffer_loads(folder):
    loaded, expected = rc.ReplayBuffer.load(folder / "buffer"), played()
    assert (loaded.options, loaded.signature) == (expected.options, expected.signature)
    assert contents(loaded).info.key.tolist() == list(range(6, 18))
    assert loaded.default_priority == 3
    for more in ([], range(19, 22)):  # These complete the windows that were open.
        (info, data), (expected_info, expected_data) = (
            contents(play(b, more, 5)) for b in (loaded, expected)
        )
        assert_same((info[1:], data), (expected_info[1:], expected_data))
        views = (each.view({"obs": range(-4, 5), "is_first": 3}, edge="cross") for each in (loaded, expected))
        assert_same(
            *(
                view.get(each.keys(), skip_missing=True).data
                for view, each in zip(views, (loaded, expected), strict=True)
            )
        )


def test_a_server_loads(folder):
    with serve(folder / "server") as server:
        client = server.localhost_client()
        assert [info.current_size for info in client.server_info().values()] == [5, 5, 5, 5, 3, 5]
        assert client.server_info()["queue"].rate_limiter_info.sample_stats.completed == 2
        assert [t for _, t in draw(client, "queue", 3)] == [4, 5, 6]
        assert [t for _, t in draw(client, "stack", 5)] == [6, 5, 4, 3, 2]
        assert [(t, info.times_sampled) for info, t in draw(client, "heaps", 3)] == [(2, 2), (5, 1), (5, 2)]
        assert {t: info.priority for info, t in draw(client, "prioritized", 99)} == {
            2: 3,
            3: 1,
            4: 2,
            5: 3,
            6: 1,
        }


def test_channel_stacks_load_and_go_on(folder):
    loaded = rc.ReplayBuffer.load(folder / "channels")
    for more in ([], range(30, 45)):
        data = contents(film(loaded, more)).data
        assert data["action"].tolist() == [*range(30), *more]
        for name, ahead in (("obs", 0), ("next_obs", 1)):
            assert_same(data[name], stack([seen(t + ahead) for t in data["action"]]))


@since_version_2
def test_edits_vector_rewards_and_episodes_load(folder):
    loaded = rc.ReplayBuffer.load(folder / "edited")
    data = contents(loaded).data
    assert data["reward"].tolist() == [[0, 0], [5, 6], [2, -2], [7, 8], [11, -11]]
    assert data["extras"]["latent"].tolist() == [0, -1, 2, -2, 11]
    assert [(len(episode), episode.has_final_obs) for episode in loaded.episodes()] == [(3, True), (2, False)]
    assert loaded.update(loaded.keys()[:1], {"reward": [[1, 2]]}) == 1


@since_version_2
def test_a_server_of_small_frames_loads(folder):
    with serve(folder / "small_server", [rc.Table.queue("queue", 20)]) as server:
        items = server.localhost_client().sample("queue", 12, emit_timesteps=False, timeout=0)
        assert_same(
            [item.data[0] for item in items], [pictures.picture(t, (20, 21))[None] for t in range(12)]
        )


def read_run(stream, count, widths):
    if count == 0:
        return []
    widths.add(width := next(stream))
    if width in (0, 8):
        return list(itertools.islice(stream, count)) if width else [next(stream)] * count
    palette = list(itertools.islice(stream, 2**width - 1))
    bits = int.from_bytes(bytes(read_run(stream, -(-count * width // 8), widths)), "little")
    codes = [(bits >> width * i) % 2**width for i in range(count)]
    escapes = iter(read_run(stream, codes.count(len(palette)), widths))
    return [next(escapes) if code == len(palette) else palette[code] for code in codes]


def read_predicted(stream, base, widths):
    choices, differences = read_run(stream, len(base) // 16, widths), read_run(stream, len(base), widths)
    frame, source, remembered, places = bytearray(), 0, {2: 0}, itertools.cycle(range(3, 256))
    for block, choice in enumerate(choices):
        if choice == 1:
            parts = [next(stream)]
            while parts[-1] >= 128:
                parts.append(next(stream))
            source = remembered[next(places)] = sum(part % 128 << 7 * i for i, part in enumerate(parts))
        elif choice > 1:
            source = remembered[choice]
        at = 16 * block
        start = at + (
            -(source // 2) if source % 2 else source // 4 if source % 4 == 0 else -(source + 2) // 4
        )
        guess = (frame if source % 2 else base)[start : start + 16]
        frame += bytes((a + b) % 256 for a, b in zip(guess, differences[at : at + 16], strict=True))
    assert next(stream, None) is None
    return frame


class Reader:
    """Follows the documentation, with no help from the library."""

    def __init__(self, folder):
        files = files_of(folder)
        self.manifest, rows = split_index(files[INDEX])
        assert join_index(self.manifest, rows) == files[INDEX]
        segments = [files[segment["name"]] for segment in self.manifest["segments"]]
        assert list(map(zlib.crc32, segments)) == [segment["crc32"] for segment in self.manifest["segments"]]
        count, self.chunks, self.records, self.starts = self.manifest["chunks"], [], [], []
        mutable = self.manifest.get("mutable", [])
        locations = (40 if mutable else 32) * count
        items = locations + (32 if mutable else 16) * count

        def piece(number):
            segment, offset = struct.unpack_from("<2Q", rows, locations + 16 * number)
            return io.BytesIO(segments[segment][offset:])

        for number in range(count):
            _, stride, records, blobs, *_ = struct.unpack_from("<Q6I", rows, 32 * number)
            fixed, values = piece(number), piece(count + number) if mutable else None
            self.starts.append(len(self.records))
            for _ in range(records):
                record = b""
                for offset, size in mutable:
                    record += fixed.read(offset - len(record)) + values.read(size)
                self.records.append((number, record + fixed.read(stride - len(record))))
            self.chunks.append(fixed.read(blobs))
        end = items + 48 * sum(table["items"] for table in self.manifest["tables"])
        self.items = list(struct.iter_unpack("<QdQIi4I", rows[items:end]))
        episodes, streams = (40 * self.manifest.get(name, 0) for name in ("episodes", "streams"))
        self.episodes = list(struct.iter_unpack("<4Q2I", rows[end:][:episodes]))
        self.streams = list(struct.iter_unpack("<5Q", rows[end + episodes :][:streams]))
        self.runs = rows[end + episodes + streams :]
        self.patches, self.widths, self.bases = 0, set(), set()

    def frame(self, chunk, distance, size):
        blob = self.chunks[chunk][-distance:]
        base, count = struct.unpack_from("<II", blob)
        if base == 0:
            return bytearray(blob[4 : 4 + size])
        frame, word = self.frame(chunk, base, size), 0
        for gap, value in struct.iter_unpack("<B4s", blob[8 : 8 + 5 * count]):
            word += gap
            at = min(4 * word, size - 4)
            frame[at : at + 4] = value
        self.patches += 1
        return frame

    def small_frame(self, chunk, distance, size, depth=0):
        """With its padding."""
        blob, padded = self.chunks[chunk][-distance:], -(-size // 16) * 16
        base, count = struct.unpack_from("<II", blob)
        self.bases.add(depth)
        if base == 0:
            return blob[4 : 4 + size].ljust(padded, b"\0")
        base = bytes(padded) if base == 1 else self.small_frame(chunk, base, size, depth + 1)
        return read_predicted(iter(blob[8 : 8 + count]), base, self.widths)

    def pictures(self, record, offset, frames, size, is_small=False):
        """The bytes of each blob that a value has."""
        chunk, data = self.records[record]
        references = list(struct.iter_unpack("<Ih", data[offset : offset + 6 * frames]))
        starts = [i for i, (distance, _) in enumerate(references) if distance]
        for start, end in itertools.pairwise([*starts, frames]):
            (distance, hops), joined = references[start], (end - start) * size
            yield bytes(
                (self.small_frame if is_small else self.frame)(chunk + hops, distance, joined)[:joined]
            )

    def stack(self, record, offset):
        return [list(frame) for frame in self.pictures(record, offset, 3, 70)]


def test_a_buffers_files_are_as_documented(folder):
    reader, steps = Reader(folder / "buffer"), []
    for _, priority, _, _, _, first_chunk, first_record, _, extent in reader.items:
        first = reader.starts[first_chunk] + first_record
        # obs: level, stack and step. action. extras: a pair. Then the outcome.
        level, _, t, action, half, even, *outcome = struct.unpack("<B18siqd?f3?x", reader.records[first][1])
        assert (level, action, half, even, priority) == (t % 4 * 85, t, t / 2, t % 2 == 0, 1 + t % 3)
        assert outcome == [t, t % 7 == 6, False, t % 7 == 0]
        assert extent == min(3, 7 - t % 7)
        assert reader.stack(first, 1) == stack_at(t).tolist()
        assert reader.stack(first + extent, 1) == stack_at(t + extent).tolist()
        steps.append(t)
    assert steps == list(range(5, 17))
    assert reader.patches > 0

    def stored(t):
        return bytes([t % 4 * 85]) + observation(t)["stack"].tobytes() + struct.pack("<i", t)

    open_steps = [stored(t) + struct.pack("<qd?f4x", t, t / 2, t % 2 == 0, t) for t in (17, 18)]
    assert reader.runs == struct.pack("<3Q2d", 5, 5, 2, 3, 1) + b"".join(open_steps) + stored(19)
    assert reader.manifest["runs"] == [{"stream": 5, "bytes": len(reader.runs)}]
    if "episodes" in reader.manifest:
        assert reader.episodes == [(0, 2**64 - 1, 5, 0, 1, 0), (1, 0, 0, 7, 1, 0), (2, 1, 0, 14, 0, 0)]
        assert reader.streams == [(5, 2, 1, 3, 14)]


@since_version_2
def test_joined_and_small_frames_are_as_documented(folder):
    reader = Reader(folder / "channels")
    for t in range(31):
        assert b"".join(reader.pictures(t, 0, 9, 99)) == seen(t)["first"].tobytes()
        expected = [pictures.picture(max(each, 0), pan=0).tobytes() for each in (t - 2, t - 1, t)]
        assert list(reader.pictures(t, 54, 9, 99, is_small=True)) == expected
    assert reader.patches > 0
    assert reader.bases == {0, 1, 2}


@since_version_2
def test_a_small_column_is_as_documented(folder):
    reader = Reader(folder / "small_server")
    for t, (*_, last_chunk, extent) in enumerate(reader.items):
        column = struct.unpack_from("<4I", reader.chunks[last_chunk][-extent:], 8)
        assert column == (0, 1260, 1, 1 + 16 + (3 << 8) + (63 << 12))
        assert list(reader.pictures(t, 0, 1, 1260, is_small=True)) == [
            pictures.picture(t, (20, 21)).tobytes()
        ]
    assert t == 11
    assert reader.widths == {0, 1, 2, 4, 8}


@since_version_2
def test_edits_vector_rewards_and_episodes_are_as_documented(folder):
    reader = Reader(folder / "edited")
    assert reader.manifest["mutable"] == [[16, 2], [18, 8]]
    records = (reader.records[reader.starts[chunk] + index][1] for *_, chunk, index, _, _ in reader.items)
    assert [struct.unpack("<2qh2f3?x", record) for record in records] == [
        (0, 0, 0, 0, 0, False, False, True),
        (1, 1, -1, 5, 6, False, False, False),
        (2, 2, 2, 2, -2, True, False, False),
        (10, 10, -2, 7, 8, False, False, True),
        (11, 11, 11, 11, -11, False, True, False),
    ]
    assert reader.episodes == [(0, 2**64 - 1, 0, 0, 1, 0), (1, 2**64 - 1, 0, 0, 1, 1)]


def test_a_servers_files_are_as_documented(folder):
    reader = Reader(folder / "server")
    for t, (*_, first_chunk, first_record, last_chunk, extent) in zip(
        range(2, 7), reader.items, strict=False
    ):
        first, view = reader.starts[first_chunk] + first_record, reader.chunks[last_chunk][-extent:]
        size, schema = struct.unpack_from("<2I", view)
        assert '"picked"' in reader.manifest["texts"][schema]
        at, columns = 8, []
        while at < size:
            offset, _, frames, _, _, _, count, start, step, listed = struct.unpack_from("<4I2d4I", view, at)
            numbers = np.frombuffer(view, "<u4", count * listed, at + 48).tolist()
            at += 48 + 4 * len(numbers)
            records = [first + n for n in numbers or itertools.islice(itertools.count(start, step), count)]
            if frames:
                columns.append([reader.stack(record, offset) for record in records])
            else:
                columns.append([struct.unpack_from("<i", reader.records[r][1], offset)[0] for r in records])
        assert columns == [[t], [t, t - 2, t - 1], [stack_at(each).tolist() for each in (t - 2, t - 1, t)]]
    assert t == 6
