"""Threads run compiled actors side by side, since none of them holds the GIL. Build with setup.py first."""

import argparse
import time
from concurrent.futures import ThreadPoolExecutor

import replaycore as rc
from cartpole import CartPole


def main(steps, threads):
    signature = {"obs": rc.Spec((4,), "float32"), "action": rc.Spec((), "int64")}
    buffer = rc.ReplayBuffer(1_000_000, signature=signature)
    started = time.perf_counter()
    with ThreadPoolExecutor(threads) as pool:
        list(pool.map(lambda seed: CartPole(seed).run(buffer, steps), range(threads)))
    print(f"{threads * steps / (time.perf_counter() - started):,.0f} steps a second; {len(buffer):,} stored")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=2_000_000)
    parser.add_argument("--threads", type=int, default=2)
    main(**vars(parser.parse_args()))
