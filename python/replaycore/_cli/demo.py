"""`replaycore demo`: a real Atari game through a prioritised buffer and a view, then behavioural cloning."""

import argparse
import difflib
import hashlib
import time
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from tqdm import tqdm

import replaycore as rc
from replaycore._base.extras import require
from replaycore._cli import _demo_cloning
from replaycore.views import Future, Mask, Offset, Read

_BATCH = 32
_LEARN_EVERY = 4  # Steps between batches, as in DQN.
_VIEW_BATCHES = 100
_CHUNK = 8  # Actions in a row of the view
_STEPS = range(100, 1_000_001)
# ale-py ships these two-player cartridges, and ends the process when one is loaded.
_UNPLAYABLE = {"combat", "joust", "maze_craze", "warlords"}


class _Step(NamedTuple):
    obs: Any  # A stack of frames, or its digest
    action: int
    reward: float
    next_obs: Any
    terminated: bool
    truncated: bool


@dataclass
class _Meter:
    """Counts things done and the time that they took."""

    count: int = 0
    seconds: float = 0.0

    def record(self, count: int, start: float) -> None:
        self.seconds += time.perf_counter() - start
        self.count += count

    @property
    def rate(self) -> float:
        return self.count / self.seconds


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--game", default="ms_pacman", help="one of ale-py's games (default: %(default)s)")
    parser.add_argument("--steps", type=int, default=20_000, help="steps to play (default: %(default)s)")
    parser.add_argument("--seed", type=int, default=0, help="for the game and the draws (default: 0)")


def run(args: argparse.Namespace) -> None:
    if args.steps not in _STEPS:
        raise ValueError(f"--steps must be from {_STEPS[0]} to {_STEPS[-1]:,}, got {args.steps}")
    if not 0 <= args.seed < 2**31:
        raise ValueError(f"--seed must be from 0 to {2**31 - 1}, got {args.seed}")
    env = _open(args.game)
    try:
        print(f"Playing {args.steps:,} steps of {args.game} at random into a prioritised buffer", flush=True)
        buffer, played = _replay(_play(env, args.steps, args.seed), args.steps, args.seed)
    finally:
        env.close()
    print("\nReading the same steps through a view, which stores nothing")
    with buffer:
        _view(buffer, played)
    print(flush=True)
    _demo_cloning.run()


def _open(game: str) -> Any:
    _, ale, roms, vector_env = (
        require(module, extra="atari", purpose="Playing Atari")
        for module in ("gymnasium", "ale_py", "ale_py.roms", "ale_py.vector_env")
    )
    games = set(roms.get_all_rom_ids()) - _UNPLAYABLE
    if game not in games:
        nearest = difflib.get_close_matches(game.lower(), games) or ["pong", "breakout", "ms_pacman"]
        raise ValueError(f"--game must be a one-player game such as {' or '.join(nearest)}, got {game!r}")
    ale.ALEInterface.setLoggerMode(ale.LoggerMode.Error)
    # The defaults are the usual preprocessing: stacks of four grey 84 x 84 frames, four frames to a step.
    return vector_env.AtariVectorEnv(game, num_envs=1, num_threads=1)


def _play(env: Any, count: int, seed: int) -> Iterator[_Step]:
    obs = env.reset(seed=seed)[0][0]
    for action in np.random.default_rng(seed).integers(env.single_action_space.n, size=(count, 1)):
        stacks, reward, terminated, truncated, _ = env.step(action)
        yield _Step(obs, int(action[0]), float(reward[0]), stacks[0], bool(terminated[0]), bool(truncated[0]))
        # After an episode's end, the next call only resets the game.
        obs = env.step(action)[0][0] if terminated[0] or truncated[0] else stacks[0]


