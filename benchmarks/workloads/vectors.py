"""W1: small vector observations, where per-call overhead and cache misses decide."""

from benchmarks.harness import OURS, PEERS, Contender, Figure, Target, Workload
from benchmarks.workloads._floors import Copies, floor
from benchmarks.workloads._libraries import contender
from benchmarks.workloads._vectors import ACTION, OBS, Vectors

SIZE, BATCH = 1_000_000, 256
BATCHES = (32, 256, 1024, 4096)
ROW_BYTES = 4 * (2 * OBS + ACTION + 1) + 2
ADD, SAMPLE = "add", "sample"
PER_ADD, PER_CYCLE = "prioritised add", "prioritised sample + update"

SETTINGS = {
    OURS: "",
    "numpy": "a bare ring of arrays read with `take`; no priorities",
    "cpprb": "`next_of`",
    "Tianshou": "building each step's `Batch` is not timed",
    "Stable-Baselines3": "no priorities; timeouts not tracked",
    "TorchRL": "`LazyTensorStorage`; building each step's `TensorDict` is not timed",
    "Flashbax": "CPU, one jitted call per operation, state donated; moving steps to the device is not timed",
}


def _buffers(context, library, **options):
    kinds = (False, True) if library.has_priorities else (False,)
    return [library.full(Vectors(), context.scaled(SIZE), prioritised=kind, **options) for kind in kinds]


def _operations(context, library, **options):
    buffers = [(buffer, Vectors(1).transitions()) for buffer in _buffers(context, library, **options)]
    while True:
        values = {}
        for buffer, steps in buffers:
            add, sample = (PER_ADD, PER_CYCLE) if buffer.prioritised else (ADD, SAMPLE)
            values |= {add: buffer.time_add(steps, duration=0.05), sample: buffer.time_sample(BATCH)}
        yield values


def _batch_measure(prioritised, batch):
    return f"{'prioritised' if prioritised else 'uniform'} {batch:,}"


def _batch_sizes(context, library):
    buffers = _buffers(context, library)
    while True:
        yield {
            _batch_measure(buffer.prioritised, batch): buffer.time_sample(batch, duration=0.04)
            for buffer in buffers
            for batch in BATCHES
        }


def _prioritised(context, library, size):
    buffer = library.full(Vectors(), context.scaled(size), prioritised=True)
    steps = Vectors(1).transitions()
    while True:
        yield {PER_ADD: buffer.time_add(steps, duration=0.05), PER_CYCLE: buffer.time_sample(BATCH)}


def _versus(measure, rival=PEERS, **bounds):
    name = "best peer" if rival == PEERS else rival
    return Target(f"{measure}: {name} / ours", Figure(measure, rival), Figure(measure), **bounds)


_BATCH_MEASURES = [_batch_measure(kind, batch) for kind in (False, True) for batch in BATCHES]

WORKLOADS = [
    Workload(
        "w1",
        "Vectors, 1,000,000 transitions, batches of 256; prioritised samples include importance weights",
        dict.fromkeys([ADD, SAMPLE, PER_ADD, PER_CYCLE], "µs"),
        [
            *(contender(name, _operations, settings) for name, settings in SETTINGS.items()),
            contender("TorchRL, dicts", _operations, "plain dicts of tensors, made untimed", dicts=True),
            Contender(
                "memcpy",
                floor(Copies.from_store, SAMPLE, SIZE * ROW_BYTES, BATCH * ROW_BYTES),
                "a batch's bytes, side by side, from a random place in a store of the same size",
                peer=False,
            ),
        ],
        [
            _versus(PER_CYCLE, at_least=5, goal=9),
            _versus(PER_ADD, at_least=15, goal=30),
            _versus(SAMPLE, "numpy", at_least=1.2, goal=1.8),
            _versus(ADD, "numpy", at_least=1),
            Target("sample: ours / memcpy", Figure(SAMPLE), Figure(SAMPLE, "memcpy")),
        ],
        chart=[PER_CYCLE, PER_ADD, SAMPLE],
    ),
    Workload(
        "w1-batches",
        "Vectors, by batch size; prioritised samples include weights and an update",
        dict.fromkeys(_BATCH_MEASURES, "µs"),
        [contender(name, _batch_sizes) for name in SETTINGS],
        [_versus(measure) for measure in _BATCH_MEASURES],
        repeats=5,
    ),
    Workload(
        "w1-large",
        "Vectors, ten million transitions against one million, batches of 256",
        dict.fromkeys([PER_ADD, PER_CYCLE], "µs"),
        [
            contender(f"{name}, {millions} million", _prioritised, size=millions * SIZE)
            for name in (OURS, "cpprb")
            for millions in (1, 10)
        ],
        [
            Target(
                f"{measure}: ours at ten million / at one",
                Figure(measure, f"{OURS}, 10 million"),
                Figure(measure, f"{OURS}, 1 million"),
                at_most=2,
            )
            for measure in (PER_CYCLE, PER_ADD)
        ],
    ),
]
