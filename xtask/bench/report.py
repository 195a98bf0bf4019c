"""Medians, ratios and targets, and the tables that show them."""

import json
from dataclasses import dataclass
from statistics import median

from measure import Figures

# A table: the figures of each row, by its label.
Report = dict[str, Figures]


@dataclass
class Outcome:
    """What one job cost beside its peer, with every result checked."""

    events: int
    ours: Figures
    peer: Figures
    # The most events in a second that the servers allow.
    floor: float | None = None


def medians(runs: list[Figures]) -> Figures:
    """
    >>> medians([{"wall_s": 900, "cpu_s": 1}, {"wall_s": 300, "cpu_s": 9}, {"wall_s": 100, "cpu_s": 5}])
    {'wall_s': 300, 'cpu_s': 5}
    """
    return {name: median(run[name] for run in runs) for name in runs[0]}


def ratios(ours: Figures, peer: Figures) -> Figures:
    return {name: figure / peer[name] for name, figure in ours.items() if peer.get(name)}


def verdicts(ratios: Figures, targets: Figures) -> list[str]:
    """A rate has to be above its target, and a cost below.

    >>> verdicts({"events_per_s": 3, "cpu_s": 0.5, "peak_rss_mb": 1}, {"events_per_s": 2, "cpu_s": 0.25})
    ['3.000, meets 2.000', '0.500, MISSES 0.250', '1.000']
    """

    def verdict(name: str) -> str:
        if name not in targets:
            return ""
        is_met = ratios[name] >= targets[name] if name == "events_per_s" else ratios[name] < targets[name]
        return f", {'meets' if is_met else 'MISSES'} {targets[name]:.3f}"

    return [f"{ratio:.3f}{verdict(name)}" for name, ratio in ratios.items()]


def cell(figure: float | None) -> str:
    if figure is None:
        return ""
    return f"{figure:,.0f}" if figure >= 100 else f"{figure:.3g}"


def print_table(headings: list[str], rows: list[list[str]]) -> None:
    """As Markdown, with the columns aligned for a terminal."""
    widths = [max(map(len, column)) for column in zip(headings, *rows, strict=True)]
    for row in [headings, ["-" * width for width in widths], *rows]:
        print("|", " | ".join(map(str.ljust, row, widths)), "|")


def print_report(title: str, report: Report, as_json: bool) -> None:
    if as_json:
        print(json.dumps(report, indent=2))
        return
    names = list(dict.fromkeys(name for figures in report.values() for name in figures))
    print(f"{title}\n")
    print_table(["", *names], [[label, *(cell(row.get(name)) for name in names)] for label, row in report.items()])