def _replay(steps: Iterator[_Step], count: int, seed: int) -> tuple[rc.ReplayBuffer, list[_Step]]:
    """Stores `count` steps while a learner samples them, and prints the cost. Fingerprints each step."""
    buffer = rc.ReplayBuffer(
        count, sampler=rc.selectors.Prioritized(0.6), storage={"obs": rc.UInt8(stack_axis=0)}, seed=seed
    )
    rng = np.random.default_rng(seed)
    played: list[_Step] = []
    adds, samples = _Meter(), _Meter()
    began = time.perf_counter()
    for number, step in enumerate(tqdm(steps, total=count, unit=" steps", leave=False, disable=None)):
        played.append(_fingerprint(step))
        start = time.perf_counter()
        buffer.add(*step, extras={"step": number})
        adds.record(1, start)
        if number >= _BATCH and number % _LEARN_EVERY == 0:
            td_errors = rng.standard_exponential(_BATCH)  # There is no network here to make real ones.
            start = time.perf_counter()
            info, data = buffer.sample(_BATCH)
            info.weights(beta=0.4)
            buffer.update_priorities(info.key, td_errors + 1e-6)
            samples.record(_BATCH, start)
            _check(data, played)
    overall = count / (time.perf_counter() - began)
    stored, plain = buffer.nbytes / len(buffer), step.obs.nbytes + step.next_obs.nbytes
    for label, figure, meaning in [
        ("played", overall, "steps/s, with the emulator and the checks"),
        ("added", adds.rate, "steps/s"),
        ("sampled", samples.rate, f"samples/s, in batches of {_BATCH} with weights and priority updates"),
        ("stored", stored, f"bytes per transition, where plain arrays take {plain:,}"),
        ("checked", samples.count, "sampled transitions, each equal to the one played"),
    ]:
        _report(label, figure, meaning)
    return buffer, played


def _view(buffer: rc.ReplayBuffer, played: list[_Step]) -> None:
    """Samples what a goal-conditioned policy that acts in chunks would learn from."""
    goal = Future(horizon=20)
    reads = {
        "obs": ([-1, 0], "the previous observation and this one"),
        "action": (range(_CHUNK), f"the next {_CHUNK} actions"),
        "real": (Mask("action"), "which of those come before the game's end"),
        "goal": (Read("obs", goal), f"an observation up to {goal.horizon} steps ahead"),
        "distance": (Offset(goal), "how far ahead that is"),
        "step": (Read("extras/step"), "the step's number, which was stored as an extra"),
    }
    view = buffer.view({name: read for name, (read, _) in reads.items()})
    samples = _Meter()
    for _ in range(_VIEW_BATCHES):
        start = time.perf_counter()
        data = view.sample(_BATCH).data
        samples.record(_BATCH, start)
        _check_view(data, played)
    for name, (_, meaning) in reads.items():
        print(f"  {name:<9}{data[name].shape!s:<20}{meaning}")
    _report("sampled", samples.rate, f"rows/s, in batches of {_BATCH}")
    _report("checked", samples.count, "rows, each equal to the steps played")


def _report(label: str, figure: float, meaning: str) -> None:
    print(f"  {label:<8}{figure:>10,.0f} {meaning}")


def _digest(frames: Any) -> bytes:
    return hashlib.sha256(frames.data).digest()


def _fingerprint(step: _Step) -> _Step:
    """A step with digests for its frames, since keeping them raw would take far more than the buffer does."""
    return step._replace(obs=_digest(step.obs), next_obs=_digest(step.next_obs))


def _check(data: Any, played: list[_Step]) -> None:
    for row, number in enumerate(data["extras"]["step"]):
        sampled = _fingerprint(_Step(*(data[name][row] for name in _Step._fields)))
        _compare(number, sampled._asdict(), played[number]._asdict())


def _check_view(data: Any, played: list[_Step]) -> None:
    def goes_on(number: int) -> bool:
        return number >= 0 and not (played[number].terminated or played[number].truncated)

    for row, number in enumerate(data["step"]):
        chunk = [number]
        while len(chunk) < _CHUNK:  # Beyond a game's end, its last action is repeated.
            chunk.append(chunk[-1] + goes_on(chunk[-1]))
        expected = {
            "obs": [played[number - goes_on(number - 1)].obs, played[number].obs],
            "action": [played[each].action for each in chunk],
            "real": [each == number + offset for offset, each in enumerate(chunk)],
            "goal": played[number + data["distance"][row] - 1].next_obs,
        }
        sampled = {
            "obs": [_digest(frames) for frames in data["obs"][row]],
            "action": data["action"][row].tolist(),
            "real": data["real"][row].tolist(),
            "goal": _digest(data["goal"][row]),
        }
        _compare(number, sampled, expected)


def _compare(number: int, sampled: dict[str, Any], expected: dict[str, Any]) -> None:
    for name, value in expected.items():
        if sampled[name] != value:
            raise RuntimeError(f"the sampled {name} of step {number} differs from the one played")
