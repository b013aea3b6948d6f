"""Whole loops inside other frameworks: Stable-Baselines3's DQN on Pong, and an actor written in Cython."""

import random
import shutil
import subprocess
import sys
import time
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks.harness import OURS, Contender, Figure, Target, Workload, resident_bytes, seconds

STOCK, PYTHON = "Stable-Baselines3", f"{OURS} from Python"
STEP, CPU, MEMORY = "one step", "one step, CPU time", "buffer per transition"
TRANSITIONS, STEPS_PER_REPEAT = 20_000, 200


def dqn_on_pong(context, *, stock):
    import ale_py
    import gymnasium
    import torch
    from replaycore.integrations.sb3 import ReplayBuffer
    from stable_baselines3 import DQN
    from stable_baselines3.common.env_util import make_atari_env
    from stable_baselines3.common.vec_env import VecFrameStack

    gymnasium.register_envs(ale_py)
    torch.set_num_threads(1)
    size = context.scaled(TRANSITIONS)
    model = DQN(
        "CnnPolicy",
        VecFrameStack(make_atari_env("PongNoFrameskip-v4", seed=0), 4),
        buffer_size=size,
        learning_starts=size,
        replay_buffer_class=None if stock else ReplayBuffer,
        device="cpu",
        seed=0,
    )
    # The network is idle until the buffer is full, so the growth is the buffer's.
    before = resident_bytes()
    model.learn(size)
    memory = (resident_bytes() - before) / size
    while True:
        started = time.process_time()
        wall = seconds(lambda: model.learn(STEPS_PER_REPEAT, reset_num_timesteps=False))
        cpu = time.process_time() - started
        yield {STEP: 1e6 * wall / STEPS_PER_REPEAT, CPU: 1e6 * cpu / STEPS_PER_REPEAT, MEMORY: memory}


def python_actor(env, buffer, steps):
    obs = np.frombuffer(env.observe(), np.float32)
    for _ in range(steps):
        action = random.getrandbits(1)
        terminated, truncated = env.step(action)
        next_obs = np.frombuffer(env.observe(), np.float32)
        buffer.add(obs, action, 1.0, next_obs, terminated, truncated)
        obs = next_obs
        if terminated or truncated:
            env.reset()
            obs = np.frombuffer(env.observe(), np.float32)


def actor(context, *, compiled):
    import replaycore as rc

    folder = context.scratch / "cython_env"
    shutil.copytree(Path(__file__).parents[2] / "examples" / "cython_env", folder)
    subprocess.run([sys.executable, "setup.py", "build_ext", "--inplace"], cwd=folder, check=True)
    sys.path.insert(0, str(folder))
    from cartpole import CartPole

    size, steps = context.scaled(1_000_000), context.scaled(200_000)
    buffer = rc.ReplayBuffer(
        size, signature={"obs": rc.Spec((4,), "float32"), "action": rc.Spec((), "int64")}
    )
    env = CartPole(0)
    env.run(buffer, size)
    run = CartPole.run if compiled else python_actor
    while True:
        yield {STEP: 1e6 * seconds(lambda: run(env, buffer, steps)) / steps}


_PONG_PACKAGES = ["stable-baselines3", "torch", "ale-py"]

WORKLOADS = [
    Workload(
        "sb3-pong",
        f"Stable-Baselines3's DQN on Pong, acting and learning on one thread, {TRANSITIONS:,} transitions",
        {STEP: "µs", CPU: "µs", MEMORY: "bytes"},
        [
            Contender(
                OURS, partial(dqn_on_pong, stock=False), "`replay_buffer_class`", [OURS, *_PONG_PACKAGES]
            ),
            Contender(STOCK, partial(dqn_on_pong, stock=True), "the stock buffer", _PONG_PACKAGES),
        ],
        [
            Target("steps a second, ours / stock", Figure(STEP, STOCK), Figure(STEP), at_least=1),
            Target("steps a CPU second, ours / stock", Figure(CPU, STOCK), Figure(CPU)),
            Target("memory, stock / ours", Figure(MEMORY, STOCK), Figure(MEMORY), at_least=30),
        ],
        repeats=15,
    ),
    Workload(
        "cython-actor",
        "An actor steps a compiled cart and pole at random, and adds each step to a full buffer of a million",
        {STEP: "µs"},
        [
            Contender(OURS, partial(actor, compiled=True), "a Cython loop and `rc_add`", [OURS, "cython"]),
            Contender(PYTHON, partial(actor, compiled=False), "a Python loop and `buffer.add`", [OURS]),
        ],
        [Target("steps a second, Cython / Python", Figure(STEP, PYTHON), Figure(STEP))],
    ),
]
