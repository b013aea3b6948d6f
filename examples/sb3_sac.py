"""Stable-Baselines3's SAC on Pendulum, with replaycore's buffer in place of the stock one."""

import argparse
import time

import torch
from replaycore.integrations.sb3 import ReplayBuffer
from stable_baselines3 import SAC
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.evaluation import evaluate_policy


def main(steps, seed):
    started = time.perf_counter()
    torch.set_num_threads(1)
    model = SAC("MlpPolicy", "Pendulum-v1", replay_buffer_class=ReplayBuffer, learning_rate=1e-3, seed=seed)
    model.learn(steps)
    score, _ = evaluate_policy(model, make_vec_env("Pendulum-v1", 20, seed=1000), n_eval_episodes=20)
    seconds = time.perf_counter() - started
    print(f"return {score:.1f} over 20 new episodes, after {steps} steps and {seconds:.0f} s")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=8000)
    parser.add_argument("--seed", type=int, default=0)
    main(**vars(parser.parse_args()))
