"""Medians, ratios and targets, and the tables that show them."""

import json
from dataclasses import dataclass
from statistics import median

from measure import Figures

# A table: the figures of each row, by its label.
Report = dict[str, Figures]
# The lowest and the highest value of each ratio.
Spreads = dict[str, tuple[float, float]]


@dataclass
class Outcome:
    """What one job cost beside its peer, with every result checked."""

    events: int
    # The figures of each run. The two sides took turns.
    ours: list[Figures]
    peer: list[Figures]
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


def spreads(ours: list[Figures], peer: list[Figures]) -> Spreads:
    """The lowest and the highest ratio of a run to the peer's run beside it. A single run shows no spread.

    >>> spreads([{"cpu_s": 2}, {"cpu_s": 9}, {"cpu_s": 4}], [{"cpu_s": 4}, {"cpu_s": 6}, {"cpu_s": 16}])
    {'cpu_s': (0.25, 1.5)}
    >>> spreads([{"cpu_s": 2}], [{"cpu_s": 4}])
    {}
    """
    of_runs = [ratios(*pair) for pair in zip(ours, peer, strict=True)]
    by_name = {name: [run[name] for run in of_runs if name in run] for name in of_runs[0]}
    return {name: (min(found), max(found)) for name, found in by_name.items() if len(found) > 1}


def ratio_rows(label: str, ours: list[Figures], peer: list[Figures]) -> Report:
    """The ratios of the medians, and their spread."""
    rows = {label: ratios(medians(ours), medians(peer))}
    for name, (lowest, highest) in spreads(ours, peer).items():
        rows.setdefault(f"{label}, lowest", {})[name] = lowest
        rows.setdefault(f"{label}, highest", {})[name] = highest
    return rows


def verdicts(ratios: Figures, spreads: Spreads, targets: Figures) -> list[str]:
    """A rate has to be above its target, and a cost below.

    >>> found = {"events_per_s": 3, "cpu_s": 0.5, "peak_rss_mb": 1}
    >>> verdicts(found, {"events_per_s": (2.5, 4)}, {"events_per_s": 2, "cpu_s": 0.25})
    ['3.000 (2.500 to 4.000), meets 2.000', '0.500, MISSES 0.250', '1.000']
    """

    def spread(name: str) -> str:
        return " ({:.3f} to {:.3f})".format(*spreads[name]) if name in spreads else ""

    def verdict(name: str) -> str:
        if name not in targets:
            return ""
        is_met = ratios[name] >= targets[name] if name == "events_per_s" else ratios[name] < targets[name]
        return f", {'meets' if is_met else 'MISSES'} {targets[name]:.3f}"

    return [f"{ratio:.3f}{spread(name)}{verdict(name)}" for name, ratio in ratios.items()]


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
