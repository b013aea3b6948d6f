"""W5: one buffer used by two processes at once."""

import contextlib
import itertools
import multiprocessing
from functools import partial

from benchmarks.harness import OURS, PEERS, Contender, Figure, Target, Workload, per_call
from benchmarks.workloads import _atari
from benchmarks.workloads._libraries import contender
from benchmarks.workloads._vectors import Vectors

ONE, TWO = "1 sampler", "2 samplers"
BESIDE_WRITER, BESIDE_SAMPLER = "sampler beside a writer", "add beside a sampler"
DURATION = 0.2
REVERB_SIZE = 20_000  # It would take minutes to add a million, and a smaller table only helps it.
REVERB_PORT = 8000  # Free, since the network namespace is its own.


def _serve(connection, connect, source, batch):
    buffer = connect()
    # Made beforehand, so that the writer never pauses.
    steps = itertools.cycle([buffer.native(step) for step in itertools.islice(source.transitions(), 20_000)])
    roles = {
        "sample": lambda: buffer.time_sample(batch, duration=DURATION),
        "add": lambda: per_call(buffer.add, steps, duration=DURATION, finish=buffer.wait),
    }
    while True:
        connection.send(roles[connection.recv()]())


@contextlib.contextmanager
def _pair(connect, source, batch):
    """Forks two processes. Yields a function that gives each a role and returns their times per call."""
    forking = multiprocessing.get_context("fork")
    connections, children = [], []
    for _ in range(2):
        ours, theirs = forking.Pipe()
        children.append(forking.Process(target=_serve, args=(theirs, connect, source, batch)))
        children[-1].start()
        theirs.close()
        connections.append(ours)

    def run(*roles):
        for connection, role in zip(connections, roles, strict=False):
            connection.send(role)
        return [connection.recv() for connection in connections[: len(roles)]]

    try:
        yield run
    finally:
        for child in children:
            child.kill()
            child.join()


def _rounds(run, writes=True):
    while True:
        values = {ONE: run("sample")[0], TWO: 1 / sum(1 / time for time in run("sample", "sample"))}
        if writes:
            values[BESIDE_WRITER], values[BESIDE_SAMPLER] = run("sample", "add")
        yield values


def _inherited(context, library, data, **options):
    source, size, batch = data(context)
    buffer = library.full(source, size, **options)
    with _pair(lambda: buffer, source, batch) as run:
        yield from _rounds(run, writes=options.get("shared", False))


def _reverb(context, data, **options):
    source, size, batch = data(context)
    size = min(size, REVERB_SIZE)

    def connect(serve):
        from benchmarks.workloads._libraries.reverb import Buffer

        return Buffer(size, next(source.transitions()), port=REVERB_PORT, serve=serve, **options)

    with _pair(partial(connect, serve=False), source, batch) as run:  # gRPC does not survive a later fork.
        server = connect(serve=True)
        server.fill(source, size)
        yield from _rounds(run)


def _vectors(context):
    return Vectors(), context.scaled(1_000_000), 256


def _frames(context):
    recording = _atari.load(context, "ms_pacman")
    return recording, len(recording), 32


def _workload(name, title, data, *, prioritised, frames=False, scaling=None, extra=(), prepare=None):
    options = {"data": data, "prioritised": prioritised}
    return Workload(
        name,
        f"{title}; two samplers' time is per batch of their joint output",
        dict.fromkeys([ONE, TWO, BESIDE_WRITER, BESIDE_SAMPLER], "µs"),
        [
            contender(OURS, _inherited, "`shared=True`", shared=True, frames=frames, **options),
            contender("cpprb", _inherited, "its `MP` buffers, made for one sampler", shared=True, **options),
            Contender(
                "Reverb",
                partial(_reverb, frames=frames, **options),
                f"a server process with {REVERB_SIZE:,} items, reached over loopback",
                ["dm-reverb", "tensorflow"],
                environment="reverb",
                loopback_only=True,
            ),
            *extra,
        ],
        [
            Target("throughput of two samplers / of one", Figure(ONE), Figure(TWO), at_least=scaling),
            *(Target(f"the same for {c.name}", Figure(ONE, c.name), Figure(TWO, c.name)) for c in extra),
            *(
                Target(f"{measure}: best peer / ours", Figure(measure, PEERS), Figure(measure))
                for measure in (ONE, TWO, BESIDE_WRITER, BESIDE_SAMPLER)
            ),
        ],
        repeats=5,
        prepare=prepare,
    )


WORKLOADS = [
    _workload(
        "w5-uniform",
        "Processes, vectors, uniform batches of 256",
        _vectors,
        prioritised=False,
        scaling=1.7,
        extra=[
            contender(
                "numpy",
                _inherited,
                "read-only arrays: how well this machine scales",
                peer=False,
                data=_vectors,
            )
        ],
    ),
    _workload(
        "w5-prioritised",
        "Processes, vectors, prioritised 256 + weights + update",
        _vectors,
        prioritised=True,
        scaling=1.7,
    ),
    _workload(
        "w5-atari",
        "Processes, Atari, prioritised 32 + weights + update",
        _frames,
        prioritised=True,
        frames=True,
        prepare=partial(_atari.record, games=["ms_pacman"]),
    ),
]
