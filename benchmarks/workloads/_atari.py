"""Atari games played once under a random policy and kept on disk, so every contender gets the same frames."""

import tempfile
from pathlib import Path

import numpy as np

GAMES = ("pong", "breakout", "ms_pacman", "seaquest", "space_invaders")
# Scrolling and flashing screens among them: the hard case for a codec that stores differences.
OTHER_GAMES = ("qbert", "beam_rider", "enduro", "riverraid", "battle_zone")
STEPS = 50_000
OTHER_STEPS = 10_000
STACK = 4
FRAME = (84, 84)
FRAME_BYTES = FRAME[0] * FRAME[1]

_STEP = np.dtype(
    [("start", "i8"), ("action", "i8"), ("reward", "f4"), ("terminated", "?"), ("truncated", "?")]
)


class Recording:
    """Steps whose `obs` is `frames[start : start + 4]` and whose `next_obs` lies one frame later."""

    def __init__(self, frames, steps):
        self.frames = frames
        self.steps = steps

    def __len__(self):
        return len(self.steps)

    def transitions(self):
        """Yields argument tuples for `add`, starting over at the end. The stacks are views."""
        while True:
            for first in range(0, len(self), 1000):
                for start, action, reward, terminated, truncated in self.steps[first : first + 1000].tolist():
                    window = self.frames[start : start + STACK + 1]
                    yield window[:-1], action, reward, window[1:], terminated, truncated

    def blocks(self, count):
        """Yields `count` steps as columns, a block at a time, starting over at the end."""
        for first in range(0, count, 250):
            steps = self.steps[np.arange(first, min(count, first + 250)) % len(self)]
            stacks = steps["start"][:, None] + np.arange(STACK)
            action, reward, terminated, truncated = (steps[name].copy() for name in _STEP.names[1:])
            yield self.frames[stacks], action, reward, self.frames[stacks + 1], terminated, truncated


def _folder(context, game):
    steps = context.scaled(STEPS if game in GAMES else OTHER_STEPS)
    return context.cache / "atari" / f"{game}-{steps}", steps


def load(context, game):
    """Maps the frames of a recorded game. Being a file's pages, they do not count as anonymous memory."""
    folder, _ = _folder(context, game)
    return Recording(np.asarray(np.load(folder / "frames.npy", mmap_mode="c")), np.load(folder / "steps.npy"))


def million(context, library):
    """A full prioritised 3-step buffer of a million transitions: the five games, four times over."""
    recordings = [load(context, game) for game in GAMES] * 4
    size = sum(map(len, recordings))
    buffer = library(size, next(recordings[0].transitions()), prioritised=True, frames=True, n_step=3)
    for recording in recordings:
        buffer.fill(recording, len(recording))
    return buffer


def noise(steps):
    """Frames of uniform random bytes, which nothing can compress, in episodes of 1,000 steps."""
    rows = np.zeros(steps, _STEP)
    index = np.arange(steps)
    rows["start"] = index + STACK * (index // 1000)
    rows["terminated"] = index % 1000 == 999
    shape = (rows["start"][-1] + STACK + 1, *FRAME)
    return Recording(np.random.default_rng(0).integers(0, 256, shape, np.uint8), rows)


def record(context, games):
    """Plays those of `games` that the cache lacks."""
    for game in games:
        folder, steps = _folder(context, game)
        if folder.exists():
            continue
        print(f"  playing {steps:,} steps of {game} into {folder}", flush=True)
        recording = _play(game, steps)
        folder.parent.mkdir(parents=True, exist_ok=True)
        partial = Path(tempfile.mkdtemp(dir=folder.parent))
        np.save(partial / "frames.npy", recording.frames)
        np.save(partial / "steps.npy", recording.steps)
        partial.rename(folder)


def _play(game, steps):
    from ale_py import ALEInterface, LoggerMode
    from ale_py.vector_env import AtariVectorEnv

    ALEInterface.setLoggerMode(LoggerMode.Error)
    # The defaults are the usual preprocessing: 4 frames skipped, the last two pooled, grey, 84 x 84.
    env = AtariVectorEnv(game, num_envs=1, num_threads=1, autoreset_mode="NextStep")
    actions = np.random.default_rng(0).integers(env.single_action_space.n, size=(steps, 1))
    frames = list(env.reset(seed=0)[0][0].copy())
    rows = np.zeros(steps, _STEP)
    for i, action in enumerate(actions):
        obs, reward, terminated, truncated, _ = env.step(action)
        rows[i] = (len(frames) - STACK, action[0], reward[0], terminated[0], truncated[0])
        frames.append(obs[0, -1].copy())
        if not np.array_equal(obs[0], frames[-STACK:]):
            raise RuntimeError(f"{game}: step {i} is not the previous stack moved on by one frame")
        if terminated[0] or truncated[0]:
            frames.extend(env.step(action)[0][0].copy())  # This call only resets the game.
    env.close()
    return Recording(np.stack(frames), rows)
