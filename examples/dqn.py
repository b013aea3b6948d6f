"""Prioritised 3-step double DQN in PyTorch, on CartPole. It stops once the greedy policy scores 475."""

import argparse
import copy
import time

import gymnasium as gym
import numpy as np
import replaycore as rc
import torch
from replaycore.integrations.gymnasium import Recorder
from replaycore.integrations.torch import Dataset
from torch import nn


def act(network, obs):
    with torch.no_grad():
        return int(network(torch.from_numpy(obs)).argmax())


def evaluate(network, episodes, seed):
    env, total = gym.make("CartPole-v1"), 0.0
    for episode in range(episodes):
        obs, _ = env.reset(seed=seed + episode)
        done = False
        while not done:
            obs, reward, terminated, truncated, _ = env.step(act(network, obs))
            total, done = total + reward, terminated or truncated
    return total / episodes


def learn(network, target, optimizer, data, weights):
    """One gradient step. Returns each row's absolute TD error."""
    with torch.no_grad():
        best = network(data["next_obs"]).argmax(1, keepdim=True)
        wanted = data["reward"] + data["discount"] * target(data["next_obs"]).gather(1, best)[:, 0]
    value = network(data["obs"]).gather(1, data["action"][:, None])[:, 0]
    loss = (weights * nn.functional.huber_loss(value, wanted, reduction="none")).mean()
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    return (value.detach() - wanted).abs().numpy()


def main(steps, seed):
    started = time.perf_counter()
    torch.manual_seed(seed)
    torch.set_num_threads(1)
    rng = np.random.default_rng(seed)
    network = nn.Sequential(nn.Linear(4, 128), nn.ReLU(), nn.Linear(128, 128), nn.ReLU(), nn.Linear(128, 2))
    target = copy.deepcopy(network)
    optimizer = torch.optim.Adam(network.parameters(), 1e-3, fused=True)

    buffer = rc.ReplayBuffer(50_000, sampler=rc.selectors.Prioritized(0.6), n_step=3, gamma=0.99, seed=seed)
    env = Recorder(gym.make("CartPole-v1"), buffer)
    batches = iter(Dataset(buffer, 64))

    obs, _ = env.reset(seed=seed)
    for step in range(1, steps + 1):
        explores = rng.random() < max(0.05, 1 - step / 5000)
        obs, _, terminated, truncated, _ = env.step(rng.integers(2) if explores else act(network, obs))
        if terminated or truncated:
            obs, _ = env.reset()
        if step >= 500 and step % 2 == 0:
            info, data = next(batches)
            weights = torch.from_numpy(info.weights(beta=0.4 + 0.6 * step / steps))
            buffer.update_priorities(info.key, learn(network, target, optimizer, data, weights) + 1e-6)
        if step % 200 == 0:
            target.load_state_dict(network.state_dict())
        if step % 2000 == 0:
            score = evaluate(network, episodes=5, seed=1000)
            print(f"step {step}: {score:.0f}")
            if score >= 475:
                break
    score, seconds = evaluate(network, episodes=20, seed=2000), time.perf_counter() - started
    print(f"return {score:.1f} over 20 new episodes, after {step} steps and {seconds:.0f} s")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=50_000)
    parser.add_argument("--seed", type=int, default=0)
    main(**vars(parser.parse_args()))
