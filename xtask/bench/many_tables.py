"""Many tables in one process, a topic for each: its peak memory, and whether idle tables get commits."""

import json
import random
import subprocess
import sys
import time
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path

import topics
from confluent_kafka import Producer
from files import work_folder
from measure import measured
from servers import started

BUSY_COMMITS = 5
IDLE_LIMIT_S = 300
Row = dict[str, int | str]


def name(table: int) -> str:
    return f"t{table:03}"


def changes(tables: int, events: int) -> Iterator[tuple[int, int, Row | None]]:
    """A table, a key, and the row or None for a delete. A few tables are busy, and most are quiet."""
    rng = random.Random(1)
    sizes = [0] * tables
    for number in range(events):
        table = number if number < tables else int(tables * rng.random() ** 3)
        kind = rng.random() if sizes[table] else 0
        if kind < 0.7:
            sizes[table] += 1
        key = sizes[table] if kind < 0.7 else rng.randint(1, sizes[table])
        row: Row = {"id": key, "version": number, "status": f"s{number % 7}", "note": rng.randbytes(100).hex()}
        yield table, key, row if kind < 0.95 else None


def load(broker: str, tables: int, events: int) -> None:
    topics.create(broker, *(f"shop.{name(table)}" for table in range(tables)), partitions=1)
    producer = Producer({"bootstrap.servers": broker, "enable.idempotence": True, "linger.ms": 100})
    for number, (table, key, row) in enumerate(changes(tables, events)):
        source = {"db": "shop", "table": name(table)}
        event = {"before": None if row else {"id": key}, "after": row, "source": source, "op": "u" if row else "d"}
        producer.produce(f"shop.{name(table)}", key=json.dumps({"id": key}), value=json.dumps(event))
        if (number % 50_000 == 0 or number == events - 1) and producer.flush(300):
            sys.exit("the broker did not take every event")


def check(tables: int, events: int, sink: str, read: list[str]) -> None:
    """Compares what `read` prints with the model."""
    print(f"Checking every table of {sink}", file=sys.stderr)
    model: list[dict[int, Row | None]] = [{} for _ in range(tables)]
    for table, key, row in changes(tables, events):
        model[table][key] = row

    def is_right(table: int) -> bool:
        command = [*read, "--sink", sink, "--table", name(table)]
        lines = subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout.splitlines()
        found = sorted(map(json.loads, lines), key=lambda row: row["id"])
        return found == [row for _, row in sorted(model[table].items()) if row]

    with ThreadPoolExecutor(4) as pool:
        wrong = [name(table) for table, right in enumerate(pool.map(is_right, range(tables))) if not right]
    if wrong:
        sys.exit(f"in the sink {sink}, these tables differ from the model: {', '.join(wrong)}")


def idle(broker: str, lake: Path, command: list[str]) -> None:
    """Feeds one Hudi table while the command runs, and exits if another gets a commit."""

    def commits() -> Counter[str]:
        return Counter(path.parts[-3] for path in lake.glob("*/.hoodie/*.deltacommit"))

    producer = Producer({"bootstrap.servers": broker})
    before = commits()
    # No row has this key, so the model holds.
    event = {"before": {"id": 0}, "source": {"db": "shop", "table": name(0)}, "op": "d"}
    job = subprocess.Popen(command)
    deadline = time.monotonic() + IDLE_LIMIT_S
    try:
        while (commits() - before)[name(0)] < BUSY_COMMITS:
            if job.poll() is not None or time.monotonic() > deadline:
                sys.exit("the busy table gets no commits")
            producer.produce(f"shop.{name(0)}", key=json.dumps({"id": 0}), value=json.dumps(event))
            producer.flush(IDLE_LIMIT_S)
            time.sleep(0.5)
    finally:
        job.terminate()
    if job.wait(IDLE_LIMIT_S) != 0:
        sys.exit("the job failed")
    if woken := sorted(set(commits() - before) - {name(0)}):
        sys.exit(f"these idle tables got commits: {', '.join(woken)}")
    print(
        f"While one Hudi table got {(commits() - before)[name(0)]} commits, the {len(before) - 1} idle ones got none."
    )


def sink_settings(sink: str, running: ExitStack) -> dict[str, object]:
    """Starts the sink's server, if it has one."""
    match sink:
        case "hbase":
            zookeeper = running.enter_context(started("hbase"))
            return {"zookeeper.quorum": zookeeper, "table-name": "${table}", "family": "d", "create-table": True}
        case "kudu":
            return {"masters": running.enter_context(started("kudu")), "create-table": True, "hash-buckets": 1}
        case _:
            return {"path": "./lake/${table}"}


def run(binary: str, tables: int, events: int, memory_limit: int, sinks: list[str]) -> None:
    """Replicates many tables from Kafka into every sink in one process, and measures its memory."""
    with started("kafka") as broker, ExitStack() as running, work_folder() as folder:
        load(broker, tables, events)
        source = {"type": "kafka", "topic-pattern": r"shop\..*", "format": "debezium-json"}
        config = {
            "state": "./state",
            "memory-limit": f"{memory_limit}mb",
            "source": source | {"properties.bootstrap.servers": broker},
            "tables": {"*": {}},
            "sinks": {sink: {"type": sink, **sink_settings(sink, running)} for sink in sinks},
        }
        job = folder / "job.json"
        job.write_text(json.dumps(config))
        wall_s, cpu_s, peak_mb = measured(binary, "run", job, "--once").values()
        if "hudi" in sinks:
            idle(broker, folder / "lake", [binary, "run", str(job), "--set=sinks.hudi.commit-interval=1s"])
        for sink in sinks:
            check(tables, events, sink, [binary, "read", str(job)])
    print(f"{tables} tables and {events} events into {', '.join(sinks)}: {wall_s:.1f} s, {cpu_s:.1f} CPU s.")
    print(f"The peak was {peak_mb:.0f} MB, or {peak_mb / memory_limit:.2f} of the limit. Every table equals the model.")
