"""Measures replaycore beside its peers. benchmarks/README.md says how to install them."""

import argparse
import fnmatch
import json
import os
import sys
import time
from pathlib import Path

from benchmarks.harness import OURS, machine, report
from benchmarks.harness.declare import discover
from benchmarks.harness.runner import Options, run_workload
from benchmarks.harness.summary import summarise

FORMAT = 1


def _positive(kind):
    def positive(text):
        if not kind(text) > 0:
            raise ValueError(text)
        return kind(text)

    return positive


def _parser() -> argparse.ArgumentParser:
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "replaycore-benchmarks"
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    add = parser.add_argument
    add("workloads", nargs="*", metavar="WORKLOAD", help="names or patterns such as 'w2*' (default: all)")
    add("-c", "--contender", action="append", default=[], help="only names that start so; may be repeated")
    add("--list", action="store_true", help="show the workloads and their contenders")
    add("--cache", type=Path, default=cache, help="played frames, logs and envs/ (default: %(default)s)")
    add("--json", type=Path, default=Path("benchmark-results.json"), help="default: %(default)s")
    add("--markdown", action="store_true", help="print Markdown")
    add("--chart", type=Path, metavar="SVG", help="draw the chart")
    add("--show", type=Path, nargs="+", metavar="JSON", help="report earlier runs; later files win")
    add("--repeats", type=_positive(int), help="in place of each workload's own number")
    add("--scale", type=_positive(float), default=1.0, help="shrink the sizes for a trial run, such as 0.05")
    return parser


def _select(found: dict, patterns: list[str], prefixes: list[str]) -> list[tuple]:
    """(module, workload, contenders) for everything that the filters let through."""
    for pattern in patterns:
        if not fnmatch.filter(found, pattern):
            raise ValueError(f"no workload matches {pattern!r}; there are {', '.join(found)}")
    workloads = [
        entry for name, entry in found.items() if any(fnmatch.fnmatch(name, p) for p in patterns or "*")
    ]
    names = {contender.name for _, workload in workloads for contender in workload.contenders}
    for prefix in prefixes:
        if not any(name.lower().startswith(prefix.lower()) for name in names):
            raise ValueError(f"no contender starts with {prefix!r}; there are {'; '.join(sorted(names))}")
    wanted = tuple(prefix.lower() for prefix in prefixes) or ("",)
    return [
        (module, workload, contenders)
        for module, workload in workloads
        if (contenders := [c for c in workload.contenders if c.name.lower().startswith(wanted)])
    ]


def _measure(selected: list[tuple], args: argparse.Namespace) -> dict:
    options = Options(args.cache.absolute(), args.scale, args.repeats)
    results = {"format": FORMAT, "machine": machine.describe(), "scale": args.scale, "workloads": {}}
    for module, workload, contenders in selected:
        print(f"running {workload.name}...", file=sys.stderr, flush=True)
        start = time.monotonic()
        summary = summarise(workload, run_workload(module, workload, contenders, options))
        results["workloads"][workload.name] = summary | {"seconds": round(time.monotonic() - start, 1)}
        print(report.workload_text(workload.name, summary, markdown=args.markdown), flush=True)
        args.json.write_text(json.dumps(results, indent=1) + "\n")  # An interrupted run keeps what it has.
    return results


def _show(args: argparse.Namespace) -> dict:
    runs = [json.loads(path.read_text()) for path in args.show]
    for path, run in zip(args.show, runs, strict=True):
        if not isinstance(run, dict) or run.get("format") != FORMAT:
            raise ValueError(f"{path} does not hold benchmark results of format {FORMAT}")
        if (run["scale"], run["machine"]["processor"]) != (runs[0]["scale"], runs[0]["machine"]["processor"]):
            raise ValueError(f"{path} was measured at another scale or on another processor")
    workloads = {name: workload for run in runs for name, workload in run["workloads"].items()}
    for name, workload in workloads.items():
        print(report.workload_text(name, workload, markdown=args.markdown))
    return runs[-1] | {"workloads": workloads}


def main(argv: list[str] | None = None, package: str = "benchmarks.workloads") -> int:
    """Returns 1 if replaycore itself could not run. A missed target or an absent peer is only reported."""
    parser = _parser()
    args = parser.parse_args(argv)
    try:
        selected = _select(discover(package), args.workloads, args.contender)
        if args.list:
            for _, workload, contenders in selected:
                print(f"{workload.name}: {workload.title}\n    {'; '.join(c.name for c in contenders)}")
            return 0
        results = _show(args) if args.show else _measure(selected, args)
        print(report.setup_text(results, markdown=args.markdown))
        if args.chart:
            from benchmarks.harness import chart  # Only the chart needs matplotlib.

            chart.draw(results, args.chart)
    except (OSError, ValueError) as error:
        parser.exit(2, f"{parser.prog}: {error}\n")
    contenders = (entry for w in results["workloads"].values() for entry in w["contenders"].items())
    return int(any(name.startswith(OURS) and contender["error"] for name, contender in contenders))


if __name__ == "__main__":
    sys.exit(main())
