"""A recurrent JAX learner on prioritised sequences: it infers CartPole's velocities from positions."""

import argparse

import gymnasium as gym
import jax
import jax.numpy as jnp
import numpy as np
import replaycore as rc
from replaycore.integrations.gymnasium import Recorder
from replaycore.integrations.jax import prefetch

HIDDEN, RATE = 32, 0.05


def losses(params, data):
    """Each window's mean error. Arrays are [batch, time, ...], and `mask` is False in the padding."""
    positions, velocities = 10 * data["obs"][..., ::2], data["obs"][..., 1::2]
    inputs = jnp.concatenate([positions, data["action"][..., None] - 0.5], -1)

    def step(state, value):
        state = jnp.tanh(value @ params["in"] + state @ params["state"])
        return state, state @ params["out"]

    _, predicted = jax.lax.scan(step, jnp.zeros((len(inputs), HIDDEN)), inputs.swapaxes(0, 1))
    errors = ((predicted.swapaxes(0, 1) - velocities) ** 2).sum(-1)
    return (errors * data["mask"]).sum(1) / data["mask"].sum(1)


@jax.jit
def update(params, data, weights):
    def weighted(params):
        per_window = losses(params, data)
        return (weights * per_window).mean(), per_window

    gradients, per_window = jax.grad(weighted, has_aux=True)(params)
    return jax.tree.map(lambda value, slope: value - RATE * slope.clip(-1, 1), params, gradients), per_window


def main(steps):
    sampler = rc.selectors.Prioritized(0.6)
    buffer = rc.ReplayBuffer(10_000, sampler=sampler, sequence_length=16, period=8, seed=0)
    envs = Recorder(gym.make_vec("CartPole-v1", 16), buffer)
    envs.reset(seed=0)
    envs.action_space.seed(0)
    for _ in range(500):
        envs.step(envs.action_space.sample())
    envs.close()

    rng = np.random.default_rng(0)
    shapes = {"in": (3, HIDDEN), "state": (HIDDEN, HIDDEN), "out": (HIDDEN, 2)}
    params = {name: jnp.asarray(rng.normal(0, 0.1, shape), jnp.float32) for name, shape in shapes.items()}
    # A batch's own loss is noisy, and leans to the worst windows.
    everything = buffer.get(buffer.keys()).data
    with prefetch(buffer, 32) as batches:
        for step in range(steps):
            info, data = next(batches)
            params, per_window = update(params, data, info.weights(beta=0.6))
            buffer.update_priorities(info.key, np.asarray(per_window) + 1e-6)
            if step % 200 == 0 or step == steps - 1:
                print(f"step {step}: loss {losses(params, everything).mean():.3f}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=2000)
    main(**vars(parser.parse_args()))
