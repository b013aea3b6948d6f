"""What the libraries that return torch tensors have in common."""

import os

import torch

from benchmarks.harness import per_call
from benchmarks.workloads._libraries import Library


class TorchLibrary(Library):
    @staticmethod
    def time_batches(*arguments, **options):
        """The lower of two timings: large copies gain from a thread per core, and small ones can lose."""
        times = []
        for threads in (len(os.sched_getaffinity(0)), 1):
            torch.set_num_threads(threads)
            times.append(per_call(*arguments, **options))
        return min(times)
