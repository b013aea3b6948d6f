"""Runs writers, samplers and a saver on one shared buffer, kills them at random, and checks every row."""

import argparse
import contextlib
import copy
import math
import multiprocessing
import os
import random
import signal
import statistics
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import replaycore as rc
from replaycore.views import Anywhere, Read

SIZE, BATCH, N_STEP, GAMMA = 20_000, 64, 3, 0.5
MAX_BYTES = 2**22  # Reached well before SIZE is.
STACK, FRAME = 4, (16, 16)
OFFSETS = [-70, -2, 0, 5]
SILENCE = 30  # Seconds without progress that count as a hang.
FLAT = 1.1  # How much memory the last third of a run may take, as a multiple of the middle third's.


class SoakError(Exception):
    pass


# Every value follows from the episode's number and the step, which a row carries in its extras.


def _length(episode):
    return 1 + episode % 200


def _stacks(episode, step):
    """A background with a moving dot, which compresses. Every eighth episode changes in every byte."""
    episode, times = episode[:, None, None], (step[:, None] + np.arange(STACK))[..., None]
    pixels = np.arange(math.prod(FRAME))
    moving = (episode % 8 == 0) | (pixels == (times + episode) % len(pixels))
    frames = (episode % 1_000_003) * (pixels + 1) // 251 + moving * (times + 1)
    return frames.astype(np.uint8).reshape(-1, STACK, *FRAME)


def _reward(episode, step):
    return ((episode + step) % 16).astype(np.float32)  # Discounted sums of these are exact.


def expected(episode, step, n_step):
    """The rows whose windows start at `step` of `episode`."""
    span = np.minimum(n_step, _length(episode) - step)
    ends = step + span == _length(episode)
    terminated = ends & (episode % 3 > 0)
    return {
        "obs": _stacks(episode, step),
        "action": episode ^ step,
        "reward": sum(_reward(episode, step + k) * GAMMA**k * (k < span) for k in range(n_step)),
        "next_obs": _stacks(episode, step + span),
        "terminated": terminated,
        "truncated": ends & ~terminated,
        "discount": np.where(terminated, 0, GAMMA**span),
    }


def check(data):
    """Raises unless each row of a batch is one that a writer added. Returns the number of rows."""
    episode, step = data["extras"]["episode"], data["extras"]["step"]
    for name, values in expected(episode, step, N_STEP).items():
        wrong = np.flatnonzero((data[name] != values).reshape(len(step), -1).any(axis=1))
        if wrong.size:
            raise SoakError(f"wrong {name} at step {step[wrong[0]]} of episode {episode[wrong[0]]}")
    return len(step)


def _offsets_view(buffer):
    return buffer.view(
        {
            "extras": 0,
            "obs": OFFSETS,
            "other": Read("extras", other := Anywhere()),
            "its obs": Read("obs", other),
        }
    )


def check_view(data):
    """The same for a view, which reads steps that its own item does not keep."""
    episode, step = data["extras"]["episode"], data["extras"]["step"]
    wanted = [(data["its obs"], data["other"]["episode"], data["other"]["step"])]
    wanted += [
        (data["obs"][:, i], episode, np.clip(step + at, 0, _length(episode))) for i, at in enumerate(OFFSETS)
    ]
    for found, *place in wanted:
        if (wrong := np.flatnonzero((found != _stacks(*place)).any(axis=(1, 2, 3)))).size:
            raise SoakError(f"wrong obs in the view of step {step[wrong[0]]} of episode {episode[wrong[0]]}")
    return len(step)


# Each role yields the amount of work that it has just finished.


def _write(buffer, path, rng):
    while True:
        episode = rng.integers(1 << 62)
        step = np.arange(_length(episode))
        extras = {"episode": np.full_like(step, episode), "step": step}
        *columns, _ = expected(extras["episode"], step, 1).values()
        if rng.random() < 0.5:
            buffer.extend(*columns, extras=extras)
        else:
            for i in step:
                buffer.add(*(column[i] for column in columns), extras={"episode": episode, "step": i})
        yield len(step)


def _visit(buffer, path, rng):
    """A new handle each time, with an episode in each of its streams. Some it leaves unfinished."""
    while True:
        episodes, steps = rng.integers(1 << 62, size=rng.integers(1, 33)), 0
        with copy.copy(buffer) as handle:
            for step in range(rng.integers(1, 60)):
                extras = {"episode": episodes, "step": np.full_like(episodes, step)}
                *columns, _ = expected(episodes, extras["step"], 1).values()
                playing = step < _length(episodes)
                handle.add_batch(*columns, extras=extras, mask=playing)
                steps += int(playing.sum())
        yield steps


def _sample(buffer, path, rng):
    view = _offsets_view(buffer)
    while True:
        yield check_view(view.sample(BATCH).data)
        info, data = buffer.sample(BATCH)
        if not ((info.probability > 0) & (info.probability <= 1)).all():
            raise SoakError(f"impossible probabilities {info.probability}")
        buffer.update_priorities(info.key, 10 ** rng.uniform(-3, 3, BATCH))
        yield check(data)


def _save(buffer, path, rng):
    while True:
        if path.exists():  # First of all, since the last saver may have been killed halfway.
            with contextlib.closing(rc.ReplayBuffer.load(path)) as loaded:
                for _, data in loaded.epochs(1000, num_epochs=1):
                    check(data)
        buffer.save(path)
        yield 1


