"""Actor processes feed one learner through a shared buffer, which holds both to 8 samples per insert."""

import argparse
import multiprocessing

import gymnasium as gym
import numpy as np
import replaycore as rc

SAMPLES_PER_INSERT, MIN_SIZE, SLACK, BATCH = 8, 200, 256, 64


def act(buffer, stop, taken, seed):
    # The timeout lets an actor that the limiter holds back notice `stop`.
    env = gym.make("CartPole-v1")
    env.action_space.seed(seed)
    obs, _ = env.reset(seed=seed)
    while not stop.is_set():
        action = env.action_space.sample()
        next_obs, reward, terminated, truncated, _ = env.step(action)
        while not stop.is_set():
            try:
                buffer.add(obs, action, reward, next_obs, terminated, truncated, timeout=0.1)
            except rc.DeadlineExceededError:
                continue
            taken[seed] += 1
            break
        obs = env.reset()[0] if terminated or truncated else next_obs


def features(obs):
    return np.concatenate([np.ones((len(obs), 1)), np.abs(obs)], axis=1)


def main(steps, actors):
    limiter = rc.rate_limiters.SampleToInsertRatio(SAMPLES_PER_INSERT, MIN_SIZE, error_buffer=SLACK)
    context = multiprocessing.get_context("spawn")
    stop, taken = context.Event(), context.RawArray("q", actors)
    with rc.ReplayBuffer(100_000, rate_limiter=limiter, shared=True) as buffer:
        processes = [context.Process(target=act, args=(buffer, stop, taken, seed)) for seed in range(actors)]
        for process in processes:
            process.start()
        try:
            theta = np.zeros(5)  # TD(0) for a linear value function of the random policy.
            for _ in range(steps):
                data = buffer.sample(BATCH, timeout=60).data
                inputs = features(data["obs"])
                target = data["reward"] + data["discount"] * (features(data["next_obs"]) @ theta)
                theta += 0.1 * (target - inputs @ theta) @ inputs / BATCH
        finally:
            stop.set()
            for process in processes:
                process.join()
    print(f"the value of an upright pole is {theta[0]:.1f}; the actors took {list(taken)} steps")
    print(f"{steps * BATCH / (sum(taken) - MIN_SIZE):.2f} samples per insert")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=5000)
    parser.add_argument("--actors", type=int, default=2)
    main(**vars(parser.parse_args()))
