"""What a workload module needs: the declarations, and the tools that measure."""

from benchmarks.harness.declare import OURS, PEERS, Contender, Context, Figure, Target, Workload
from benchmarks.harness.measure import per_call, resident_bytes, seconds

__all__ = [
    "OURS",
    "PEERS",
    "Contender",
    "Context",
    "Figure",
    "Target",
    "Workload",
    "per_call",
    "resident_bytes",
    "seconds",
]
