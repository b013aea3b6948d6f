"""Turns the contenders' records into the stored result: medians, ratios and verdicts."""

import statistics

from benchmarks.harness.declare import PEERS, Figure, Target, Workload


def summarise(workload: Workload, records: dict) -> dict:
    """Everything that the reports need about one workload, as plain JSON values."""
    contenders = {
        name: record | {"medians": {m: statistics.median(v) for m, v in record["values"].items()}}
        for name, record in records.items()
    }
    peers = [contender.name for contender in workload.contenders if contender.is_peer]
    return {
        "title": workload.title,
        "measures": dict(workload.measures),
        "chart": list(workload.chart),
        "contenders": contenders,
        "targets": [_judge(target, contenders, peers) for target in workload.targets],
    }


def _find(figure: Figure, contenders: dict, peers: list[str]) -> tuple[float | None, str | None]:
    names = peers if figure.contender == PEERS else [figure.contender]
    medians = ((contenders.get(name, {}).get("medians", {}).get(figure.measure), name) for name in names)
    return min(((median, name) for median, name in medians if median is not None), default=(None, None))


def _absent(measure: str, contenders: dict, peers: list[str]) -> list[str]:
    """Peers that might have been the best, had they run."""
    return [
        name
        for name in peers
        if name not in contenders or contenders[name]["error"] or measure in contenders[name]["skipped"]
    ]


def _judge(target: Target, contenders: dict, peers: list[str]) -> dict:
    value, _ = _find(target.numerator, contenders, peers)
    if target.denominator and value is not None:
        denominator, _ = _find(target.denominator, contenders, peers)
        value = value / denominator if denominator else None
    best, absent = None, []
    for figure in (target.numerator, target.denominator):
        if figure and figure.contender == PEERS:
            best, absent = _find(figure, contenders, peers)[1], _absent(figure.measure, contenders, peers)
    return {
        "label": target.label,
        "value": value,
        "at_least": target.at_least,
        "at_most": target.at_most,
        "goal": target.goal,
        "best_peer": best,
        "absent_peers": absent,
        "verdict": _verdict(target, value),
    }


def _verdict(target: Target, value: float | None) -> str:
    if value is None:
        return "not measured"
    if target.at_least is None and target.at_most is None:
        return ""
    sign, bound = (1, target.at_least) if target.at_most is None else (-1, target.at_most)
    if not sign * value >= sign * bound:
        return "MISSED"
    return "met" if target.goal is None or sign * value >= sign * target.goal else "met, short of the goal"
