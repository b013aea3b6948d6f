"""Results as one SVG chart: a panel of bars for each measure that a workload picks."""

from pathlib import Path

import matplotlib
from matplotlib.figure import Figure

from benchmarks.harness.declare import OURS
from benchmarks.harness.report import number


def _bars(workload: dict, measure: str) -> list[tuple[float, str]]:
    """Each library's best figure, lowest first. "cpprb, whole stacks" is a setting of the library cpprb."""
    best: dict[str, float] = {}
    for name, contender in workload["contenders"].items():
        if measure in contender["medians"] and (contender["peer"] or name == OURS):
            library, median = name.partition(",")[0], contender["medians"][measure]
            best[library] = min(median, best.get(library, median))
    return sorted((median, library) for library, median in best.items())


def draw(results: dict, path: Path) -> None:
    panels = [
        (f"{workload['title'].partition(',')[0]}: {measure} ({workload['measures'][measure]})", bars)
        for workload in results["workloads"].values()
        for measure in workload["chart"]
        if (bars := _bars(workload, measure))
    ]
    if not panels:
        raise ValueError("these results hold none of the chart's measures")
    rows = -(-len(panels) // 2)
    figure = Figure(figsize=(9.5, 0.4 + 2.1 * rows), layout="constrained")
    for position, (title, bars) in enumerate(panels, 1):
        medians, names = zip(*bars, strict=True)
        axes = figure.add_subplot(rows, 2, position)
        drawn = axes.barh(names, medians, color=["#d9480f" if name == OURS else "#adb5bd" for name in names])
        axes.bar_label(drawn, [number(median) for median in medians], padding=3, fontsize=9)
        axes.set_title(title, fontsize=10, loc="left")
        axes.set(xticks=[], xlim=(0, 1.18 * medians[-1]))
        axes.invert_yaxis()
        axes.tick_params(length=0, labelsize=9)
        axes.spines[["top", "right", "bottom"]].set_visible(False)
    machine = results["machine"]
    caption = f"Shorter is better. Medians on {machine['cores']} cores of {machine['processor']}."
    figure.supxlabel(caption, fontsize=9, color="#495057")
    # Text stays text, and the same results give the same file.
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": OURS}):
        figure.savefig(path, format="svg", metadata={"Date": None, "Creator": None})
