"""Creating Kafka topics, and loading the `orders` events into one."""

import os
import subprocess
import sys
import zlib
from pathlib import Path

import files
import orders
import servers
from confluent_kafka.admin import AdminClient
from confluent_kafka.cimpl import NewTopic

PARTITIONS = 4


def create(broker: str, *names: str, partitions: int = PARTITIONS, config: dict[str, str] | None = None) -> None:
    admin = AdminClient({"bootstrap.servers": broker})
    for created in admin.create_topics([NewTopic(name, partitions, config=config or {}) for name in names]).values():
        created.result(timeout=300)


def orders_file(events: int, has_uuids: bool = False) -> Path:
    """A line of `key<TAB>value` for each event. A change of the generator makes a new file."""
    version = zlib.crc32(Path(orders.__file__).read_bytes())
    lines = orders.lines(events, orders.DEFAULT_SEED, with_keys=True, has_uuids=has_uuids)
    name = "uuid-orders" if has_uuids else "orders"
    return files.cached(f"{name}-{events}-{version:08x}.tsv", map(str.encode, lines))


def load_orders(broker: str, events: int, has_uuids: bool = False) -> None:
    """Creates the topic `orders`, and fills it through Kafka's Java producer."""
    create(broker, "orders")
    producer = [servers.script("kafka"), "tool", "org.apache.kafka.tools.ConsoleProducer"]
    producer += ["--bootstrap-server", broker, "--topic", "orders", "--reader-property", "parse.key=true"]
    # Batches of up to 1 MB, as librdkafka's producers make them by default.
    producer += ["--batch-size", "1000000", "--request-timeout-ms", "60000"]
    with orders_file(events, has_uuids).open("rb") as lines:
        print("Loading the topic", file=sys.stderr)
        subprocess.run(producer, stdin=lines, stdout=sys.stderr, check=True)
    # Otherwise the kernel writes the topic out during the first timed run.
    os.sync()
