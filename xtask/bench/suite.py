"""Every job that has a target, each beside its peer."""

import json
import sys
from collections.abc import Iterator
from dataclasses import asdict, dataclass

import fan_out
import formats
import kafka_to_hbase
import kafka_to_hudi
import kudu_to_kudu
from measure import Figures
from report import Outcome, cell, print_table, ratios, verdicts

JOBS = ["hudi", "compaction", "hbase", "kudu", "fan-out", "formats"]
FIGURES = {"events_per_s": "Events/s", "cpu_s": "CPU s", "peak_rss_mb": "Peak MB"}


@dataclass
class Comparison:
    job: str
    peer_name: str
    events: int
    anabranch: Figures
    peer: Figures
    floor_events_per_s: float | None
    # Anabranch's figures divided by the peer's.
    ratio: Figures
    targets: Figures

    def cells(self) -> list[str]:
        figures = [cell(side[name]) for name in FIGURES for side in [self.anabranch, self.peer]]
        judged = verdicts(self.ratio, self.targets)
        return [self.job, self.peer_name, cell(self.events), cell(self.floor_events_per_s), *figures, *judged]


def judge(job: str, peer_name: str, outcome: Outcome, **targets: float) -> Comparison:
    """The targets are the least ratio of the rates, and the greatest of CPU time and of memory."""
    ours, peer = ({name: side[name] for name in FIGURES} for side in [outcome.ours, outcome.peer])
    return Comparison(job, peer_name, outcome.events, ours, peer, outcome.floor, ratios(ours, peer), targets)


def compare(job: str, binary: str, events: int, runs: int) -> Iterator[Comparison]:
    match job:
        case "hudi":
            outcome = kafka_to_hudi.compare(binary, events, runs, compact=False)
            yield judge("Kafka to Hudi", "Spark", outcome, events_per_s=10, cpu_s=1 / 15, peak_rss_mb=1 / 8)
        case "compaction":
            outcome = kafka_to_hudi.compare(binary, events, runs, compact=True)
            yield judge("Hudi with compaction", "Spark", outcome, events_per_s=8)
        case "hbase":
            outcome = kafka_to_hbase.compare(binary, events, runs)
            yield judge("Kafka to HBase", "Flink", outcome, events_per_s=1.6, cpu_s=1 / 6, peak_rss_mb=1 / 4)
        case "kudu":
            outcome = kudu_to_kudu.compare(binary, events, runs)
            yield judge("Kudu to Kudu", "kudu table copy", outcome, events_per_s=1.5, cpu_s=1 / 3)
        case "fan-out":
            yield judge("Three sinks", "Three jobs", fan_out.compare(binary, events // 4, runs), cpu_s=0.8)
        case "formats":
            schemas, avro = formats.compare(binary, events // 4, runs)
            yield judge("Embedded schemas", "JSON without", schemas, events_per_s=0.5)
            yield judge("Avro", "JSON", avro, events_per_s=1)


def run(binary: str, events: int, runs: int, only: list[str], as_json: bool) -> None:
    """Measures every job beside its peer, against its target."""
    comparisons = []
    for job in only:
        for comparison in compare(job, binary, events, runs):
            # The whole takes long, and a later job may fail.
            print(*comparison.cells(), sep=" | ", file=sys.stderr)
            comparisons.append(comparison)
    if as_json:
        print(json.dumps(list(map(asdict, comparisons)), indent=2))
        return
    figures = [heading for ours in FIGURES.values() for heading in [ours, "The peer's"]]
    headings = ["Job", "Peer", "Events", "Floor, events/s", *figures, "Rate", "CPU", "Memory"]
    print_table(headings, [comparison.cells() for comparison in comparisons])
