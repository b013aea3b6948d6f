"""A user's program, as a type checker sees it. mypy checks it with the package, and test_typing.py runs it.

Under `strict` an ignore that is not needed is an error, so each one in `mistakes` asserts that one is caught.
"""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import replaycore as rc
from numpy.typing import NDArray
from typing_extensions import assert_type


def check_info(info: rc.SampleInfo) -> None:
    assert assert_type(info.key, NDArray[np.uint64]).dtype == np.uint64
    assert assert_type(info.probability, NDArray[np.float64]).dtype == np.float64
    assert assert_type(info.table_size, NDArray[np.int64]).dtype == np.int64
    assert assert_type(info.priority, NDArray[np.float64]).dtype == np.float64
    assert assert_type(info.times_sampled, NDArray[np.int32]).dtype == np.int32
    assert assert_type(info.weights(beta=0.4), NDArray[np.float32]).dtype == np.float32


def check_batch(batch: rc.ReplaySample) -> None:
    info, data = batch
    check_info(assert_type(info, rc.SampleInfo))
    assert isinstance(assert_type(data, dict[str, Any]), dict)


def buffers(folder: Path) -> None:
    with rc.ReplayBuffer(100, sampler=rc.selectors.Prioritized(0.6)) as buffer:
        assert_type(buffer, rc.ReplayBuffer)
        for step in range(10):
            buffer.add(step, 0, 1.0, step + 1, step == 9, False)
        keys = assert_type(buffer.keys(), NDArray[np.uint64])
        assert_type(buffer.update_priorities(keys, np.ones(10)), int)
        assert_type(buffer.episode_table()["length"], NDArray[Any])
        assert_type(buffer.episodes(), Iterator[rc.offline.Episode])

        goal = rc.views.OneOf({0: 0.5, rc.views.Future(0.9): 0.5})
        view = buffer.view({"obs": [-1, 0], "goal": rc.views.Read("obs", goal)}, edge="zeros")
        assert_type(view, rc.views.View)
        check_batch(assert_type(buffer.sample(4), rc.ReplaySample))
        check_batch(assert_type(buffer.get(keys), rc.ReplaySample))
        check_batch(assert_type(next(buffer.epochs(4)), rc.ReplaySample))
        check_batch(assert_type(view.sample(4), rc.ReplaySample))
        check_batch(assert_type(rc.MixedInput({buffer: 1.0}).sample(4), rc.ReplaySample))

        buffer.save(folder)
        assert_type(rc.ReplayBuffer.load(folder), rc.ReplayBuffer)
        assert_type(rc.offline.load(buffer, n_step=3), rc.ReplayBuffer)
        assert_type(next(rc.offline.read(folder)), rc.offline.Episode)


def tables() -> None:
    with rc.Server([rc.Table.queue("jobs", 10)]) as server:
        client = assert_type(server.localhost_client(), rc.Client)
        with client.trajectory_writer(1) as writer:
            for step in range(3):
                writer.append([step])
                assert_type(writer.create_item("jobs", 1.0, [writer.history[0][-1]]), int)
        assert_type(client.server_info()["jobs"].current_size, int)

        dataset = rc.TrajectoryDataset(client.server_address, "jobs")
        key: int = next(iter(dataset)).info.key  # A single item's is not an array.
        client.mutate_priorities("jobs", {key: 2.0})
        for info, data in dataset.batch(2).take(1):
            check_info(assert_type(info, rc.SampleInfo))
            assert_type(data, Any)
            client.mutate_priorities("jobs", dict(zip(info.key, info.priority, strict=True)))


class OwnSource:
    def sample(
        self, batch_size: int, *, timeout: float | None = None, out: Any = None
    ) -> rc.ReplaySample[rc.SampleInfo, tuple[int, ...]]:
        return rc.ReplaySample(rc.SampleInfo.zeros(), (batch_size,))


def adapters(buffer: rc.ReplayBuffer, env: Any) -> None:
    rc.integrations.gymnasium.Recorder(env, buffer)
    rc.integrations.torch.Dataset(OwnSource(), 4)
    for info, _ in rc.integrations.torch.Dataset(buffer, 4):
        assert_type(info.key, NDArray[np.uint64])
    with rc.integrations.jax.prefetch(buffer.view({"obs": 0}), 4) as batches:
        assert_type(next(batches).info.key, NDArray[np.uint64])


def mistakes(buffer: rc.ReplayBuffer) -> None:
    info, data = buffer.sample(4)
    print(info.keys)  # type: ignore[attr-defined]
    print(info.priority.cuda())  # type: ignore[attr-defined]
    print(data.obs)  # type: ignore[attr-defined]
    rc.ReplayBufer(100)  # type: ignore[attr-defined]
    rc.ReplayBuffer(100, sampler="prioritized")  # type: ignore[arg-type]
    buffer.add(0, 0, 1.0, 1, False)  # type: ignore[call-arg]
