"""Ape-X on CartPole: Ray actors play and set first priorities, and one learner samples the shards.

    python examples/apex.py                      # starts a Ray on this machine
    python examples/apex.py --address auto --actors 32 --shards 4

The method is from Horgan et al., "Distributed Prioritized Experience Replay" (2018). The network is plain
numpy, so the example needs only the `ray` and `gymnasium` extras.
"""

import argparse
import os

import gymnasium
import numpy as np
import ray
import replaycore as rc
from replaycore.integrations.ray import ShardedReplayBuffer

GAMMA, N_STEP, BATCH_SIZE, HIDDEN = 0.99, 3, 128, 128
STEPS_PER_ROLLOUT, UPDATES_PER_ROUND = 200, 100


def hidden(weights, obs):
    return np.maximum(obs @ weights[0] + weights[1], 0)


def q_values(weights, obs):
    return hidden(weights, obs) @ weights[2] + weights[3]


@ray.remote(num_cpus=0)
class Player:
    def __init__(self, buffer, epsilon, seed):
        self.buffer, self.epsilon, self.random = buffer, epsilon, np.random.default_rng(seed)
        self.env = gymnasium.wrappers.RecordEpisodeStatistics(gymnasium.make("CartPole-v1"), buffer_length=5)
        self.obs, _ = self.env.reset(seed=seed)

    def play(self, weights):
        """Returns the mean of its recent returns. The steps go to the shards in the background."""
        for _ in range(STEPS_PER_ROLLOUT):
            values = q_values(weights, self.obs)
            action = self.random.integers(2) if self.random.random() < self.epsilon else values.argmax()
            next_obs, reward, terminated, truncated, _ = self.env.step(action)
            target = reward + GAMMA * (not terminated) * q_values(weights, next_obs).max()
            priority = abs(target - values[action]) + 1e-3
            self.buffer.add(self.obs, action, reward, next_obs, terminated, truncated, priority=priority)
            self.obs = self.env.reset()[0] if terminated or truncated else next_obs
        return np.mean(self.env.return_queue or [0])


class Learner:
    """Double Q-learning, with Adam."""

    def __init__(self, seed):
        random = np.random.default_rng(seed)
        first, last = random.normal(0, 1, (4, HIDDEN)), random.normal(0, 0.01, (HIDDEN, 2))
        self.weights = self.target = [first, np.zeros(HIDDEN), last, np.zeros(2)]
        self.moments = [np.zeros((2, *each.shape)) for each in self.weights]

    def update(self, data, importance):
        """Returns the TD errors."""
        rows, features = np.arange(BATCH_SIZE), hidden(self.weights, data["obs"])
        best = q_values(self.weights, data["next_obs"]).argmax(1)
        target = data["reward"] + data["discount"] * q_values(self.target, data["next_obs"])[rows, best]
        errors = (features @ self.weights[2] + self.weights[3])[rows, data["action"]] - target
        outer = np.eye(2)[data["action"]] * (importance * errors)[:, None]
        inner = outer @ self.weights[2].T * (features > 0)
        gradients = data["obs"].T @ inner, inner.sum(0), features.T @ outer, outer.sum(0)
        for (mean, square), gradient in zip(self.moments, gradients, strict=True):
            mean += 0.1 * (gradient - mean)
            square += 0.01 * (gradient**2 - square)
        self.weights = [
            each - 3e-3 * mean / (np.sqrt(square) + 1e-8)
            for each, (mean, square) in zip(self.weights, self.moments, strict=True)
        ]
        return errors


def train(num_actors, num_shards, updates, seed=0):
    learner = Learner(seed)
    with ShardedReplayBuffer(
        200_000,
        num_shards,
        sampler=rc.selectors.Prioritized(0.6),
        rate_limiter=rc.rate_limiters.MinSize(BATCH_SIZE),
        n_step=N_STEP,
        gamma=GAMMA,
    ) as buffer:
        epsilons = 0.4 ** np.linspace(8, 1, num_actors)  # The first player is the greediest.
        players = [Player.remote(buffer, epsilon, seed + i) for i, epsilon in enumerate(epsilons)]
        for done in range(UPDATES_PER_ROUND, updates + 1, UPDATES_PER_ROUND):
            weights = ray.put(learner.weights)
            returns = [player.play.remote(weights) for player in players]  # They play while it learns.
            for _ in range(UPDATES_PER_ROUND):
                info, data = buffer.sample(BATCH_SIZE)
                errors = learner.update(data, info.weights(beta=0.4))
                buffer.update_priorities(info.key, abs(errors) + 1e-3)
            learner.target = learner.weights
            greediest = ray.get(returns)[0]
            if done % 1000 == 0 or done + UPDATES_PER_ROUND > updates:
                print(
                    f"update {done}: {len(buffer):,} items, the greediest player's return is {greediest:.0f}"
                )


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--address", default="local", help="a running cluster's, or 'auto'")
    parser.add_argument("--actors", type=int, default=2)
    parser.add_argument("--shards", type=int, default=2)
    parser.add_argument("--updates", type=int, default=10_000)
    options = parser.parse_args()
    os.environ.setdefault("RAY_USAGE_STATS_ENABLED", "0")
    alone = {"include_dashboard": False} if options.address == "local" else {}
    ray.init(address=options.address, **alone)
    train(options.actors, options.shards, options.updates)


if __name__ == "__main__":
    main()
