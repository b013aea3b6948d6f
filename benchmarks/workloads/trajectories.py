"""W4: the same program, on the trajectory writer and dataset of replaycore and of Reverb."""

from benchmarks.harness import OURS, Contender, Figure, Target, Workload
from benchmarks.workloads._libraries import contender
from benchmarks.workloads._vectors import Vectors

SIZE, BATCH = 100_000, 256
WRITE, READ = "append + create_item", "batch of 256"


def _operations(context, library):
    tables = library.full(Vectors(), context.scaled(SIZE))
    steps = Vectors(1).transitions()
    while True:
        yield {WRITE: tables.time_add(steps, duration=0.2), READ: tables.time_sample(BATCH, duration=0.3)}


def _ours(context):
    from benchmarks.workloads._libraries.replaycore import Tables

    return _operations(context, Tables)


WORKLOADS = [
    Workload(
        "w4",
        "Trajectories, 100,000 two-step items of vectors, with the server in the same process",
        dict.fromkeys([WRITE, READ], "µs"),
        [
            Contender(OURS, _ours, packages=["replaycore"]),
            contender("Reverb", _operations, "chunks of 4 steps; 16 workers with 512 samples in flight each"),
        ],
        [
            Target("write: Reverb / ours", Figure(WRITE, "Reverb"), Figure(WRITE), at_least=15),
            Target("batch: Reverb / ours", Figure(READ, "Reverb"), Figure(READ), at_least=150),
        ],
        repeats=7,
        chart=[READ],
    )
]
