"""Declaring tables, and starting, finding and stopping a server."""

import gc
import pickle
from concurrent.futures import ThreadPoolExecutor, wait

import pytest
import replaycore as rc
from replaycore.rate_limiters import MinSize
from replaycore.selectors import Fifo, Prioritized, Uniform

from tests.tables.support import SIGNATURE, dataset, drain, put, size, standard_tables

ARGUMENTS = {"name": "t", "sampler": Uniform(), "remover": Fifo(), "max_size": 5, "rate_limiter": MinSize(1)}


@pytest.mark.parametrize(
    ("name", "value", "error"),
    [
        ("name", "", ValueError),
        ("max_size", 0, ValueError),
        ("max_size", 2.5, TypeError),
        ("max_size", 2**40, ValueError),
        ("sampler", Uniform, TypeError),
        ("remover", "fifo", TypeError),
        ("rate_limiter", 1, TypeError),
        ("max_times_sampled", "1", TypeError),
        ("signature", {"obs": (3,)}, ValueError),
        ("extensions", [object()], ValueError),
        ("seed", -1, ValueError),
    ],
)
def test_a_bad_table_is_refused(name, value, error):
    with pytest.raises(error, match=name):
        rc.Table(**{**ARGUMENTS, name: value})


def test_a_bad_server_is_refused():
    table = rc.Table(**ARGUMENTS)
    for tables in ([], [table, table.replace()]):
        with pytest.raises(ValueError, match="at least one table, and no name twice"):
            rc.Server(tables)
    with pytest.raises(TypeError, match="list of rc.Table"):
        rc.Server(table)
    with pytest.raises(ValueError, match="port"):
        rc.Server([table], port=70_000)
    with pytest.raises(ValueError, match="ray_options needs ray_actor"):
        rc.Server([table], ray_options={})


def test_replace_makes_an_empty_table_with_the_other_settings():
    table = rc.Table("t", Prioritized(0.5), Fifo(), 5, MinSize(2), 3, signature=SIGNATURE)
    with rc.Server([table]) as server:
        with server.localhost_client().trajectory_writer(1, validate_items=False) as writer:
            writer.append(0)
            writer.create_item("t", 1.0, writer.history[-1])
        info = table.replace(max_size=9).info
        assert (table.info.current_size, info.current_size, info.max_size) == (1, 0, 9)
    assert (info.sampler_options, info.max_times_sampled, info.signature) == (Prioritized(0.5), 3, SIGNATURE)


def test_a_port_names_one_server_at_a_time():
    with rc.Server(standard_tables()) as first:
        port, client = first.port, rc.Client(f"localhost:{first.port}")
        assert first.localhost_client().server_address == client.server_address == f"localhost:{port}"
        put(client, "queue", [1])
        with pytest.raises(ValueError, match=f"already has port {port}"):
            rc.Server(standard_tables(), port)
        assert size(client, "queue") == 1
    with rc.Server(standard_tables(), port=port) as second:
        assert second.port == port
        client.insert(2, {"queue": 1.0})
        assert drain(client, "queue") == [[2]]


@pytest.mark.parametrize(
    "address", ["", "localhost", "example.invalid:8000", "ray:", "ray://head", 8000, None]
)
def test_other_addresses_are_refused(address):
    with pytest.raises(ValueError, match="'localhost:PORT'.*'ray:NAME'"):
        rc.Client(address)


def test_every_call_to_a_stopped_server_raises():
    server = rc.Server(standard_tables())
    client = server.localhost_client()
    put(client, "uniform", [1])
    writer, samples = client.trajectory_writer(1), iter(dataset(client, "uniform"))
    writer.append(1)
    server.stop()
    server.stop()
    for call in (
        client.server_info,
        lambda: client.insert(1, {"queue": 1.0}),
        lambda: client.sample("uniform"),
        lambda: client.mutate_priorities("uniform", {1: 1.0}),
        lambda: client.reset("uniform"),
        lambda: client.trajectory_writer(1),
        lambda: iter(dataset(client, "uniform")),
    ):
        with pytest.raises(
            rc.ReverbError, match=f"no server of this user is running at localhost:{server.port}"
        ):
            call()
    for call in (
        lambda: writer.append(2),
        lambda: writer.create_item("queue", 1.0, writer.history[-1]),
        writer.flush,
        lambda: next(samples),
    ):
        with pytest.raises(rc.ReverbError, match="the server has stopped"):
            call()
    with pytest.raises(rc.DeadlineExceededError, match="waiting for a server at localhost"):
        client.server_info(timeout=0.01)


def test_stopping_wakes_every_waiter():
    server = rc.Server(standard_tables())
    client = server.localhost_client()
    put(client, "one", [0])
    writer = client.trajectory_writer(1)
    writer.append(1)
    writer.create_item("one", 1.0, writer.history[-1])
    waits = [
        client.sample("uniform").__next__,
        iter(dataset(client, "queue").batch(2)).__next__,
        writer.flush,
    ]
    with ThreadPoolExecutor(4) as pool:
        futures, waited = [pool.submit(call) for call in waits], pool.submit(server.wait)
        assert not wait([*futures, waited], timeout=0.1).done
        server.stop()
        waited.result(30)
        for future in futures:
            with pytest.raises(rc.ReverbError, match="the server has stopped"):
                future.result(30)


def test_server_info_can_wait_for_the_server_to_start():
    with rc.Server(standard_tables()) as earlier:
        client = rc.Client(f"localhost:{earlier.port}")
    with ThreadPoolExecutor(1) as pool:
        info = pool.submit(client.server_info, 30)
        with rc.Server(standard_tables(), earlier.port):
            assert "queue" in info.result()


def test_a_server_lives_as_long_as_its_own_client():
    client = rc.Server(standard_tables()).localhost_client()
    other = pickle.loads(pickle.dumps(client))
    gc.collect()
    assert size(other, "queue") == 0
    del client
    gc.collect()
    with pytest.raises(rc.ReverbError, match="no server"):
        other.server_info()


def test_a_server_says_to_pickle_its_client():
    with rc.Server(standard_tables()) as server, pytest.raises(TypeError, match="localhost_client"):
        pickle.dumps(server)
