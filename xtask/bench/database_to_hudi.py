"""A database's snapshot and its log: through Anabranch into Hudi, through Flink CDC into Iceberg, and into nothing."""

import json
import os
import subprocess
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import database_to_hbase
import flink
import orders
import orders_sql
import servers
from databases import Database
from files import work_folder
from measure import CORES, Figures, cost, measured
from report import Outcome, Report, medians, print_report, ratio_rows

# In the order of their runs. The log comes first, while it ends with the load.
PHASES = ["log", "snapshot"]
PARTS = [*PHASES, "latency"]


@dataclass
class Task:
    """The work that all sides do. Each run has a name, which is also that of its reader of the log."""

    database: Database
    binary: str
    settings: Sequence[str]
    folder: Path

    def anabranch(self, name: str) -> list[str]:
        """The command that brings this job's table up to date."""
        config = {
            "name": name,
            "state": "./state",
            "source": self.database.source(),
            "tables": {"orders": {}},
            "sinks": {"lake": {"type": "hudi", "path": str(self.folder / name), "commit-interval": "10s"}},
        }
        job = self.folder / f"{name}.json"
        job.write_text(json.dumps(config))
        return [self.binary, "run", str(job), "--once", *(f"--set={setting}" for setting in self.settings)]

    def run_anabranch(self, name: str, events: int) -> Figures:
        print(f"Anabranch, into {name}", file=sys.stderr)
        return cost(events, measured(*self.anabranch(name), folder=self.folder))

    def run_flink(self, name: str, phase: str, events: int, records: int, expected: str) -> Figures:
        """`records` counts an update twice, as Flink does. With those old rows, Iceberg needs no costly upserts."""
        print(f"Flink, into {name}", file=sys.stderr)
        folder = self.folder / name
        folder.mkdir()
        options = ", ".join(f"'{key}' = '{value}'" for key, value in self.database.flink_options(name, phase).items())
        columns = f"id BIGINT, {flink.TYPED_COLUMNS}, PRIMARY KEY (id) NOT ENFORCED"
        (folder / "job.sql").write_text(f"""\
CREATE TABLE changes ({columns}) WITH ({options});
CREATE CATALOG lake WITH ('type' = 'iceberg', 'catalog-type' = 'hadoop', 'warehouse' = '{folder.as_uri()}');
CREATE DATABASE lake.shop;
CREATE TABLE lake.shop.orders ({columns}) WITH ('format-version' = '2', 'write.parquet.compression-codec' = 'snappy');
CREATE TEMPORARY FUNCTION counted AS 'UntilCount$Counted';
INSERT INTO lake.shop.orders SELECT * FROM changes WHERE counted(id);
""")
        table = folder / "shop/orders"
        job = [servers.script("flink"), "java", "iceberg", "UntilCount", CORES, records, table]
        figures = measured(*job, folder=folder)
        flink.check_iceberg(table, expected)
        return cost(events, figures) | flink.rate(folder, events)

    def run_floor(self, name: str, phase: str, events: int) -> Figures:
        into_nothing = ["sh", "-c", 'exec "$@" >/dev/null', "sh"]
        return cost(events, measured(*into_nothing, *self.database.floor(name, phase)))

    def check_hudi(self, names: list[str], events: int) -> None:
        print("Checking the tables with Spark", file=sys.stderr)
        tables = [self.folder / name for name in names]
        verdicts = json.loads(servers.spark("check_tables.py", events, "rising", *tables))
        if problems := [f"{table}: {wrong}" for table, wrong in zip(tables, verdicts, strict=True) if wrong]:
            sys.exit("\n".join(problems))


def take_turns(task: Task, events: int, runs: int, phases: list[str], has_peer: bool) -> dict[str, Outcome]:
    """By phase. The log has all changes since the table was empty, and the snapshot the rows that they leave."""

    def names(side: str, phase: str) -> list[str]:
        return [f"{side}_{phase}_{run + 1}" for run in range(runs)] if phase in phases else []

    script = orders_sql.script(events)
    model = orders.final_table(events, orders.DEFAULT_SEED)
    rows, expected = len(model), orders.digest(model.values())
    del model
    for name in names("anabranch", "log"):
        subprocess.run(task.anabranch(name), cwd=task.folder, check=True)
    task.database.mark(names("flink", "log") + names("floor", "log"))
    print("Loading the database", file=sys.stderr)
    task.database.load(script)
    # The readers of the tables compare with the model, so this makes them compare with the database.
    if (found := task.database.digest()) != expected:
        sys.exit(f"the database has {found}; the model has {expected}")

    outcomes = {}
    for phase in phases:
        if phase == "snapshot":
            task.database.settle()
        os.sync()
        count, records = (rows, rows) if phase == "snapshot" else (events, events + orders_sql.count_updates(script))
        outcome = outcomes[phase] = Outcome(count, ours=[], peer=[])
        floors = []
        for floor, ours, peer in zip(*(names(side, phase) for side in ["floor", "anabranch", "flink"]), strict=True):
            floors.append(task.run_floor(floor, phase, count))
            outcome.ours.append(task.run_anabranch(ours, count))
            if has_peer:
                outcome.peer.append(task.run_flink(peer, phase, count, records, expected))
        outcome.floor = medians(floors)["events_per_s"]
    task.check_hudi([name for phase in phases for name in names("anabranch", phase)], events)
    return outcomes


def compare(
    kind: type[Database],
    binary: str,
    events: int,
    runs: int,
    phases: list[str] = PHASES,
    has_peer: bool = True,
    settings: Sequence[str] = (),
) -> dict[str, Outcome]:
    if has_peer:
        servers.call("flink", "install", "iceberg")
    with work_folder() as folder, kind.started() as database:
        return take_turns(Task(database, binary, settings, folder), events, runs, phases, has_peer)


def rows_of(phase: str, outcome: Outcome) -> Report:
    ours = medians(outcome.ours)
    report = {f"Anabranch, {phase}": ours}
    if outcome.peer:
        report[f"Flink CDC, {phase}"] = medians(outcome.peer)
        report |= ratio_rows(f"Anabranch / Flink CDC, {phase}", outcome.ours, outcome.peer)
    if outcome.floor:
        report[f"Floor, {phase}"] = {"events_per_s": outcome.floor}
        report[f"Anabranch / floor, {phase}"] = {"events_per_s": ours["events_per_s"] / outcome.floor}
    return report


def run(
    kind: type[Database],
    binary: str,
    events: int,
    runs: int,
    only: list[str],
    latency_seconds: int,
    no_peer: bool,
    settings: list[str],
    as_json: bool,
) -> None:
    """Replicates a database's log and snapshot with Anabranch and with Flink CDC, and measures latency into HBase."""
    report: Report = {}
    title = f"{kind.NAME}, {CORES} cores."
    if phases := [phase for phase in PHASES if phase in only]:
        for phase, outcome in compare(kind, binary, events, runs, phases, not no_peer, settings).items():
            report |= rows_of(phase, outcome)
            title += f" The {phase} has {outcome.events} events."
        title += f"\nMedians of {runs} run(s). Every table has the database's rows."
    if "latency" in only:
        report |= database_to_hbase.latencies(kind, binary, latency_seconds, settings)
    print_report(title, report, as_json)
