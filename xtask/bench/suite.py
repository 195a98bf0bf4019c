"""Every job that has a target, each beside its peer."""

import json
import sys
from collections.abc import Iterator
from dataclasses import asdict, dataclass

import cores
import database_to_hudi
import databases
import fan_out
import formats
import kafka_to_hbase
import kafka_to_hudi
import kafka_to_iceberg
import kudu_to_kudu
import shaping
from measure import Figures
from report import Outcome, Spreads, cell, medians, print_table, ratios, spreads, verdicts

JOBS = [
    "hudi",
    "compaction",
    "uuid",
    "iceberg",
    "cores",
    "shaping",
    "hbase",
    "kudu",
    "postgres",
    "mysql",
    "fan-out",
    "formats",
]
FIGURES = {"events_per_s": "Events/s", "cpu_s": "CPU s", "peak_rss_mb": "Peak MB"}


@dataclass
class Comparison:
    job: str
    peer_name: str
    events: int
    anabranch: Figures
    peer: Figures
    floor_events_per_s: float | None
    # Anabranch's medians divided by the peer's.
    ratio: Figures
    spread: Spreads
    targets: Figures

    def cells(self) -> list[str]:
        figures = [cell(side[name]) for name in FIGURES for side in [self.anabranch, self.peer]]
        judged = verdicts(self.ratio, self.spread, self.targets)
        return [self.job, self.peer_name, cell(self.events), cell(self.floor_events_per_s), *figures, *judged]


def judge(job: str, peer_name: str, outcome: Outcome, **targets: float) -> Comparison:
    """The targets are the least ratio of the rates, and the greatest of CPU time and of memory."""
    runs = [[{name: run[name] for name in FIGURES} for run in side] for side in [outcome.ours, outcome.peer]]
    ours, peer = map(medians, runs)
    ratio = ratios(ours, peer)
    return Comparison(job, peer_name, outcome.events, ours, peer, outcome.floor, ratio, spreads(*runs), targets)


def compare(job: str, binary: str, events: int, runs: int) -> Iterator[Comparison]:
    match job:
        case "hudi":
            outcome = kafka_to_hudi.compare(binary, events, runs)
            yield judge("Kafka to Hudi", "Spark", outcome, events_per_s=14, cpu_s=1 / 22, peak_rss_mb=1 / 12)
        case "compaction":
            outcome = kafka_to_hudi.compare(binary, events, runs, compact=True)
            yield judge("Hudi with compaction", "Spark", outcome, events_per_s=8)
        case "uuid":
            outcome = kafka_to_hudi.compare(binary, events, runs, has_uuids=True)
            yield judge("Hudi with UUID keys", "Spark, global index", outcome, events_per_s=10)
        case "iceberg":
            outcome = kafka_to_iceberg.compare(binary, events, runs)
            yield judge("Hudi beside Iceberg", "Flink, a stand-in", outcome, events_per_s=4, cpu_s=1 / 6)
        case "cores":
            alone, with_broker = cores.compare(binary, events, runs)
            yield judge("Hudi on two cores", "One core", alone, events_per_s=1.8)
            yield judge("Hudi on two cores", "One core, with the broker", with_broker)
        case "shaping":
            outcome = shaping.compare(binary, events, runs)
            yield judge("Hudi with expressions", "Without", outcome, events_per_s=1 / 1.2, cpu_s=1.2)
        case "hbase":
            outcome = kafka_to_hbase.compare(binary, events, runs)
            yield judge("Kafka to HBase", "Flink", outcome, events_per_s=1.8, cpu_s=1 / 7, peak_rss_mb=1 / 4)
        case "kudu":
            outcome = kudu_to_kudu.compare(binary, events, runs)
            yield judge("Kudu to Kudu", "kudu table copy", outcome, events_per_s=1.7, cpu_s=1 / 3)
        case "postgres" | "mysql":
            kind = databases.Postgres if job == "postgres" else databases.MySql
            for phase, outcome in database_to_hudi.compare(kind, binary, events, runs).items():
                yield judge(f"{kind.NAME} {phase}", "Flink CDC", outcome, events_per_s=5, cpu_s=1 / 10)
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