ROLES = {
    "steps written": (_write, 2),
    "steps by visitors": (_visit, 1),
    "rows checked": (_sample, 2),
    "saves": (_save, 1),
}


def _work(role, done, parent, *arguments):
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # The parent ends its children.
    for amount in role(*arguments):
        done.value += amount
        if os.getppid() != parent:
            return


class _Child:
    """One place in the crew. Whoever is killed there is replaced."""

    def __init__(self, label, role, buffer, path, rng):
        self.label, self._role, self._arguments, self._rng = label, role, (buffer, path), rng
        self.done = multiprocessing.RawValue("q")  # No lock, which a killed child could keep.
        self._seen, self._heard = 0, time.monotonic()
        self.start()

    def start(self):
        arguments = (self._role, self.done, os.getpid(), *self._arguments, self._rng.spawn(1)[0])
        self._process = multiprocessing.get_context("fork").Process(target=_work, args=arguments)
        self._process.start()
        self._done_at_start = self.done.value

    def kill(self):
        self._process.kill()
        self._process.join()
        if self._process.exitcode != -signal.SIGKILL:
            raise SoakError(f"a child that counts {self.label} ended with status {self._process.exitcode}")

    def is_working(self):
        """Whether it has made progress since the last look. Killing any other child could hide a hang."""
        if not self._process.is_alive():
            self.kill()
        previous, self._seen = self._seen, self.done.value
        if self._seen > max(previous, self._done_at_start):
            self._heard = time.monotonic()
            return True
        if time.monotonic() - self._heard > SILENCE:
            raise SoakError(f"a child that counts {self.label} made no progress for {SILENCE} s")
        return False


def _shared_bytes(folder):
    """The pages behind this process's shared memory and its file in `folder`, as the kernel counts them."""
    sizes = {}
    for link in Path("/proc/self/fd").iterdir():
        with contextlib.suppress(FileNotFoundError):  # The listing's own descriptor.
            if os.readlink(link).startswith(("/memfd:", f"{folder}/")):
                sizes[link.stat().st_ino] = 512 * link.stat().st_blocks
    return sum(sizes.values())


def soak(seconds, folder, seed, max_bytes, on_disk):
    """Returns the totals of a run, or raises SoakError."""
    rng, chance = np.random.default_rng(seed), random.Random(seed)
    options = {"sampler": rc.selectors.Prioritized(0.6), "storage": {"obs": rc.UInt8(stack_axis=0)}}
    options |= {"max_bytes": max_bytes or None, "directory": folder if on_disk else None}
    with contextlib.ExitStack() as stack:
        buffer = rc.ReplayBuffer(SIZE, n_step=N_STEP, gamma=GAMMA, shared=True, seed=seed, **options)
        stack.callback(buffer.close)
        episodes, written = _write(buffer, None, rng), 0
        while written < SIZE:
            written += next(episodes)
        crew = []
        for label, (role, count) in ROLES.items():
            for _ in range(count):
                crew.append(_Child(label, role, buffer, folder / "checkpoint", rng))
                stack.callback(crew[-1].kill)
        memory, kills, end = [], 0, time.monotonic() + seconds
        while time.monotonic() < end or not all(child.done.value > 1 for child in crew):
            working = [child for child in crew if child.is_working()]
            time.sleep(chance.uniform(0, 0.3))
            if working:
                victim = chance.choice(working)
                victim.kill()
                victim.start()
                kills += 1
            memory.append(_shared_bytes(folder))
            if 0 < max_bytes < (taken := buffer.nbytes):
                raise SoakError(f"nbytes is {taken:,}, above max_bytes")
    totals = {label: sum(child.done.value for child in crew if child.label == label) for label in ROLES}
    middle, last = (statistics.median(part) for part in np.array_split(np.repeat(memory, 3), 3)[1:])
    return totals | {"kills": kills, "bytes in the middle third": middle, "bytes in the last third": last}


def main(argv=None):
    parser = argparse.ArgumentParser(prog="python -m benchmarks.soak", description=__doc__)
    parser.add_argument("--minutes", type=float, default=10, help="default: %(default)s")
    parser.add_argument("--seed", type=int, default=0, help="default: %(default)s")
    parser.add_argument("--max-bytes", type=int, default=MAX_BYTES, help="0 for none; default: %(default)s")
    parser.add_argument("--directory", help="keep the steps, and the checkpoints, in this folder")
    args = parser.parse_args(argv)
    if not 0 < args.minutes < math.inf or min(args.seed, args.max_bytes) < 0:
        parser.error("--minutes must be above 0, and --seed and --max-bytes at least 0")
    try:
        with tempfile.TemporaryDirectory(prefix="replaycore-soak-", dir=args.directory) as folder:
            totals = soak(
                60 * args.minutes, Path(folder).resolve(), args.seed, args.max_bytes, bool(args.directory)
            )
        for label, total in totals.items():
            print(f"{total:>15,.0f} {label}")
        middle, last = totals["bytes in the middle third"], totals["bytes in the last third"]
        if args.minutes >= 1 and last > FLAT * middle:  # A shorter run is still settling.
            raise SoakError(f"memory grew from {middle:,.0f} to {last:,.0f} bytes")
    except SoakError as error:
        print(f"{parser.prog}: {error}", file=sys.stderr)
        return 1
    return 0


if __name__ == "__main__":
    sys.exit(main())
