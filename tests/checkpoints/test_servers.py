"""client.checkpoint(), and a server that starts from what it saved."""

import shutil
import tempfile

import numpy as np
import pytest
import replaycore as rc
from checkpoints.support import add_steps, draw, files_of, serve, tables, write_trajectories


def saved(path):
    """A server that has been written, sampled, updated and deleted from, and has then saved."""
    server = serve(path)
    client = server.localhost_client()
    write_trajectories(client, range(30))
    for name in client.server_info():
        keys = [info.key for info, _ in draw(client, name, 3)]
        client.mutate_priorities(name, {keys[0]: 2.0}, keys[2:])
    assert client.checkpoint() == str(path)
    return server


def test_every_table_resumes_exactly(tmp_path):
    def go_on(client):
        counters = client.server_info()
        before = {name: draw(client, name, 5) for name in counters}
        write_trajectories(client, range(30, 38))
        after = {name: [(info[1:], t) for info, t in draw(client, name, 12)] for name in counters}
        return counters, before, after, client.server_info()

    with saved(tmp_path) as steady, serve(tmp_path, tables()[::-1]) as restarted:
        assert go_on(restarted.localhost_client()) == go_on(steady.localhost_client())


def test_a_restarted_server_saves_and_restarts_again(tmp_path):
    keys = []
    for life in range(4):
        with serve(tmp_path) as server:
            client = server.localhost_client()
            write_trajectories(client, range(10 * life, 10 * life + 10))
            keys += [info.key for info, _ in draw(client, "stack", 2)]
            client.checkpoint()
    with serve(tmp_path) as server:
        drawn = draw(server.localhost_client(), "queue", 32)
    assert [t for _, t in drawn] == [t for t in range(40) if t % 10 >= 2]
    assert len({*keys, *(info.key for info, _ in drawn)}) == 40


def test_steps_that_tables_share_are_written_once(tmp_path):
    steps = np.random.default_rng(0).integers(0, 256, (100, 10_000), np.uint8)
    with serve(tmp_path, tables(100)) as server:
        client = server.localhost_client()
        with client.trajectory_writer(4) as writer:
            for number, step in enumerate(steps, 1):
                writer.append([step])
                for name in client.server_info():
                    writer.create_item(name, 1.0, [writer.history[0][-min(number, 4) :]])
        client.checkpoint()
    assert steps.nbytes < sum(map(len, files_of(tmp_path).values())) < 1.15 * steps.nbytes


def test_tables_may_be_added_and_enlarged(tmp_path):
    with saved(tmp_path) as server:
        sizes = {name: info.current_size for name, info in server.localhost_client().server_info().items()}
    with serve(tmp_path, [rc.Table.queue("new", 50), *tables(20)]) as server:
        client = server.localhost_client()
        write_trajectories(client, range(30, 37))
        assert {name: info.current_size - 5 for name, info in client.server_info().items()} == sizes | {
            "new": 0
        }
        assert all(draw(client, name, 5) for name in sizes)


@pytest.mark.parametrize(
    "change",
    [
        {"max_size": 9},
        {"sampler": rc.selectors.Uniform()},
        {"remover": rc.selectors.Lifo()},
        {"rate_limiter": rc.rate_limiters.MinSize(1)},
        {"max_times_sampled": 4},
        {"signature": [rc.Spec((), int)]},
        {"seed": 9},
    ],
    ids=lambda change: next(iter(change)),
)
def test_a_conflicting_setting_is_an_error(tmp_path, change):
    saved(tmp_path).stop()
    first, *rest = tables()
    with pytest.raises(ValueError, match=f"table 'prioritized': {next(iter(change))} is .* saved with"):
        serve(tmp_path, [first.replace(**change), *rest])


def test_a_saved_table_may_not_be_dropped(tmp_path):
    saved(tmp_path).stop()
    with pytest.raises(ValueError, match="has the table 'stack'"):
        serve(tmp_path, tables()[:-1])


def test_the_fallback_serves_only_until_there_is_a_checkpoint(tmp_path):
    saved(tmp_path / "first").stop()
    fallback = files_of(tmp_path / "first")
    for expected in (5, 6):
        with serve(tmp_path / "second", fallback_checkpoint_path=tmp_path / "first") as server:
            assert draw(server.localhost_client(), "queue", 1)[0][1] == expected
            server.localhost_client().checkpoint()
    assert files_of(tmp_path / "first") == fallback
    with pytest.raises(FileNotFoundError):
        serve(tmp_path / "third", fallback_checkpoint_path=tmp_path / "absent")


def test_a_damaged_checkpoint_stops_the_server_from_starting(tmp_path):
    saved(tmp_path).stop()
    next(tmp_path.glob("*.steps")).unlink()
    with pytest.raises(ValueError, match="damaged checkpoint: .* is missing"):
        serve(tmp_path)


def test_buffers_and_servers_refuse_each_others_checkpoints(tmp_path):
    saved(tmp_path / "server").stop()
    add_steps(rc.ReplayBuffer(4), 0, 4).save(tmp_path / "buffer")
    with pytest.raises(ValueError, match="is a server's checkpoint"):
        rc.ReplayBuffer.load(tmp_path / "server")
    with pytest.raises(ValueError, match="is a ReplayBuffer's checkpoint"):
        serve(tmp_path / "buffer")


def test_temporary_folders(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    for checkpointer in (None, rc.checkpointers.TempDirCheckpointer()):
        with rc.Server(tables(), checkpointer=checkpointer) as server:
            write_trajectories(server.localhost_client(), range(3))
            path = server.localhost_client().checkpoint()
        with serve(path) as server:
            assert draw(server.localhost_client(), "queue", 1)[0][1] == 2
        shutil.rmtree(path)
    assert not list(tmp_path.iterdir())
