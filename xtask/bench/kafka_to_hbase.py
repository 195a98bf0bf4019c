"""Kafka into HBase: the same topic through Anabranch and through Flink, with both results checked."""

import json
import os
import subprocess
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from pathlib import Path
from tempfile import mkdtemp

import files
import flink
import hbase_model
import orders
import servers
import topics
from measure import CORES, Figures, cost, cpu_s_so_far, measured
from report import Outcome, Report, medians, print_report, ratios

BUFFERS: dict[str, dict[str, str | int]] = {
    "default": {"max-size": "2mb", "max-rows": 1000, "interval": "1s"},
    "large": {"max-size": "16mb", "max-rows": 8000, "interval": "10s"},
}
PRESETS = ["low-latency", "balanced", "high-throughput"]
REGIONS = 4
WARM_UP_S = 12
QUIET = os.environ | {"ANABRANCH_LOG": "warn"}


@dataclass
class Task:
    """The work that both sides do. Each HBase table has the name of its topic."""

    binary: str
    settings: Sequence[str]
    broker: str
    zookeeper: str
    events: int
    folder: Path

    def warm_up(self) -> None:
        """The first run would otherwise pay for the compilation of the region server's code."""
        print("Warming HBase up", file=sys.stderr)
        with self._orders_table():
            # Without `--foreground`, the signal is sent twice.
            timeout = ["timeout", "--foreground", "--preserve-status", str(WARM_UP_S)]
            subprocess.run([*timeout, *self._anabranch("orders", {})], env=QUIET, check=True)

    def run_anabranch(self, buffers: str) -> Figures:
        print(f"Anabranch, {buffers} buffers", file=sys.stderr)
        command = self._anabranch("orders", {"sink.buffer-flush": BUFFERS[buffers]})
        figures = self._measure([*command, "--once"], self.folder)
        if figures["undeleted"]:
            sys.exit(f"Anabranch has left deleted rows readable: {figures}")
        return figures

    def run_flink(self, buffers: str) -> Figures:
        """Flink is known to leave deleted rows readable, so those are only counted."""
        print(f"Flink, {buffers} buffers", file=sys.stderr)
        names = ", ".join(f"`{name}`" for name in orders.COLUMNS)
        flush = ", ".join(f"'sink.buffer-flush.{key}' = '{value}'" for key, value in BUFFERS[buffers].items())
        folder = Path(mkdtemp(dir=self.folder))
        statements = f"""\
CREATE TABLE orders (id BIGINT, cf ROW<{flink.TYPED_COLUMNS}>, PRIMARY KEY (id) NOT ENFORCED) WITH (
  'connector' = 'hbase-2.2', 'table-name' = 'orders', 'zookeeper.quorum' = '{self.zookeeper}', {flush});
INSERT INTO orders SELECT id, ROW({names}) FROM changes;
"""
        figures = self._measure(flink.prepare("hbase", folder, self.broker, "id", statements), folder)
        return figures | flink.rate(folder, self.events)

    def latency(self, preset: str, seconds: int) -> Figures:
        """From Kafka to a readable row, at 1,000 events a second. The preset also names the topic."""
        print(f"Latency of {preset}", file=sys.stderr)
        topics.create(self.broker, preset)
        probe = ["Latency", self.broker, preset, self.zookeeper, preset, topics.orders_file(self.events), seconds]
        command = self._anabranch(preset, {"preset": preset})
        with self._table(preset, last_id=seconds * 1000), subprocess.Popen(command, env=QUIET) as job:
            try:
                figures: Figures = json.loads(servers.call("flink", "java", "hbase", *probe))
            finally:
                job.kill()
        return figures

    def _anabranch(self, topic: str, more: Mapping[str, object]) -> list[str]:
        """The command of a new job, since an earlier job's checkpoint would leave it nothing to do."""
        source = {"type": "kafka", "topic": topic, "format": "debezium-json"}
        sink = {"type": "hbase", "zookeeper.quorum": self.zookeeper, "table-name": topic, "family": "cf"}
        config = {
            "state": "./state",
            "source": source | {"properties.bootstrap.servers": self.broker},
            "tables": {"orders": {"from": topic, "key": ["id"], "columns": {"id": "bigint"} | orders.COLUMNS}},
            "sinks": {"serving": {**sink, "commit-interval": "10s", **more}},
        }
        job = Path(mkdtemp(dir=self.folder), "job.json")
        job.write_text(json.dumps(config))
        return [self.binary, "run", str(job), *(f"--set={setting}" for setting in self.settings)]

    def _measure(self, command: list[str], folder: Path) -> Figures:
        model = files.cached(f"{topics.orders_file(self.events).stem}.hbase-digests", hbase_model.digests(self.events))
        region_server = int(servers.call("hbase", "pid", servers.INSTANCE, "rs1"))
        with self._orders_table():
            before = cpu_s_so_far(region_server)
            figures = cost(self.events, measured(*command, folder=folder))
            figures["hbase_cpu_s"] = cpu_s_so_far(region_server) - before
            check = ["Check", self.zookeeper, "orders", model]
            rows: Figures = json.loads(servers.call("flink", "java", "hbase", *check))
        if not rows["right"] or rows["missing"] or rows["different"]:
            sys.exit(f"the table differs from the model: {rows}")
        return figures | rows

    def _orders_table(self) -> AbstractContextManager[None]:
        # 70% of the events make a new id.
        return self._table("orders", last_id=self.events * 7 // 10)

    @contextmanager
    def _table(self, table: str, last_id: int) -> Iterator[None]:
        """A table with the family `cf`, whose regions share the ids equally."""
        splits = ",".join(f"{last_id * region // REGIONS:016x}" for region in range(1, REGIONS))
        self._ask_hbase(f"{table} create cf {splits}")
        yield
        # Otherwise its flushes and compactions would fall into the next run.
        self._ask_hbase(f"{table} drop")

    def _ask_hbase(self, request: str) -> None:
        if (answer := servers.call("hbase", "oracle", stdin=f"{self.zookeeper} {request}\n")) != "ok":
            sys.exit(f"`{request}`: {answer}")


@contextmanager
def prepared(binary: str, events: int, settings: Sequence[str]) -> Iterator[Task]:
    servers.call("flink", "install", "hbase")
    with (
        servers.started("kafka") as broker,
        servers.started("hbase", "--heap=4g") as zookeeper,
        files.work_folder() as folder,
    ):
        topics.load_orders(broker, events)
        task = Task(binary, settings, broker, zookeeper, events, folder)
        task.warm_up()
        yield task


def compare(binary: str, events: int, runs: int) -> Outcome:
    """The floor is the rate at which HBase alone would fill the cores."""
    ours, peer = [], []
    with prepared(binary, events, settings=[]) as task:
        for _ in range(runs):
            # Whoever comes second finds the server warmer, and that is to be Flink.
            ours.append(task.run_anabranch("default"))
            peer.append(task.run_flink("default"))
    return Outcome(events, ours, peer, events * CORES / medians(ours)["hbase_cpu_s"])


def run(
    binary: str,
    events: int,
    buffers: list[str],
    latency_seconds: int,
    no_peer: bool,
    settings: list[str],
    as_json: bool,
) -> None:
    """Replicates the `orders` workload from Kafka into HBase, with Anabranch and with Flink, and measures latency."""
    report: Report = {}
    with prepared(binary, events, settings) as task:
        for size in buffers:
            ours = report[f"Anabranch, {size} buffers"] = task.run_anabranch(size)
            if not no_peer:
                peer = report[f"Flink, {size} buffers"] = task.run_flink(size)
                report[f"Anabranch / Flink, {size} buffers"] = ratios(ours, peer)
        if latency_seconds:
            report |= {f"Latency of {preset}": task.latency(preset, latency_seconds) for preset in PRESETS}
    print_report(f"{events} events, {CORES} cores, one run.", report, as_json)
