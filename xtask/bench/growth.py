"""How the cost of Kafka into Hudi grows with the work. Each table is compared with its topic by `verify`."""

import itertools
import json
import os
import random
import subprocess
import sys
import time
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from tempfile import TemporaryDirectory

import topics
from confluent_kafka import Producer
from measure import Figures, cpu_s_so_far, measured, peak_mb_so_far
from servers import started

EVENTS = 300_000
IDLE_S = 20
PARTITIONED = {"hoodie.datasource.write.partitionpath.field": "day"}
NUMBERS = itertools.count()

# A key, and a row as JSON.
Rows = Iterable[tuple[int, str]]


def rows(ids: Iterable[int], days: int = 8, more: str = "") -> Rows:
    for n, key in enumerate(ids):
        values = f'"day":"d{key % days}","status":"s{n % 7}","amount":{n * 7919 % 100_003},"note":"{n * 2654435761:x}"'
        yield key, f'{{"id":{key},{values}{more}}}'


def envelope(with_schema: bool) -> str:
    """With `%s` for the row. The schema has about 3 KB, as Debezium's has for a small table."""
    event = '{"before":null,"after":%s,"source":{"db":"shop","table":"t","ts_ms":1},"op":"u"}'
    types = {"id": "int64", "day": "string", "status": "string", "amount": "int64", "note": "string"}
    row = [{"type": kind, "optional": name != "id", "field": name} for name, kind in types.items()]
    source = [{"type": "string", "optional": True, "field": f"source_field_{n}"} for n in range(34)]
    parts = {"before": row, "after": row, "source": source}
    fields = [{"type": "struct", "fields": fields, "optional": True, "field": name} for name, fields in parts.items()]
    schema = json.dumps({"type": "struct", "fields": fields, "name": "shop.t.Envelope"}, separators=(",", ":"))
    return f'{{"schema":{schema},"payload":{event}}}' if with_schema else event


class Table:
    """A topic, and a job that writes it to a table."""

    def __init__(self, binary: str, broker: str, root: Path) -> None:
        self.binary = binary
        self.broker = broker
        self.topic = f"t{next(NUMBERS)}"
        topics.create(broker, self.topic, config={"max.message.bytes": "2000000"})
        sink = {"type": "hudi", "path": f"./{self.topic}", "compaction.delta_commits": 0}
        source = {"type": "kafka", "topic": self.topic, "format": "debezium-json"}
        config = {
            "source": source | {"properties.bootstrap.servers": broker},
            "tables": {"t": {"from": self.topic, "key": ["id"]}},
            "sinks": {"lake": sink | PARTITIONED},
        }
        self.config = root / f"{self.topic}.json"
        self.config.write_text(json.dumps(config))

    def send(self, changes: Rows, with_schema: bool = False) -> "Table":
        settings: dict[str, str | int] = {"linger.ms": 100, "message.max.bytes": 2_000_000, "batch.size": 1_000_000}
        producer = Producer({"bootstrap.servers": self.broker, **settings})
        event = envelope(with_schema)
        for number, (key, row) in enumerate(changes):
            producer.produce(self.topic, event % row, b'{"id":%d}' % key, key % topics.PARTITIONS)
            if number % 50_000 == 0:
                producer.flush(300)
        if producer.flush(300):
            sys.exit("the broker did not take every event")
        os.sync()
        return self

    def run(self, *before: str, checks: bool = True) -> Figures:
        figures = measured(*before, self.binary, "run", self.config, "--once")
        if checks:
            subprocess.run([self.binary, "verify", str(self.config)], check=True, stdout=sys.stderr)
        return figures


def cases(new_table: Callable[[], Table]) -> Iterator[tuple[str, Callable[[], Figures]]]:
    def load(changes: Rows, *before: str, with_schema: bool = False) -> Figures:
        return new_table().send(changes, with_schema).run(*before)

    def wide(columns: int) -> str:
        return "".join(f',"c{n}":{n}' for n in range(columns - 5))

    def long(size: int, count: int) -> Rows:
        text = random.Random(1).randbytes(size * count // 2).hex()
        return ((n, f'{{"id":{n},"day":"d0","text":"{text[n * size : (n + 1) * size]}"}}') for n in range(count))

    def commit_into(stored: int) -> Figures:
        table = new_table()
        if stored:
            table.send(rows(range(stored))).run(checks=False)
        ids = random.Random(1).sample(range(stored or 20_000_000), 100_000)
        # To check the largest table would take longer than all other cases together.
        return table.send(rows(ids)).run(checks=stored < 20_000_000)

    def start_on(days: int) -> Figures:
        table = new_table()
        table.send(rows(range(40 * days), days)).run(checks=False)
        return table.send(rows([1], days)).run()

    yield "300,000 events", lambda: load(rows(range(EVENTS)))
    yield "3,000,000 events", lambda: load(rows(range(10 * EVENTS)))
    yield "3,000,000 events on one core", lambda: load(rows(range(10 * EVENTS)), "taskset", "--cpu-list", "0")
    yield "300,000 events with embedded schemas", lambda: load(rows(range(EVENTS)), with_schema=True)
    yield "300,000 events for one key", lambda: load(rows([1] * EVENTS))
    yield "300,000 events in 1,000 partitions", lambda: load(rows(range(EVENTS), 1000))
    yield "300,000 events of 30 columns", lambda: load(rows(range(EVENTS), more=wide(30)))
    yield "30,000 events of 300 columns", lambda: load(rows(range(EVENTS // 10), more=wide(300)))
    yield "200,000 messages of 1 KB", lambda: load(long(1000, 200_000))
    yield "200 messages of 1 MB", lambda: load(long(1_000_000, 200))
    yield "100,000 events into an empty table", lambda: commit_into(0)
    yield "100,000 updates into 2,000,000 rows", lambda: commit_into(2_000_000)
    yield "100,000 updates into 20,000,000 rows", lambda: commit_into(20_000_000)
    yield "One event into a table of 40 files", lambda: start_on(10)
    yield "One event into a table of 10,000 files", lambda: start_on(2500)
    yield "An idle job", lambda: idle(new_table().send(rows(range(1000))))


def idle(table: Table) -> Figures:
    table.run()
    with subprocess.Popen([table.binary, "run", str(table.config)]) as job:
        time.sleep(2)
        before = cpu_s_so_far(job.pid)
        time.sleep(IDLE_S)
        figures = {"wall_s": IDLE_S, "cpu_s": cpu_s_so_far(job.pid) - before, "peak_rss_mb": peak_mb_so_far(job.pid)}
        job.terminate()
    return figures


def run(binary: str, words: list[str]) -> None:
    """Measures how the cost of writing Hudi grows with events, columns, partitions and the table's size."""
    with started("kafka") as broker, TemporaryDirectory() as root:
        print("| Case | Wall s | CPU s | Peak MB |\n|---|---|---|---|")
        for name, case in cases(lambda: Table(binary, broker, Path(root))):
            if not words or any(word in name for word in words):
                wall_s, cpu_s, peak_mb = case().values()
                print(f"| {name} | {wall_s:.2f} | {cpu_s:.2f} | {peak_mb:.0f} |", flush=True)
