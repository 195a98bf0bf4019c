"""How a group of workers divides a steady load into Hudi, HBase and Kudu, and what that costs."""

import json
import os
import re
import subprocess
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

from servers import started
from steady_job import WAIT_LIMIT_S, Job, Load, Sinks, hbase_and_kudu
from topics import PARTITIONS


@dataclass
class Share:
    changes: dict[str, int]
    cpu_s: float
    peak_mb: float


class Worker:
    def __init__(self, job: Job, number: int) -> None:
        self.log = job.folder / f"log-{number}"
        settings = [f"cluster.group={job.load.topic}", "source.properties.heartbeat.interval.ms=300"]
        with self.log.open("w") as file:
            self.process = subprocess.Popen(job.command("run", *(f"--set={s}" for s in settings)), stderr=file)

    def partitions(self) -> int:
        return int([0, *re.findall(r"has assigned (\d+)", self.log.read_text())][-1])

    def await_end(self) -> Share:
        _, status, usage = os.wait4(self.process.pid, 0)
        self.process.returncode = os.waitstatus_to_exitcode(status)
        if status != 0:
            sys.exit(f"a worker failed:\n{self.log.read_text()[-4000:]}")
        written = re.findall(r"sink (\w+), table \w+: ([\d,]+) change", self.log.read_text())
        changes = {sink: int(count.replace(",", "")) for sink, count in written}
        return Share(changes, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024)


def wait_until(what: str, condition: Callable[[], bool]) -> None:
    deadline = time.monotonic() + WAIT_LIMIT_S
    while not condition():
        if time.monotonic() > deadline:
            sys.exit(f"the workers did not reach {what}")
        time.sleep(0.5)


def has_caught_up(job: Job) -> bool:
    tables = json.loads(subprocess.check_output(job.command("status", "--format=json")))["tables"]
    return all(table["lag_records"] == 0 for table in tables)


def measure(job: Job, count: int, seconds: int) -> list[Share]:
    workers = [Worker(job, number) for number in range(count)]
    try:
        wait_until("equal parts", lambda: all(worker.partitions() == PARTITIONS // count for worker in workers))
        with job.load.flowing():
            time.sleep(seconds)
        wait_until("the end of the topic", lambda: has_caught_up(job))
    finally:
        for worker in workers:
            worker.process.terminate()
    shares = [worker.await_end() for worker in workers]
    job.check()
    return shares


def compare_groups(binary: str, broker: str, other_sinks: Sinks, rate: int, seconds: int) -> None:
    print("| Workers | Hudi's writers | Events | Each worker's part of Hudi, % | HBase | Kudu | CPU s | Peak MB |")
    print("|---" * 8 + "|")
    for number, (count, is_concurrent) in enumerate([(1, True), (2, True), (4, True), (4, False)]):
        mode = "NON_BLOCKING_CONCURRENCY_CONTROL" if is_concurrent else "SINGLE_WRITER"
        hudi = {"path": "./lake", "hoodie.write.table.version": 9, "hoodie.write.concurrency.mode": mode}
        sinks: Sinks = {
            "hudi": hudi | {"commit-interval": "5s", "compaction.delta_commits": 5 * count if is_concurrent else 5},
            **other_sinks,
        }
        with TemporaryDirectory() as folder:
            load = Load(broker, f"run_{number}", rate)
            shares = measure(Job(binary, Path(folder, load.topic), load, sinks), count, seconds)
        parts = [", ".join(f"{100 * s.changes.get(sink, 0) / load.sent:.0f}" for s in shares) for sink in sinks]
        cpu = ", ".join(f"{share.cpu_s:.1f}" for share in shares)
        figures = [count, count if is_concurrent else 1, f"{load.sent:,}", *parts, cpu]
        print(f"| {' | '.join(map(str, figures))} | {max(share.peak_mb for share in shares):.0f} |", flush=True)
    print("\nAfter each run, every sink equals the model.")


def run(binary: str, rate: int, seconds: int) -> None:
    """Runs one job as 1, 2 and 4 workers of a group, and measures each one's part."""
    with started("kafka") as broker, started("hbase") as zookeeper, started("kudu") as masters:
        compare_groups(binary, broker, hbase_and_kudu(zookeeper, masters), rate, seconds)
