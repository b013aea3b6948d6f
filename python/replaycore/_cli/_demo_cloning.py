"""The last part of `replaycore demo`: record an expert, mix it with a file, clone it and play the clone."""

import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

import replaycore as rc
from replaycore import bc
from replaycore._cli._play import make_env, play

_ENV_ID = "CartPole-v1"
_EPISODES = 10  # For each of the table, the file and the clone's score
_NOISE = 0.1
_STEPS = 1500


def run() -> None:
    table = rc.Table(
        "expert", rc.selectors.Uniform(), rc.selectors.Fifo(), 10_000, rc.rate_limiters.MinSize(1), seed=0
    )
    with (
        make_env(_ENV_ID, "The demo") as env,
        rc.Server([table]) as server,
        tempfile.TemporaryDirectory() as folder,
    ):
        print(f"Cloning a scripted {_ENV_ID} expert")
        client, path = server.localhost_client(), Path(folder, "earlier.npz")
        count = _record(client, env, range(_EPISODES))
        print(f"  Recorded {count:,} steps into a table with the trajectory writer")
        print(f"  Wrote {_write_file(path, env, range(_EPISODES, 2 * _EPISODES)):,} more to {path.name}")

        live = rc.TrajectoryDataset(client.server_address, "expert")
        mix = rc.MixedInput({live: 0.5, str(path): 0.5}, seed=0)
        agent = bc.Agent(env.observation_space, env.action_space, bc.MLP(), bc.Adam(3e-3), seed=0)
        agent.fit_normalizer(mix.sample(4096).data["obs"])
        bc.Trainer(folder, agent, tensorboard=False).train(mix, num_iterations=_STEPS)
        accuracy = agent.loss(mix.sample(4096)).accuracy
        print(
            f"  Trained for {_STEPS:,} steps on half of each: {accuracy:.1%} of the expert's actions matched"
        )

        returns = [play(agent.policy, env, seed) for seed in range(2 * _EPISODES, 3 * _EPISODES)]
        best = env.spec.max_episode_steps
        print(f"  The clone's return over {_EPISODES} new episodes: {np.mean(returns):.1f} (at most {best})")


def _expert_episode(env: Any, seed: int) -> Iterator[dict[str, Any]]:
    """Yields each step with the expert's choice. A few moves are random, so that it shows how to recover."""
    rng = np.random.default_rng(seed)
    (obs, _), done = env.reset(seed=seed), False
    while not done:
        position, speed, angle, spin = obs
        action = int(0.05 * position + 0.2 * speed + 2 * angle + 0.5 * spin > 0)
        move = int(rng.integers(2)) if rng.random() < _NOISE else action
        next_obs, reward, terminated, truncated, _ = env.step(move)
        yield {
            "obs": obs,
            "action": action,
            "reward": reward,
            "terminated": terminated,
            "truncated": truncated,
        }
        obs, done = next_obs, terminated or truncated


def _record(client: Any, env: Any, seeds: range) -> int:
    count = 0
    with client.trajectory_writer(num_keep_alive_refs=1) as writer:
        for seed in seeds:
            for step in _expert_episode(env, seed):
                writer.append({"obs": step["obs"], "action": step["action"]})
                writer.create_item("expert", 1.0, {name: rows[-1] for name, rows in writer.history.items()})
                count += 1
            writer.end_episode()
    return count


def _write_file(path: Path, env: Any, seeds: range) -> int:
    steps = [step for seed in seeds for step in _expert_episode(env, seed)]
    columns: dict[str, Any] = {name: np.array([step[name] for step in steps]) for name in steps[0]}
    np.savez(path, **columns)
    return len(steps)
