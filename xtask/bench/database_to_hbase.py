"""The time from a commit in a database until HBase shows its row, with the preset `low-latency`."""

import json
import os
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path

import servers
from databases import Database
from files import work_folder
from measure import Figures
from report import Report

# At the lower rate a flush waits for its interval, and at the higher one it comes when the buffer is full.
COMMITS_PER_S = [50, 500]


def latency(database: Database, zookeeper: str, command: list[str], job: Path, rate: int, seconds: int) -> Figures:
    print(f"Latency at {rate} commits a second", file=sys.stderr)
    table = job.stem
    database.create_table(table)
    sink = {"type": "hbase", "zookeeper.quorum": zookeeper, "table-name": table, "family": "cf", "create-table": True}
    config = {
        "name": table,
        "state": "./state",
        "source": database.source(),
        "tables": {table: {}},
        "sinks": {"serving": sink | {"preset": "low-latency"}},
    }
    job.write_text(json.dumps(config))
    # This row makes the first run create HBase's table. The rows that are timed then all come through the log.
    database.execute(f"INSERT INTO {table} (id) VALUES (0)")
    quiet = os.environ | {"ANABRANCH_LOG": "warn"}
    subprocess.run([*command, str(job), "--once"], cwd=job.parent, env=quiet, check=True)
    with subprocess.Popen([*command, str(job)], cwd=job.parent, env=quiet) as running:
        try:
            probe = ["CommitLatency", zookeeper, table, rate, seconds, *database.client()]
            figures: Figures = json.loads(servers.call("flink", "java", "hbase", *probe))
        finally:
            running.kill()
    return figures


def latencies(kind: type[Database], binary: str, seconds: int, settings: Sequence[str]) -> Report:
    servers.call("flink", "install", "hbase")
    command = [binary, "run", *(f"--set={setting}" for setting in settings)]
    with work_folder() as folder, kind.started() as database, servers.started("hbase") as zookeeper:
        return {
            f"Into HBase, {rate} commits a second": latency(
                database, zookeeper, command, folder / f"orders_{rate}.json", rate, seconds
            )
            for rate in COMMITS_PER_S
        }
