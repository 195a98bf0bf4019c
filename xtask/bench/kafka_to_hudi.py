"""Kafka into Hudi: the same topic through Anabranch and through Spark, with both results checked."""

import json
import math
import shutil
import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import servers
import topics
from files import work_folder
from measure import CORES, Figures, cost, measured
from report import Outcome, Report, medians, print_report, ratios

COMMITS = 10
COMMITS_PER_COMPACTION = 5


@dataclass
class Task:
    """The work that both sides do."""

    broker: str
    events: int
    # Commits between compactions, or 0 for none.
    compact_every: int

    @property
    def commit_rows(self) -> int:
        return math.ceil(self.events / COMMITS)

    def run_anabranch(self, binary: str, settings: Sequence[str], table: Path) -> Figures:
        source = {"type": "kafka", "topic": "orders", "format": "debezium-json"}
        sink = {
            "type": "hudi",
            "path": str(table),
            "hoodie.datasource.write.partitionpath.field": "day",
            "hoodie.bucket.index.num.buckets": 4,
            "commit-rows": self.commit_rows,
            "commit-interval": "1h",
            "compaction.delta_commits": self.compact_every,
        }
        if self.compact_every:
            sink["compaction.mode"] = "synchronous"
        config = {
            "source": source | {"properties.bootstrap.servers": self.broker},
            "tables": {"orders": {"key": ["id"]}},
            "sinks": {"lake": sink},
        }
        job = table.with_suffix(".json")
        job.write_text(json.dumps(config))
        figures = measured(binary, "run", job, "--once", *(f"--set={s}" for s in settings), folder=table.parent)
        return cost(self.events, figures) | {"bytes_on_disk": bytes_on_disk(table)}

    def run_spark(self, table: Path) -> Figures:
        places = ["--broker", self.broker, "--table", table, "--checkpoint", table.with_suffix(".checkpoint")]
        sizes = ["--commit-rows", self.commit_rows, "--compact-every", self.compact_every]
        figures = json.loads(servers.spark("spark_job.py", *places, *sizes))
        more = {"bytes_on_disk": bytes_on_disk(table), "warm_events_per_s": figures["warm_events_per_s"]}
        return cost(self.events, figures) | more

    def fetch_only(self) -> Figures:
        """The floor: the rate at which librdkafka fetches the events, with nothing done to them."""
        fetch = ["kcat", "-C", "-q", "-b", self.broker, "-t", "orders", "-o", "beginning", "-f", "", "-c", self.events]
        # A full queue would stop the fetching for a second.
        queue = ["-X", "queued.min.messages=10000000", "-X", "queued.max.messages.kbytes=2000000"]
        return {"events_per_s": self.events / measured(*fetch, *queue)["wall_s"]}

    def problems(self, tables: list[Path]) -> Iterator[str]:
        """Every way in which a run did other work than the task asks."""
        compactions = COMMITS // self.compact_every if self.compact_every else 0
        verdicts = json.loads(servers.spark("check_tables.py", self.events, *tables))
        for table, wrong_rows in zip(tables, verdicts, strict=True):
            if wrong_rows:
                yield f"{table}: {wrong_rows}"
            for action, what, expected in [("deltacommit", "commits", COMMITS), ("commit", "compactions", compactions)]:
                if (count := completed_instants(table, action)) != expected:
                    yield f"{table}: {count} {what} instead of {expected}"


def completed_instants(table: Path, action: str) -> int:
    # Table version 8 moved the timeline into a folder of its own.
    newer = table / ".hoodie/timeline"
    timeline = newer if newer.is_dir() else table / ".hoodie"
    return len(list(timeline.glob(f"*.{action}")))


def bytes_on_disk(table: Path) -> int:
    """Leaves out the `.crc` files, which Hadoop adds on a local disk only."""
    return sum(path.stat().st_size for path in table.rglob("*") if path.is_file() and path.suffix != ".crc")


def measure(binary: str, events: int, runs: int, compact: bool, with_peer: bool, settings: Sequence[str]) -> Report:
    if not shutil.which("kcat"):
        sys.exit("the floor needs kcat")
    results: dict[str, list[Figures]] = {"Anabranch": [], "Spark": [], "Fetching alone": []}
    tables = []
    with work_folder() as folder:
        with servers.started("kafka") as broker:
            topics.load_orders(broker, events)
            task = Task(broker, events, COMMITS_PER_COMPACTION if compact else 0)
            for number in range(1, runs + 1):
                results["Fetching alone"].append(task.fetch_only())
                print(f"Run {number} of {runs}: Anabranch", file=sys.stderr)
                tables.append(folder / f"anabranch-{number}")
                results["Anabranch"].append(task.run_anabranch(binary, settings, tables[-1]))
                if with_peer:
                    print(f"Run {number} of {runs}: Spark", file=sys.stderr)
                    tables.append(folder / f"spark-{number}")
                    results["Spark"].append(task.run_spark(tables[-1]))
        print("Checking the tables with Spark", file=sys.stderr)
        if problems := list(task.problems(tables)):
            sys.exit("\n".join(problems))
    return {side: medians(figures) for side, figures in results.items() if figures}


def compare(binary: str, events: int, runs: int, compact: bool) -> Outcome:
    """Anabranch's rate stands against Spark's warm rate."""
    report = measure(binary, events, runs, compact, with_peer=True, settings=[])
    warm_spark = report["Spark"] | {"events_per_s": report["Spark"]["warm_events_per_s"]}
    return Outcome(events, report["Anabranch"], warm_spark, report["Fetching alone"]["events_per_s"])


def run(binary: str, events: int, runs: int, compact: bool, no_peer: bool, settings: list[str], as_json: bool) -> None:
    """Replicates the `orders` workload from Kafka into Hudi, with Anabranch and with Spark."""
    report = measure(binary, events, runs, compact, not no_peer, settings)
    if not no_peer:
        # Anabranch's one rate stands against both of Spark's.
        ours = report["Anabranch"] | {"warm_events_per_s": report["Anabranch"]["events_per_s"]}
        report["Anabranch / Spark"] = ratios(ours, report["Spark"])
    work = f"{events} events, {COMMITS} commits, {'with' if compact else 'no'} compaction, {CORES} cores"
    checked = "Every table has the model's rows and the expected commits."
    print_report(f"{work}, medians of {runs} run(s).\n{checked}", report, as_json)
