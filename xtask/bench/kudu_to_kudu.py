"""Kudu to Kudu: the same table through Anabranch and through `kudu table copy`, with the checksums compared."""

import json
import re
import subprocess
import sys
import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from tempfile import mkdtemp

import servers
from files import work_folder
from measure import CORES, Figures, cost, cpu_s_so_far, measured
from report import Outcome, Report, medians, print_report, ratio_rows

TABLE = "orders"
FLAGS = ["1", "--memory_limit_hard_bytes=4294967296", "--block_cache_capacity_mb=512"]
# Buffers this large, of updates to rows on disk, can take a server longer than the default timeout.
TUNED = ["sinks.copy.writer.maxBufferSize=10000", "sinks.copy.writer.operationTimeout=10min", "source.safety-margin=0"]
CLI = [servers.script("kudu"), "cli"]

# The figures of each run, by the program and its settings.
Runs = dict[str, list[Figures]]


@dataclass
class Cluster:
    """One master and one tablet server."""

    masters: str
    tablet_server: str
    pids: list[int]

    def cpu_s(self) -> float:
        return sum(map(cpu_s_so_far, self.pids))

    def settle(self) -> None:
        """Has the tablet server write its rows to disk, and waits until it is idle."""
        for flag in ["flush_threshold_mb", "flush_threshold_secs"]:
            servers.call("kudu", "cli", "tserver", "set_flag", self.tablet_server, flag, 1)
        for _ in range(600):
            before = self.cpu_s()
            time.sleep(2)
            if self.cpu_s() - before < 0.1:
                return
        sys.exit("the tablet server does not come to rest")

    def checksum(self) -> int:
        """The same for the same rows, however they are partitioned."""
        scan = ["--checksum_scan", "--sections=CHECKSUM_RESULTS", f"--tables={TABLE}"]
        # It exits with an error for the unsafe flags that a test cluster has.
        printed = subprocess.run([*CLI, "cluster", "ksck", self.masters, *scan], capture_output=True, text=True).stdout
        total = sum(map(int, re.findall(r"Checksum: (\d+)", printed)))
        return total or sys.exit(f"`kudu cluster ksck` gave no checksum:\n{printed}")


@contextmanager
def cluster(role: str) -> Iterator[Cluster]:
    instance = f"{servers.INSTANCE}-{role}"
    with servers.started("kudu", *FLAGS, instance=instance) as masters:
        # Each line has a name, a port, a web port and a pid.
        master, tablet_server = (line.split() for line in servers.call("kudu", "daemons", instance).splitlines())
        yield Cluster(masters, f"127.0.0.1:{tablet_server[1]}", [int(master[3]), int(tablet_server[3])])


class Copy:
    """A new cluster, and a job without a checkpoint. Whoever copies the source's table creates it there first."""

    def __init__(self, source: Cluster, sink: Cluster, folder: Path) -> None:
        self.source = source
        self.sink = sink
        self.peer = [*CLI, "table", "copy", source.masters, TABLE, sink.masters]
        config = {
            "state": "./state",
            "source": {"type": "kudu", "masters": source.masters},
            "tables": {TABLE: {}},
            "sinks": {"copy": {"type": "kudu", "masters": sink.masters, "create-table": True}},
        }
        self.job = Path(mkdtemp(dir=folder), "job.json")
        self.job.write_text(json.dumps(config))

    def with_peer(self, rows: int, threads: int) -> Figures:
        return self._measure(rows, *self.peer, "--write_type=upsert", f"--num_threads={threads}")

    def with_anabranch(self, rows: int, binary: str, settings: Sequence[str]) -> Figures:
        return self._measure(rows, binary, "run", self.job, "--once", *(f"--set={setting}" for setting in settings))

    def _measure(self, rows: int, *command: object) -> Figures:
        source_before = self.source.cpu_s()
        sink_before = self.sink.cpu_s()
        figures = measured(*command)
        figures["source_cpu_s"] = self.source.cpu_s() - source_before
        figures["sink_cpu_s"] = self.sink.cpu_s() - sink_before
        if self.sink.checksum() != self.source.checksum():
            sys.exit(f"the sink differs from the source after {command}")
        return {"rows": rows} | cost(rows, figures) | figures


def diff_cycles(copy: Copy, binary: str, rows: int, settings: Sequence[str]) -> Iterator[tuple[str, Figures]]:
    copy.sink.settle()
    for percent in [0, 1, 10]:
        if percent:
            servers.call("kudu", "oracle", "change-orders", copy.source.masters, TABLE, rows, 100 // percent)
            copy.source.settle()
        yield f"Diff cycle, {percent}% changed", copy.with_anabranch(rows * percent // 100, binary, settings)


def measure(
    binary: str, rows: int, runs: int, threads: list[int], with_diffs: bool, settings: list[str]
) -> tuple[Runs, Report]:
    """Returns the snapshots and the diff cycles."""
    results: Runs = defaultdict(list)
    diffs: Report = {}
    with cluster("source") as source, work_folder() as folder:
        servers.call("kudu", "oracle", "create-orders", source.masters, TABLE, rows)
        source.settle()
        for number in range(1, runs + 1):
            for count in threads:
                with cluster("sink") as sink:
                    copy = Copy(source, sink, folder)
                    results[f"kudu table copy, {count} thread(s)"].append(copy.with_peer(rows, count))
            with cluster("sink") as sink:
                results["Anabranch, default"].append(Copy(source, sink, folder).with_anabranch(rows, binary, []))
            with cluster("sink") as sink:
                copy = Copy(source, sink, folder)
                results["Anabranch, tuned"].append(copy.with_anabranch(rows, binary, TUNED + settings))
                # The diff cycles go on from the last run's sink and checkpoint.
                if with_diffs and number == runs:
                    diffs = dict(diff_cycles(copy, binary, rows, TUNED + settings))
    return results, diffs


def fastest_peer(snapshots: Runs) -> list[Figures]:
    peers = (runs for name, runs in snapshots.items() if name.startswith("kudu"))
    return min(peers, key=lambda runs: medians(runs)["wall_s"])


def compare(binary: str, rows: int, runs: int) -> Outcome:
    """With the default settings. The floor is the rate at which the two clusters alone would fill the cores."""
    snapshots, _ = measure(binary, rows, runs, threads=[2, 4], with_diffs=False, settings=[])
    ours = snapshots["Anabranch, default"]
    servers_cpu_s = medians(ours)["source_cpu_s"] + medians(ours)["sink_cpu_s"]
    return Outcome(rows, ours, fastest_peer(snapshots), rows * CORES / servers_cpu_s)


def run(
    binary: str, rows: int, runs: int, threads: list[int], no_diffs: bool, settings: list[str], as_json: bool
) -> None:
    """Copies a Kudu table to another cluster, with Anabranch and with `kudu table copy`."""
    snapshots, diffs = measure(binary, rows, runs, threads, not no_diffs, settings)
    report = {name: medians(figures) for name, figures in snapshots.items()} | diffs
    for name in ["Anabranch, default", "Anabranch, tuned"]:
        report |= ratio_rows(f"{name} / the fastest peer", snapshots[name], fastest_peer(snapshots))
    checked = "After every run, the checksums of both clusters agreed."
    print_report(f"Medians of {runs} run(s) for snapshots, and one run of each diff cycle.\n{checked}", report, as_json)
