"""Runs a workload: one process per contender, taking turns."""

import contextlib
import json
import os
import select
import signal
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

from benchmarks.harness.declare import Contender, Context, Workload

_ROOT = Path(__file__).resolve().parents[2]
_QUIET = {"TF_CPP_MIN_LOG_LEVEL": "2", "JAX_PLATFORMS": "cpu", "RAY_USAGE_STATS_ENABLED": "0"}
# With glibc's defaults every large batch is a fresh mapping, and its page faults cost more than the copy.
# Huge pages spare the TLB in random reads; numpy asks for them itself, torch and JAX do not.
WARM_ALLOCATOR = {
    "MALLOC_MMAP_THRESHOLD_": str(1 << 30),
    "MALLOC_TRIM_THRESHOLD_": str(1 << 30),
    "GLIBC_TUNABLES": "glibc.malloc.hugetlb=1",
    "THP_MEM_ALLOC_ENABLE": "1",
}


@dataclass(frozen=True)
class Options:
    cache: Path
    scale: float = 1.0
    repeats: int | None = None
    timeout: float = 600.0  # Seconds that set-up or one repeat may take.


class _Worker:
    """One contender's process, and the record of what it has answered."""

    def __init__(self, module: str, workload: Workload, contender: Contender, options: Options):
        self.record = {
            "settings": contender.settings,
            "peer": contender.is_peer,
            "versions": {},
            "values": {},
            "skipped": {},
            "error": None,
        }
        self._options = options
        self._scratch = tempfile.TemporaryDirectory(prefix="scratch-", dir=options.cache)
        self._log = options.cache / "logs" / f"{workload.name}-{contender.name}.log".replace("/", "-")
        self._process = None
        job = {
            "module": module,
            "workload": workload.name,
            "contender": contender.name,
            "cache": str(options.cache),
            "scratch": self._scratch.name,
            "scale": options.scale,
        }
        python = options.cache / "envs" / (contender.environment or "") / "bin" / "python"
        if contender.environment is None or not python.exists():
            python = Path(sys.executable)
        command = [str(python), "-m", "benchmarks.harness.worker", json.dumps(job)]
        if contender.loopback_only:
            command = ["unshare", "--map-root-user", "--net", *command]
        variables = {name: value for name, value in os.environ.items() if name not in WARM_ALLOCATOR}
        variables |= _QUIET | (WARM_ALLOCATOR if workload.warm_allocator else {})
        self._log.parent.mkdir(exist_ok=True)
        with self._log.open("w") as log:
            try:
                self._process = subprocess.Popen(
                    command,
                    cwd=_ROOT,
                    env=variables,
                    stdin=subprocess.PIPE,
                    stdout=subprocess.PIPE,
                    stderr=log,
                    bufsize=0,
                    start_new_session=True,  # So that its children can be ended with it.
                )
            except OSError as error:
                self.record["error"] = str(error)

    def ask(self) -> None:
        if self._process:
            with contextlib.suppress(BrokenPipeError):  # `collect` reports the death.
                self._process.stdin.write(b"\n")

    def collect(self, *, keep: bool = True) -> None:
        if not self._process:
            return
        reply = self._reply()
        if "values" not in reply:
            self.record["error"] = reply.get("error")
            self.close()
            return
        self.record["versions"] = reply["versions"]
        for measure, value in reply["values"].items():
            if isinstance(value, str):
                self.record["skipped"][measure] = value
            elif keep:
                self.record["values"].setdefault(measure, []).append(value)

    def _reply(self) -> dict:
        deadline = time.monotonic() + self._options.timeout
        # The pipe of a dead process stays open while its forked children live, so watch the process too.
        while not select.select([self._process.stdout], [], [], 0.5)[0]:
            if self._process.poll() is not None:
                break
            if time.monotonic() > deadline:
                self._kill()
                return {"error": f"no answer in {self._options.timeout:g} s"}
        else:
            if line := self._process.stdout.readline():
                return json.loads(line)
        last_words = self._log.read_text(errors="replace").strip().rpartition("\n")[2][:200]
        return {"error": f"exited with status {self._process.wait()}. {last_words}".strip()}

    def _kill(self) -> None:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(self._process.pid, signal.SIGKILL)

    def close(self) -> None:
        if self._process:
            self._process.stdin.close()
            with contextlib.suppress(subprocess.TimeoutExpired):
                self._process.wait(5)
            self._kill()
            self._process.wait()
            self._process.stdout.close()
            self._process = None
        self._scratch.cleanup()


def run_workload(module: str, workload: Workload, contenders: list[Contender], options: Options) -> dict:
    """Measures `contenders` and returns each one's record, by name."""
    options.cache.mkdir(parents=True, exist_ok=True)
    if workload.prepare:
        with tempfile.TemporaryDirectory(prefix="scratch-", dir=options.cache) as scratch:
            workload.prepare(Context(options.cache, Path(scratch), options.scale))
    records = {}
    for group in [contenders] if workload.interleaved else [[contender] for contender in contenders]:
        with contextlib.ExitStack() as stack:
            workers = [
                stack.enter_context(contextlib.closing(_Worker(module, workload, contender, options)))
                for contender in group
            ]
            if workload.interleaved:  # All set up at once. That first repeat only warms up.
                for worker in workers:
                    worker.ask()
                for worker in workers:
                    worker.collect(keep=False)
            for repeat in range(options.repeats or workload.repeats):
                first = repeat % len(workers)  # No contender always has the same place in the round.
                for worker in workers[first:] + workers[:first]:
                    worker.ask()
                    worker.collect()
        records |= {contender.name: worker.record for contender, worker in zip(group, workers, strict=True)}
    return records
