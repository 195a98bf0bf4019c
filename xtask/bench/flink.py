"""Runs a Flink SQL job on the `orders` workload."""

import json
import subprocess
import sys
from pathlib import Path

import orders
import servers
from measure import CORES, Figures

TYPED_COLUMNS = ", ".join(f"`{name}` {kind}" for name, kind in orders.COLUMNS.items())


def prepare(sink: str, folder: Path, broker: str, key: str, statements: str) -> list[str]:
    """Returns the command that runs `statements` in `folder`. They read the table `changes`, which has this `key`."""
    (folder / "job.sql").write_text(f"""\
CREATE TABLE changes (id BIGINT, {TYPED_COLUMNS}, PRIMARY KEY ({key}) NOT ENFORCED) WITH (
  'connector' = 'kafka', 'topic' = 'orders', 'format' = 'debezium-json',
  'properties.bootstrap.servers' = '{broker}', 'properties.group.id' = 'flink',
  'scan.startup.mode' = 'earliest-offset', 'scan.bounded.mode' = 'latest-offset');
{statements}""")
    # Anabranch uses every core, so Flink gets them too.
    return [servers.script("flink"), "java", sink, "FlinkSql", str(CORES)]


def rate(folder: Path, events: int) -> Figures:
    """By the job's own time, which leaves out the start of the JVM and planning."""
    return {"events_per_s": events / float((folder / "job.seconds").read_text())}


def check_iceberg(table: Path, expected: str) -> None:
    """Exits unless the rows that Iceberg's own reader finds have this digest."""
    dump = [servers.script("flink"), "java", "iceberg", "Dump", str(table)]
    with subprocess.Popen(dump, cwd=table, stdout=subprocess.PIPE) as reader:
        found = orders.digest(map(json.loads, reader.stdout or []))
    if reader.returncode or found != expected:
        sys.exit(f"Flink's table has {found}; the model has {expected}")
