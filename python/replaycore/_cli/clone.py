"""`replaycore clone`: from files of demonstrations to saved policies."""

import argparse
import contextlib
import functools
import importlib.util
import math
import sys
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from tqdm import tqdm

from replaycore import bc
from replaycore._base import nests
from replaycore._cli._batches import Batches
from replaycore._cli._demonstrations import Demonstrations, infer_specs
from replaycore._cli._play import make_env, play
from replaycore._cli._reading import add_reading_arguments, printing_warnings, reading_options, scratch_in
from replaycore._cli._validation import Keeper, Point, compare
from replaycore._schema.spec import as_specs

_VALIDATIONS = 40
_WEIGHT_DECAY = 0.3
_PROBE_STEPS, _PROBE_ELEMENTS = 8192, 2**24  # Bounds on the batches that normalise and validate.


def add_arguments(parser: argparse.ArgumentParser) -> None:
    count = _checked(int, "a positive integer", lambda n: n > 0)
    positive = _checked(float, "a positive number", lambda x: 0 < x < math.inf)
    fraction = _checked(float, "at least 0 and below 1", lambda x: 0 <= x < 1)
    add_reading_arguments(parser, "a file, folder, glob or URL; each is one source")
    add = parser.add_argument
    add("--out", required=True, type=Path, metavar="DIR", help="receives the policies, the logs and the plot")
    add("--eval", metavar="ENV_ID", help="a Gymnasium environment to take the specs from and to play in")
    add("--episodes", type=count, default=30, metavar="N", help="episodes to play (%(default)s)")
    add("--shares", type=positive, nargs="+", metavar="X", help="each source's share of a batch (by size)")
    add("--validation", type=fraction, default=0.1, metavar="X", help="episodes held out (%(default)s)")
    add(
        "--rescale-actions",
        type=_checked(float, "a finite number", math.isfinite),
        nargs="*",
        metavar="BOUND",
        help="map actions onto the environment's range from LOW HIGH or, given no bounds, "
        "from the range that they seem to have",
    )
    add("--network", choices=("mlp", "gru"), default="mlp", help="gru has memory (%(default)s)")
    add("--hidden", type=count, nargs="+", default=[64, 64], metavar="N", help="layer sizes (64 64)")
    add("--sequence-length", type=count, metavar="T", help="steps that a gru learns from at once (32)")
    add("--gaussian", action="store_true", help="fit continuous actions by likelihood")
    add("--steps", type=count, default=4000, metavar="N", help="gradient steps (%(default)s)")
    add("--batch-size", type=count, metavar="N", help="steps (128), or a gru's sequences (16)")
    add("--learning-rate", type=positive, default=3e-3, metavar="X", help="at the start (%(default)s)")
    add("--seed", type=_checked(int, "0 or more", lambda n: n >= 0), default=0, metavar="N", help="(0)")


