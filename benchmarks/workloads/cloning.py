"""One training step of behavioural cloning: replaycore's numpy learner beside a plain PyTorch loop."""

import functools

import numpy as np

from benchmarks.harness import OURS, Contender, Figure, Target, Workload, per_call

BATCH, OBS, ACTIONS, HIDDEN, RATE = 128, 17, 6, 64, 3e-3
PLAIN, FUSED = "PyTorch", "PyTorch, fused Adam"
MEASURES = ("discrete", "continuous")


def batches(measure):
    """Fresh observations, labelled by a fixed linear expert."""
    rng = np.random.default_rng(0)
    expert = rng.standard_normal((OBS, ACTIONS), np.float32)
    while True:
        obs = rng.standard_normal((BATCH, OBS), np.float32)
        scores = obs @ expert
        yield obs, scores.argmax(axis=1) if measure == "discrete" else np.tanh(scores)


def repeat(steps):
    inputs = {measure: batches(measure) for measure in steps}
    while True:
        yield {measure: per_call(step, inputs[measure], duration=0.2) for measure, step in steps.items()}


def ours(context):
    import replaycore as rc
    from replaycore import bc
    from threadpoolctl import threadpool_limits

    def make_step(spec):
        agent = bc.Agent(rc.Spec((OBS,), np.float32), spec, bc.MLP((HIDDEN, HIDDEN)), bc.Adam(RATE), seed=0)
        return lambda obs, action: agent.train({"obs": obs, "action": action}).loss

    specs = rc.Spec((), np.int64, 0, ACTIONS - 1), rc.Spec((ACTIONS,), np.float32, -1, 1)
    with threadpool_limits(1):
        yield from repeat(dict(zip(MEASURES, map(make_step, specs), strict=True)))


def pytorch(context, *, fused):
    import torch
    from torch import nn

    torch.set_num_threads(1)

    def make_step(loss_fn):
        layers = nn.Linear(OBS, HIDDEN), nn.Tanh(), nn.Linear(HIDDEN, HIDDEN), nn.Tanh()
        network = nn.Sequential(*layers, nn.Linear(HIDDEN, ACTIONS))
        optimizer = torch.optim.Adam(network.parameters(), RATE, fused=fused)

        def step(obs, action):
            optimizer.zero_grad()
            loss = loss_fn(network(torch.from_numpy(obs)), torch.from_numpy(action))
            loss.backward()
            optimizer.step()
            return loss.item()

        return step

    losses = nn.functional.cross_entropy, nn.functional.mse_loss
    yield from repeat(dict(zip(MEASURES, map(make_step, losses), strict=True)))


def _torch_contender(name, fused, settings):
    run = functools.partial(pytorch, fused=fused)
    return Contender(name, run, settings=settings, packages=["torch"], environment="peers")


WORKLOADS = [
    Workload(
        "cloning",
        f"Behavioural cloning: one Adam step of a {HIDDEN}x{HIDDEN} tanh network, batch {BATCH}, one thread",
        measures=dict.fromkeys(MEASURES, "µs"),
        contenders=[
            Contender(OURS, ours, packages=["replaycore", "numpy"]),
            _torch_contender(PLAIN, None, "eager, default Adam"),
            _torch_contender(FUSED, True, "eager, Adam(fused=True)"),
        ],
        targets=[
            *(
                Target(f"{m}: plain PyTorch / ours", Figure(m, PLAIN), Figure(m), at_least=3)
                for m in MEASURES
            ),
            *(Target(f"{m}: fused Adam / ours", Figure(m, FUSED), Figure(m)) for m in MEASURES),
        ],
    )
]
