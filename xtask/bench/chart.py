"""Draws the rate and the CPU time of each job against an outside peer, as SVG.

cargo xtask bench --json | chart.py > docs/images/performance.svg
"""

import json
import sys
from collections.abc import Iterator
from html import escape
from typing import Any

PEERS = ["Spark", "Spark, global index", "Flink", "Flink, a stand-in", "Flink CDC", "kudu table copy"]
PANELS = [("events_per_s", "Events a second", ",.0f", 290), ("cpu_s", "CPU seconds", ".1f", 590)]
BAR_WIDTH, JOB_HEIGHT, TOP = 210, 56, 44


def text(x: float, y: int, words: str, more: str = "") -> str:
    return f'<text x="{x:.0f}" y="{y}"{more}>{escape(words)}</text>'


def shapes(jobs: list[Any]) -> Iterator[str]:
    for _, title, _, x in PANELS:
        yield text(x, 26, title, ' font-weight="bold"')
    for number, job in enumerate(jobs):
        top = TOP + number * JOB_HEIGHT
        yield text(14, top + 23, job["job"], ' font-weight="bold"')
        sides = [("anabranch", "Anabranch", "#0b6e99", top), ("peer", job["peer_name"], "#aab2ba", top + 20)]
        for side, name, colour, y in sides:
            yield text(282, y + 13, name, ' text-anchor="end"')
            for figure, _, style, x in PANELS:
                width = BAR_WIDTH * job[side][figure] / max(job["anabranch"][figure], job["peer"][figure])
                yield f'<rect x="{x}" y="{y}" width="{width:.0f}" height="17" fill="{colour}"/>'
                yield text(x + width + 6, y + 13, format(job[side][figure], style))


def main() -> None:
    jobs = [job for job in json.load(sys.stdin) if job["peer_name"] in PEERS]
    size = f'width="860" height="{TOP + len(jobs) * JOB_HEIGHT}"'
    print(f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" font-size="13" fill="#1f2328">')
    print(f'<rect {size} fill="#fff"/>', *shapes(jobs), "</svg>", sep="\n")


if __name__ == "__main__":
    main()
