"""Kafka into Hudi: the same topic through Anabranch and through Spark, with both results checked."""

import json
import math
import shutil
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

import servers
import topics
from files import work_folder
from measure import CORES, Figures, cost, measured
from report import Outcome, Report, medians, print_report, ratio_rows

COMMITS = 10
COMMITS_PER_COMPACTION = 5
# Those of Spark that keep a key unique across partitions, as Anabranch does. The first is the default.
GLOBAL_INDEXES = ["global-simple", "record"]


@dataclass
class Task:
    """The work that both sides do."""

    broker: str
    folder: Path
    events: int
    # Commits between compactions, or 0 for none.
    compact_every: int
    # The keys are UUIDs, and updates are spread over the whole table.
    has_uuids: bool
    tables: list[Path] = field(default_factory=list)

    @property
    def commit_rows(self) -> int:
        return math.ceil(self.events / COMMITS)

    def new_table(self, side: str) -> Path:
        self.tables.append(self.folder / f"{side.lower()}-{len(self.tables) + 1}")
        print(f"{side}, into {self.tables[-1].name}", file=sys.stderr)
        return self.tables[-1]

    def run_anabranch(
        self, binary: str, settings: Sequence[str] = (), before: Sequence[str] = (), side: str = "Anabranch"
    ) -> Figures:
        """`before` is a command that starts the job. `side` names the table, which tells the check what to expect."""
        table = self.new_table(side)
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
        figures = measured(*before, binary, "run", job, "--once", *(f"--set={s}" for s in settings), folder=self.folder)
        return cost(self.events, figures) | {"bytes_on_disk": bytes_on_disk(table)}

    def run_spark(self, global_index: str) -> Figures:
        table = self.new_table("Spark")
        places = ["--broker", self.broker, "--table", table, "--checkpoint", table.with_suffix(".checkpoint")]
        sizes = ["--commit-rows", self.commit_rows, "--compact-every", self.compact_every]
        index, id_type = (global_index, "string") if self.has_uuids else ("bucket", "long")
        figures = json.loads(servers.spark("spark_job.py", *places, *sizes, "--index", index, "--id-type", id_type))
        more = {"bytes_on_disk": bytes_on_disk(table), "warm_events_per_s": figures["warm_events_per_s"]}
        return cost(self.events, figures) | more

    def fetch_only(self) -> Figures:
        """The floor: the rate at which librdkafka fetches the events, with nothing done to them."""
        fetch = ["kcat", "-C", "-q", "-b", self.broker, "-t", "orders", "-o", "beginning", "-f", "", "-c", self.events]
        # A full queue would stop the fetching for a second.
        queue = ["-X", "queued.min.messages=10000000", "-X", "queued.max.messages.kbytes=2000000"]
        return {"events_per_s": self.events / measured(*fetch, *queue)["wall_s"]}

    def take_turns(
        self, binary: str, runs: int, global_index: str | None, settings: Sequence[str] = ()
    ) -> tuple[list[Figures], list[Figures], list[Figures]]:
        """The figures of the floor, of Anabranch and of Spark, which runs only with a `global_index`."""
        fetches, ours, spark = [], [], []
        for _ in range(runs):
            fetches.append(self.fetch_only())
            ours.append(self.run_anabranch(binary, settings))
            if global_index:
                spark.append(self.run_spark(global_index))
        return fetches, ours, spark

    def problems(self) -> Iterator[str]:
        """Every way in which a run did other work than the task asks."""
        compactions = COMMITS // self.compact_every if self.compact_every else 0
        keys = "uuid" if self.has_uuids else "rising"
        verdicts = json.loads(servers.spark("check_tables.py", self.events, keys, *self.tables))
        for table, wrong_rows in zip(self.tables, verdicts, strict=True):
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


@contextmanager
def prepared(events: int, compact: bool = False, has_uuids: bool = False) -> Iterator[Task]:
    """Loads the topic. At the end, checks every table that the task has written."""
    if not shutil.which("kcat"):
        sys.exit("the floor needs kcat")
    with work_folder() as folder:
        with servers.started("kafka") as broker:
            topics.load_orders(broker, events, has_uuids)
            task = Task(broker, folder, events, COMMITS_PER_COMPACTION if compact else 0, has_uuids)
            yield task
        print("Checking the tables with Spark", file=sys.stderr)
        if problems := list(task.problems()):
            sys.exit("\n".join(problems))


def compare(binary: str, events: int, runs: int, compact: bool = False, has_uuids: bool = False) -> Outcome:
    """Anabranch's rate stands against Spark's warm rate."""
    with prepared(events, compact, has_uuids) as task:
        fetches, ours, spark = task.take_turns(binary, runs, GLOBAL_INDEXES[0])
    warm_spark = [figures | {"events_per_s": figures["warm_events_per_s"]} for figures in spark]
    return Outcome(events, ours, warm_spark, medians(fetches)["events_per_s"])


def run(
    binary: str,
    events: int,
    runs: int,
    compact: bool,
    uuid: bool,
    global_index: str,
    no_peer: bool,
    settings: list[str],
    as_json: bool,
) -> None:
    """Replicates the `orders` workload from Kafka into Hudi, with Anabranch and with Spark."""
    with prepared(events, compact, uuid) as task:
        fetches, ours, spark = task.take_turns(binary, runs, None if no_peer else global_index, settings)
    sides = {"Anabranch": ours, "Spark": spark, "Fetching alone": fetches}
    report: Report = {side: medians(figures) for side, figures in sides.items() if figures}
    if not no_peer:
        # Anabranch's one rate stands against both of Spark's.
        with_both_rates = [figures | {"warm_events_per_s": figures["events_per_s"]} for figures in ours]
        report |= ratio_rows("Anabranch / Spark", with_both_rates, spark)
    keys = "UUID" if uuid else "rising"
    work = f"{events} events, {keys} keys, {COMMITS} commits, {'with' if compact else 'no'} compaction, {CORES} cores"
    checked = "Every table has the model's rows and the expected commits."
    print_report(f"{work}, medians of {runs} run(s).\n{checked}", report, as_json)
