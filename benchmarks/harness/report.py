"""Results as text: plain tables for a terminal, or Markdown."""

import statistics

from tabulate import tabulate


def number(value: float) -> str:
    """Three significant digits, or a whole number from 100 up."""
    return f"{value:,.0f}" if abs(value) >= 99.95 else f"{value:#.3g}"


def _table(header: list[str], rows: list[list[str]], markdown: bool, align=None) -> str:
    if markdown:
        rows = [[cell.replace("|", "\\|") for cell in row] for row in rows]
    style = "pipe" if markdown else "simple"
    return tabulate(rows, header, tablefmt=style, disable_numparse=True, colalign=align)


def _heading(text: str, markdown: bool) -> str:
    return f"## {text}" if markdown else f"{text}\n{'=' * len(text)}"


def _cell(contender: dict, measure: str) -> str:
    if measure not in contender["medians"]:
        return "cannot run" if contender["error"] or measure in contender["skipped"] else "-"
    median, values = contender["medians"][measure], contender["values"][measure]
    if len(values) < 3 or not median:
        return number(median)
    spread = statistics.median(abs(value - median) for value in values) / abs(median)
    return f"{number(median)} ±{spread:.0%}"


def _figures(workload: dict, markdown: bool) -> str:
    contenders = workload["contenders"]
    labels = [f"{measure} ({unit})" for measure, unit in workload["measures"].items()]
    grid = [[_cell(c, measure) for measure in workload["measures"]] for c in contenders.values()]
    columns, rows = labels, list(contenders)
    if len(columns) > len(rows):  # The longer side runs down the page.
        columns, rows, grid = rows, columns, list(zip(*grid, strict=True))
    body = [[name, *cells] for name, cells in zip(rows, grid, strict=True)]
    return _table(["", *columns], body, markdown, ["left"] + ["right"] * len(columns))


def _target_row(target: dict) -> list[str]:
    label = target["label"] + (f" ({target['best_peer']})" if target["best_peer"] else "")
    sign, bound = ("≥", target["at_least"]) if target["at_most"] is None else ("≤", target["at_most"])
    wanted = "" if bound is None else f"{sign} {bound:,g}"
    if target["goal"] is not None:
        wanted += f", goal {target['goal']:,g}"
    verdict = target["verdict"]
    if target["absent_peers"] and target["value"] is not None:
        verdict = f"{verdict} (without {', '.join(target['absent_peers'])})".strip()
    return [label, "" if target["value"] is None else number(target["value"]), wanted, verdict]


def _notes(workload: dict) -> str:
    lines = []
    for name, contender in workload["contenders"].items():
        if contender["settings"]:
            lines.append(f"- {name}: {contender['settings']}")
        if contender["error"]:
            lines.append(f"- {name} could not run: {contender['error']}")
        lines += [f"- {name} could not run {m}: {why}" for m, why in contender["skipped"].items()]
    return "\n".join(lines)


def workload_text(name: str, workload: dict, *, markdown: bool = False) -> str:
    """One workload: its figures, its targets, and each contender's settings or failure."""
    parts = [_heading(f"{name}: {workload['title']}", markdown), _figures(workload, markdown)]
    if workload["targets"]:
        rows = [_target_row(target) for target in workload["targets"]]
        align = ["left", "right", "left", "left"]
        parts.append(_table(["", "measured", "target", ""], rows, markdown, align))
    return "\n\n".join(filter(None, [*parts, _notes(workload)])) + "\n"


def setup_text(results: dict, *, markdown: bool = False) -> str:
    """The machine, and the versions that each contender ran with."""
    versions = {}
    for workload in results["workloads"].values():
        for contender in workload["contenders"].values():
            for package, version in contender["versions"].items():
                versions.setdefault(package, set()).add(version)
    rows = [[key, str(value)] for key, value in results["machine"].items()]
    rows += [[package, ", ".join(sorted(found))] for package, found in sorted(versions.items())]
    legend = "Figures are medians, ± the median distance from them. Lower is better."
    if results["scale"] != 1:
        legend += f" This was a trial run with sizes scaled by {results['scale']:g}: do not quote it."
    return "\n\n".join([_heading("Set-up", markdown), _table(["", ""], rows, markdown), legend]) + "\n"
