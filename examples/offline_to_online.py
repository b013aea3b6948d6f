"""Q-learning on FrozenLake, with a quarter of each batch from a recording and the rest from its own steps."""

import argparse
import tempfile

import gymnasium as gym
import numpy as np
import replaycore as rc
from replaycore.integrations.gymnasium import Recorder

LEFT, DOWN, RIGHT, UP = range(4)
# The way across the 8x8 lake. Exploring at random hardly ever finds it.
ROUTE = [RIGHT] * 7 + [DOWN] * 7


def make_env():
    return gym.make("FrozenLake8x8-v1", is_slippery=False)


def record_expert(path):
    env, rows = make_env(), []
    obs, _ = env.reset()
    for action in ROUTE:
        next_obs, reward, terminated, truncated, _ = env.step(action)
        rows.append((obs, action, reward, next_obs, terminated, truncated))
        obs = next_obs
    names = "obs", "action", "reward", "next_obs", "terminated", "truncated"
    np.savez(path, **dict(zip(names, zip(*rows, strict=True), strict=True)))


def main(steps):
    buffer = rc.ReplayBuffer(100_000, gamma=0.95, seed=0)
    env = Recorder(make_env(), buffer)
    with tempfile.TemporaryDirectory() as folder:
        record_expert(f"{folder}/expert.npz")
        mix = rc.MixedInput({"sampler": 0.75, f"{folder}/expert.npz": 0.25}, sampler=buffer, seed=0)

    rng, q, outcomes, offline = np.random.default_rng(0), np.zeros((64, 4)), [], 0.0
    obs, _ = env.reset(seed=0)
    for _ in range(steps):
        action = rng.integers(4) if rng.random() < 0.1 else q[obs].argmax()
        obs, reward, terminated, truncated, _ = env.step(action)
        if terminated or truncated:
            outcomes.append(reward)
            obs, _ = env.reset()
        data = mix.sample(32).data
        q[data["obs"], data["action"]] = data["reward"] + data["discount"] * q[data["next_obs"]].max(axis=1)
        offline += np.mean(data["source"] == 1) / steps
    print(f"{offline:.0%} of rows were offline; {np.mean(outcomes):.0%} of episodes reached the goal")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=5000)
    main(**vars(parser.parse_args()))
