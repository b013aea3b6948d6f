"""Every library's transition buffer behind one interface, so that all run the same workload code."""

import importlib
import itertools
from functools import partial

from benchmarks.harness import OURS, Contender, per_call
from benchmarks.workloads._vectors import priorities

ALPHA, BETA = 0.6, 0.4
FIELDS = ("obs", "action", "reward", "next_obs", "terminated", "truncated")

# Name: module of this package, environment, distributions.
_LIBRARIES = {
    OURS: ("replaycore", None, ["replaycore"]),
    "numpy": ("numpy", None, []),
    "cpprb": ("cpprb", "peers", ["cpprb"]),
    "Tianshou": ("tianshou", "peers", ["tianshou", "numba"]),
    "Stable-Baselines3": ("stable_baselines3", "peers", ["stable-baselines3", "torch"]),
    "TorchRL": ("torchrl", "torchrl", ["torchrl", "tensordict", "torch"]),
    "Flashbax": ("flashbax", "peers", ["flashbax", "jax"]),
    "Reverb": ("reverb", "reverb", ["dm-reverb", "tensorflow"]),
}


class Library:
    """The interface. A subclass is made with `(size, example_step, prioritised=, **its_own_options)`.

    It also has `add(*native(step))`, and `sampler(batch_size)`. That returns a function which takes nothing
    and samples, or, if the buffer is prioritised, takes priorities and samples, weighs and updates.
    """

    has_priorities = True
    prioritised = False
    time_batches = staticmethod(per_call)

    def native(self, step):
        """The step in the form that suits the library best. The conversion is never timed."""
        return step

    def wait(self):
        """Returns once earlier calls have taken effect."""

    def fill(self, source, count):
        for step in itertools.islice(source.transitions(), count):
            self.add(*self.native(step))
        self.wait()

    @classmethod
    def full(cls, source, size, **options):
        buffer = cls(size, next(source.transitions()), **options)
        buffer.fill(source, size)
        return buffer

    def time_add(self, steps, **options):
        return per_call(self.add, map(self.native, steps), finish=self.wait, **options)

    def time_sample(self, batch_size, **options):
        inputs = priorities(batch_size) if self.prioritised else None
        return self.time_batches(self.sampler(batch_size), inputs, finish=self.wait, **options)


def _start(run, module, options, context):
    return run(context, importlib.import_module(f"{__name__}.{module}").Buffer, **options)


def contender(name, run, settings="", *, peer=True, **options):
    """Runs `run(context, library, **options)` where the library lives. `name` is "library[, variant]"."""
    module, environment, packages = _LIBRARIES[name.partition(",")[0]]
    start = partial(_start, run, module, options)
    return Contender(
        name, start, settings, packages, environment, loopback_only=module == "reverb", peer=peer
    )
