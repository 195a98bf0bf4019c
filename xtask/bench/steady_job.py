"""A topic that gets the `orders` events at a steady rate, and a job that replicates it."""

import json
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from threading import Event, Thread
from typing import Any

import orders
import topics
from confluent_kafka import Producer
from measure import peak_mb_so_far

MEMORY_LIMIT_MB = 256
WAIT_LIMIT_S = 1800

Sinks = dict[str, dict[str, object]]


def hbase_and_kudu(zookeeper: str, masters: str) -> Sinks:
    return {
        "hbase": {"zookeeper.quorum": zookeeper, "table-name": "${table}", "family": "d", "create-table": True},
        "kudu": {"masters": masters, "create-table": True},
    }


class Load:
    """Each load has the same events."""

    def __init__(self, broker: str, topic: str, rate: int) -> None:
        topics.create(broker, topic)
        self.broker = broker
        self.topic = topic
        self.rate = rate
        self.sent = 0
        self.has_failed = False
        self.table: dict[int, orders.Row] = {}
        # Enough for any run. An hour of it fills two of the table's days.
        self._changes = orders.changes(4 * 3600 * rate, orders.DEFAULT_SEED, self.table)
        self._producer = Producer(
            {"bootstrap.servers": broker, "enable.idempotence": True, "linger.ms": 50, "partitioner": "murmur2"}
        )

    @contextmanager
    def flowing(self) -> Iterator[None]:
        ended = Event()
        thread = Thread(target=self._flow, args=(ended,))
        thread.start()
        try:
            yield
        finally:
            ended.set()
            thread.join()
        if self._producer.flush(300):
            sys.exit("the broker did not take every event")

    def fill(self, events: int) -> None:
        """Sends a backlog."""
        while self.sent < events:
            self._send(min(20_000, events - self.sent))
            if self._producer.flush(300):
                sys.exit("the broker did not take every event")

    def _flow(self, ended: Event) -> None:
        began, before = time.monotonic(), self.sent
        try:
            while not ended.wait(0.05):
                self._send(int((time.monotonic() - began) * self.rate) - (self.sent - before))
        except BufferError:
            self.has_failed = True

    def _send(self, events: int) -> None:
        for _ in range(events):
            row_id, event = next(self._changes)
            self._producer.produce(self.topic, orders.encode(event), orders.encode({"id": row_id}))
            self.sent += 1
        self._producer.poll(0)


class Job:
    """Each sink writes a table with the name of the job's folder."""

    def __init__(self, binary: str, folder: Path, load: Load, sinks: Sinks) -> None:
        self.binary = binary
        self.folder = folder
        self.load = load
        self.sinks = list(sinks)
        source = {"type": "kafka", "topic": load.topic, "format": "debezium-json"}
        config = {
            "name": "job",
            "state": "./state",
            "memory-limit": f"{MEMORY_LIMIT_MB}mb",
            "source": source | {"properties.bootstrap.servers": load.broker},
            "tables": {folder.name: {"from": load.topic, "key": ["id"], "columns": {"note": "string"}}},
            "sinks": {name: {"type": name, "commit-interval": "1s"} | settings for name, settings in sinks.items()},
        }
        folder.mkdir()
        (folder / "job.json").write_text(json.dumps(config))

    def command(self, subcommand: str, *arguments: str) -> list[str]:
        return [self.binary, subcommand, str(self.folder / "job.json"), *arguments]

    @contextmanager
    def running(self) -> Iterator[None]:
        """At the end, lets every sink commit all that was sent."""
        log = self.folder / "log"
        with log.open("w") as file:
            self._process = subprocess.Popen(self.command("run"), stderr=file)
        try:
            yield
            self.wait_until("the end of the topic", lambda: all(self.lag(sink) == 0 for sink in self.sinks))
            self.peak_mb = self.peak_mb_so_far()
            self._process.terminate()
            if self._process.wait(WAIT_LIMIT_S) != 0:
                sys.exit(f"the job exited with {self._process.returncode}")
        except BaseException:
            self._process.kill()
            print(log.read_text()[-4000:], file=sys.stderr)
            raise

    def wait_until(self, what: str, condition: Callable[[], bool]) -> None:
        deadline = time.monotonic() + WAIT_LIMIT_S
        while not condition():
            if self.load.has_failed:
                sys.exit("this machine cannot carry the load; lower --rate")
            if self._process.poll() is not None or time.monotonic() > deadline:
                sys.exit(f"the job did not reach {what}")
            time.sleep(0.1)

    def committed(self, sink: str) -> int:
        """Events, by the files that hold the positions."""
        position: Any
        try:
            if sink == "hudi":
                copy = json.loads((self.folder / "lake/.hoodie/.anabranch/position.json").read_bytes())
                position = json.loads(copy["position"])
            else:
                checkpoint = self.folder / "state/job/sinks" / sink / self.folder.name / "checkpoint.json"
                position = json.loads(checkpoint.read_bytes())["content"]["position"]
        except FileNotFoundError:
            return 0
        return sum(split["offset"] for split in position["splits"])

    def lag(self, sink: str) -> int:
        return self.load.sent - self.committed(sink)

    def check(self) -> None:
        """Exits unless every sink, as `read` prints it, has the rows that the load leaves."""
        for sink in self.sinks:
            unseen = set(self.load.table)
            with subprocess.Popen(self.command("read", "--sink", sink), stdout=subprocess.PIPE) as read:
                for row in map(json.loads, read.stdout or []):
                    if row["id"] not in unseen or row != self.load.table[row["id"]]:
                        sys.exit(f"the sink {sink} has a row that the model has not: {row}")
                    unseen.remove(row["id"])
            if read.returncode != 0 or unseen:
                sys.exit(f"the sink {sink} lacks {len(unseen)} rows")

    def peak_mb_so_far(self) -> float:
        return peak_mb_so_far(self._process.pid)
