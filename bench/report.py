"""Shows results: as text during a run, and as a Markdown table or an SVG chart from a saved one."""

from pathlib import Path
from typing import Any

from bench import MIB

Result = dict[str, Any]  # of one workload: summary, conditions, our reader's name, and an outcome for each reader


def merge(runs: list[dict[str, Result]]) -> dict[str, Result]:
    """Joins saved runs. Where two have the same workload and reader, the later one counts."""
    merged: dict[str, Result] = {}
    for run in runs:
        for name, result in run.items():
            earlier = merged.get(name, result)
            if differing := [part for part in ("summary", "conditions") if earlier[part] != result[part]]:
                raise SystemExit(f"The runs of {name} cannot be merged: they differ in their {differing[0]}.")
            merged[name] = {**result, "readers": earlier["readers"] | result["readers"]}
    return merged


def contest(result: Result) -> tuple[str, float] | None:
    """The fastest peer and its time over warmfs's, if both finished."""
    times = {name: outcome["seconds"] for name, outcome in result["readers"].items() if "error" not in outcome}
    ours = times.pop(result["ours"], None)
    times = {name: seconds for name, seconds in times.items() if not name.startswith(("local", "warm"))}
    if ours is None or not times:
        return None
    best = min(times, key=times.__getitem__)
    return best, times[best] / ours


def as_text(name: str, result: Result) -> str:
    heads = "".join(f"{head:>10}" for head in ("seconds", "CPU s", "requests", "MiB sent", "peak MiB"))
    lines = [f"{name}: {result['summary']}", f"  {'':18}{heads}"]
    for reader, outcome in result["readers"].items():
        figures = outcome.get("error") or (
            f"{outcome['seconds']:10.3f}{outcome['cpu']:10.2f}{outcome['requests']:10}"
            f"{outcome['bytes_sent'] / MIB:10.1f}{outcome['memory'] / MIB:10.0f}"
        )
        lines.append(f"  {reader:18}{figures}")
    if best := contest(result):
        lines.append(f"  {best[0]} / warmfs = {best[1]:.2f}")
    return "\n".join(lines) + "\n"


def as_markdown(results: dict[str, Result]) -> str:
    rows = [
        "| workload | what it does | warmfs | best peer | its time | ratio | CPU s | requests | MiB sent | peak MiB |",
        "|---|---|--:|---|--:|--:|--:|--:|--:|--:|",
    ]
    for name, result in results.items():
        cells = [f"`{name}`", result["summary"]]
        if best := contest(result):
            peer, ratio = best
            ours, theirs = result["readers"][result["ours"]], result["readers"][peer]
            cells += [f"{ours['seconds']:.2f} s", peer, f"{theirs['seconds']:.2f} s", f"{ratio:.2f}"]
            cells.append(f"{ours['cpu']:.2f} / {theirs['cpu']:.2f}")
            for figure, unit in (("requests", 1), ("bytes_sent", MIB), ("memory", MIB)):
                cells.append(f"{ours[figure] / unit:,.0f} / {theirs[figure] / unit:,.0f}")
        else:
            cells += ["no comparison", *[""] * 7]
        rows.append(f"| {' | '.join(cells)} |")
    legend = (
        "The ratio is the peer's time over warmfs's: above 1, warmfs is faster. "
        "Pairs are warmfs / peer, and peak memory is counted above the idle process."
    )
    return "\n".join([*rows, "", legend, ""])


def draw_chart(results: dict[str, Result], path: Path) -> None:
    import matplotlib
    from matplotlib.figure import Figure

    contests = [(best[1], f"{name} ({best[0]})") for name, result in results.items() if (best := contest(result))]
    if not contests:
        raise SystemExit("Nothing to chart: no workload has a time for both warmfs and a peer.")
    ratios, labels = zip(*sorted(contests), strict=True)
    figure = Figure(figsize=(8, 1.2 + 0.28 * len(ratios)), layout="constrained")
    axes = figure.subplots()
    colours = ["#2b7bba" if ratio >= 1 else "#d9730d" for ratio in ratios]
    bars = axes.barh(labels, [ratio - 1 for ratio in ratios], left=1, color=colours)
    axes.bar_label(bars, [f"{ratio:.2f}" for ratio in ratios], padding=3)
    axes.axvline(1, color="black", linewidth=0.8)
    axes.set_xscale("log", base=2)
    axes.set_xlim(min(1, ratios[0]) / 1.5, max(1, ratios[-1]) * 1.5)
    axes.xaxis.set_major_formatter("{x:g}")
    axes.set_xlabel("Best peer's time / warmfs's time (above 1, warmfs is faster)")
    axes.spines[["top", "right"]].set_visible(False)
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "warmfs"}):  # small, and the same each time
        figure.savefig(path, format="svg", metadata={"Date": None})