def run(args: argparse.Namespace) -> None:
    _complete(args)
    with contextlib.ExitStack() as stack:
        env = stack.enter_context(make_env(args.eval, "--eval")) if args.eval else None
        sources = [stack.enter_context(contextlib.closing(_open(path, args))) for path in args.data]
        obs, action = _prepare(sources, env, args)
        rng = np.random.default_rng(args.seed)
        shares = args.shares or [source.steps for source in sources]
        training, held_out = zip(*(source.split(args.validation, rng) for source in sources), strict=True)
        for source, share, kept in zip(sources, shares, held_out, strict=True):
            print(
                f"{source.name}: {source.steps:,} steps in {len(source.lengths):,} episodes "
                f"({len(kept):,} held out), mean return {source.mean_return:.1f}, "
                f"share {share / sum(shares):.0%}"
            )

        agent = _agent(obs, action, args)
        obs_size = sum(math.prod(spec.shape) for spec in nests.leaves(obs))
        probe_steps = min(_PROBE_STEPS, _PROBE_ELEMENTS // obs_size)
        probe_size = max(1, probe_steps // (args.sequence_length or 1))
        mix = _mix(sources, training, shares, args, rng, stack)
        probe = mix.sample(probe_size)
        _normalize(agent, probe)
        validation = None
        if any(held_out):
            with contextlib.ExitStack() as briefly:
                validation = _mix(sources, held_out, shares, args, rng, briefly).sample(probe_size)
        keeper = Keeper(agent, probe, validation, sum(map(len, held_out)), args.gaussian)
        _train(agent, mix, keeper, args)
        _report(agent, keeper.restore_best(), probe, validation, args)

        bc.PolicySaver({"saved_policy": agent.policy, "saved_collect_policy": agent.collect_policy}).save(
            args.out
        )
        print(f"Saved {args.out / 'saved_policy'} and {args.out / 'saved_collect_policy'}")
        _plot(keeper.curve, args.out / "learning_curve.png")
        if env is not None:
            policy = bc.load_policy(args.out / "saved_policy")
            seeds = tqdm(
                range(args.seed, args.seed + args.episodes), unit="episode", disable=None, leave=False
            )
            returns = [play(policy, env, seed) for seed in seeds]
            own = np.average([source.mean_return for source in sources], weights=shares)
            print(
                f"Return on {args.eval} over {len(returns)} episodes: {np.mean(returns):.1f} "
                f"(sd {np.std(returns):.1f}); the data's own: {own:.1f}"
            )


def _open(path: str, args: argparse.Namespace) -> Demonstrations:
    out = args.out.resolve()  # It is made only once there is something to put in it.
    scratch = next(folder for folder in (out, *out.parents) if folder.is_dir())
    with printing_warnings(args), scratch_in(scratch):
        return Demonstrations.open(path, scratch, reading_options(args))


def _checked(kind: Callable[[str], Any], expected: str, holds: Callable[[Any], bool]) -> Callable[[str], Any]:
    def parse(text: str) -> Any:
        with contextlib.suppress(ValueError):
            if holds(value := kind(text)):
                return value
        raise argparse.ArgumentTypeError(f"must be {expected}, got {text!r}")

    return parse


def _complete(args: argparse.Namespace) -> None:
    """Checks the options against each other, and fills in the defaults that depend on the network."""
    if args.shares and len(args.shares) != len(args.data):
        raise ValueError(
            f"--shares needs one number for each of {len(args.data)} sources, got {len(args.shares)}"
        )
    if (bounds := args.rescale_actions) is not None:
        if not args.eval:
            raise ValueError("--rescale-actions needs --eval, whose environment gives the range")
        if bounds and (len(bounds) != 2 or bounds[0] >= bounds[1]):
            raise ValueError(f"--rescale-actions takes no bounds, or LOW below HIGH; got {bounds}")
    if args.out.exists() and not args.out.is_dir():
        raise ValueError(f"--out must be a folder, but {args.out} is a file")
    if args.network == "gru":
        args.sequence_length = args.sequence_length or 32
    elif args.sequence_length:
        raise ValueError("--sequence-length needs --network gru")
    args.batch_size = args.batch_size or (16 if args.network == "gru" else 128)


def _prepare(sources: list[Demonstrations], env: Any, args: argparse.Namespace) -> tuple[Any, Any]:
    """Chooses the specs, and makes every source fit them."""
    if env is None:
        obs, action = infer_specs(sources, "obs"), infer_specs(sources, "action")
    else:
        obs = as_specs(env.observation_space, "the obs spec")
        action = as_specs(env.action_space, "the action spec")
    if args.rescale_actions is not None and not any(spec.dtype.kind == "f" for spec in nests.leaves(action)):
        raise ValueError(f"--rescale-actions needs continuous actions, but those of {args.eval} are discrete")
    for source in sources:
        source.conform("obs", obs)
        source.conform("action", action)
        if env is not None:
            source.fit_actions(action, args.rescale_actions, _warn)
    return obs, action


def _warn(message: str) -> None:
    print(f"replaycore clone: warning: {message}", file=sys.stderr)


def _learning_rate(args: argparse.Namespace, step: int) -> float:
    return float(args.learning_rate) * (1 + math.cos(math.pi * step / args.steps)) / 2


def _agent(obs: Any, action: Any, args: argparse.Namespace) -> bc.Agent:
    recurrent = args.network == "gru"
    if args.gaussian and any(spec.dtype.kind != "f" for spec in nests.leaves(action)):
        raise ValueError(f"--gaussian needs continuous actions, got {action}")
    return bc.Agent(
        obs,
        action,
        bc.GRU(args.hidden[-1], input_sizes=args.hidden[:-1]) if recurrent else bc.MLP(args.hidden),
        bc.Adam(functools.partial(_learning_rate, args)),
        num_outer_dims=2 if recurrent else 1,
        gaussian=args.gaussian,
        gradient_clipping=10,
        seed=args.seed,
    )


def _normalize(agent: bc.Agent, probe: Any) -> None:
    """Standardises actions, and features of an awkward scale. The others clone more reliably as they are."""
    agent.fit_normalizer(probe["obs"], mask=probe.get("mask"), action=probe["action"])
    mean, scale = agent.variables["normalizer/mean"], agent.variables["normalizer/scale"]
    deviation = 1 / scale
    ordinary = (deviation > 0.02) & (deviation < 3) & (np.abs(mean) < 3 * deviation)
    mean[ordinary], scale[ordinary] = 0, 1


def _mix(
    sources: list[Demonstrations],
    episodes: Sequence[list[int]],
    shares: list[float],
    args: argparse.Namespace,
    rng: np.random.Generator,
    stack: contextlib.ExitStack,
) -> Batches:
    return stack.enter_context(
        contextlib.closing(Batches(sources, episodes, shares, args.sequence_length, rng))
    )


def _train(agent: bc.Agent, mix: Batches, keeper: Keeper, args: argparse.Namespace) -> None:
    weights = [value for name, value in agent.variables.items() if name.endswith("weight")]

    def batches() -> Iterator[Any]:
        while True:
            yield mix.sample(args.batch_size)
            if keeper.fits_noise:  # Left alone, the policy would bend to it.
                for weight in weights:
                    weight *= max(0, 1 - _WEIGHT_DECAY * _learning_rate(args, agent.train_step))

    interval = max(1, args.steps // _VALIDATIONS)
    (args.out / "checkpoint.npz").unlink(missing_ok=True)  # An earlier run may have had other data.
    trainer = bc.Trainer(args.out, agent, log_interval=interval)
    trainer.train(batches(), {"validation_loss": keeper.score}, args.steps)
    if args.steps % interval:
        keeper.score()


def _report(agent: bc.Agent, step: int, probe: Any, validation: Any, args: argparse.Namespace) -> None:
    kind, judged = ("training", probe) if validation is None else ("validation", validation)
    info = agent.loss(judged)
    accuracy = "" if info.accuracy is None else f", accuracy {info.accuracy:.1%}"
    print(f"Kept the weights of step {step:,} of {args.steps:,}: {kind} loss {info.loss:.4g}{accuracy}")
    for result in compare(agent.policy, probe, judged):
        print(f"{kind.capitalize()} error {result}")
        if result.is_no_better:
            _warn(
                f"the clone's {result.label} is no better than always answering {result.constant}, "
                "to within 5%. Check that the observations explain it, or try more episodes or --steps."
            )


def _plot(curve: list[Point], path: Path) -> None:
    if importlib.util.find_spec("matplotlib") is None:
        path.unlink(missing_ok=True)
        print("To plot the learning curve, run this in your clone of replaycore: pip install '.[plot]'")
        return
    # A bare Figure needs no display, unlike pyplot.
    figure = importlib.import_module("matplotlib.figure").Figure(figsize=(6.4, 4), layout="constrained")
    axes = figure.subplots()
    steps, training, validation = zip(*curve, strict=True)
    axes.plot(steps, training, ".-", label="training episodes")
    if None not in validation:
        axes.plot(steps, validation, ".-", label="held-out episodes")
    axes.set(xlabel="gradient step", ylabel="loss", title="Learning curve")
    axes.legend()
    figure.savefig(path, dpi=120)
    print(f"Plotted {path}")
