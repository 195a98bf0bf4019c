"""Times one job with three sinks, and three jobs with one each, on a backlog."""

import itertools
import os
from pathlib import Path
from tempfile import TemporaryDirectory

from measure import Figures, cost, measured
from report import Outcome
from servers import started
from steady_job import Job, Load, Sinks, hbase_and_kudu

# Each job writes tables of its own.
TABLE_NAMES = (f"run_{number}" for number in itertools.count())


def measure(binary: str, load: Load, sinks: Sinks) -> Figures:
    sinks = {name: settings | {"commit-interval": "10s"} for name, settings in sinks.items()}
    with TemporaryDirectory() as folder:
        job = Job(binary, Path(folder, next(TABLE_NAMES)), load, sinks)
        figures = measured(*job.command("run", "--once"))
        job.check()
    return figures


def compare(binary: str, events: int, runs: int) -> Outcome:
    together, apart = [], []
    with started("kafka") as broker, started("hbase") as zookeeper, started("kudu") as masters:
        load = Load(broker, "orders", rate=events // 3600)
        load.fill(events)
        os.sync()
        sinks: Sinks = {"hudi": {"path": "./lake"}, **hbase_and_kudu(zookeeper, masters)}
        for _ in range(runs):
            apart.append(cost(events, *(measure(binary, load, {name: sinks[name]}) for name in sinks)))
            together.append(cost(events, measure(binary, load, sinks)))
    return Outcome(events, together, apart)
