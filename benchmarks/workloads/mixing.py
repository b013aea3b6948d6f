"""A batch mixed from three buffers, against one from a single buffer that holds as much."""

from benchmarks.harness import OURS, Figure, Target, Workload, per_call
from benchmarks.workloads._libraries import contender
from benchmarks.workloads._vectors import Vectors, priorities

SIZE, BATCH = 1_000_000, 256
MIXED = f"{OURS}, mixed"
MEASURES = {False: "sample", True: "prioritised sample + update"}


def _sample(context, library, shares):
    import replaycore as rc

    from benchmarks.workloads._libraries.replaycore import sampler

    samplers = {}
    for prioritised in MEASURES:
        size = context.scaled(SIZE // len(shares))
        sources = {
            library.full(Vectors(seed), size, prioritised=prioritised).buffer: share
            for seed, share in enumerate(shares)
        }
        source = rc.MixedInput(sources, seed=0) if len(sources) > 1 else next(iter(sources))
        samplers[prioritised] = sampler(source, BATCH, prioritised)
    while True:
        yield {
            MEASURES[prioritised]: per_call(sample, priorities(BATCH) if prioritised else None)
            for prioritised, sample in samplers.items()
        }


WORKLOADS = [
    Workload(
        "mixing",
        "Mixed sampling, 1,000,000 vector transitions in all, batches of 256",
        dict.fromkeys(MEASURES.values(), "µs"),
        [
            contender(OURS, _sample, "one buffer", shares=[1.0]),
            contender(MIXED, _sample, "three buffers with shares 0.4, 0.4 and 0.2", shares=[0.4, 0.4, 0.2]),
        ],
        [
            Target(f"{m}: mixed / unmixed", Figure(m, MIXED), Figure(m), at_most=1.5)
            for m in MEASURES.values()
        ],
    )
]
