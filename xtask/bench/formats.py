"""Loads the `orders` events in each format, times a job into Hudi on each in turn, and checks every table."""

import json
import os
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import orders
import topics
from confluent_kafka import Producer
from confluent_kafka.schema_registry import SchemaRegistryClient
from confluent_kafka.schema_registry.avro import AvroSerializer
from confluent_kafka.serialization import MessageField, SerializationContext
from measure import Figures, cost, measured
from report import Outcome
from servers import started

FORMATS = {"plain": "debezium-json", "schemas": "debezium-json", "avro": "debezium-avro-confluent"}
AVRO_TYPES = {int: "long", float: "double", bool: "boolean", str: "string", type(None): "string"}
CONNECT_TYPES = {int: "int64", float: "double", bool: "boolean", str: "string", type(None): "string"}
SCHEMA_BYTES = 2500


def record(name: str, example: Any) -> dict[str, Any]:
    fields = [{"name": field, "type": ["null", AVRO_TYPES[type(value)]]} for field, value in example.items()]
    return {"type": "record", "name": name, "fields": fields}


def embedded_schema(event: Any) -> str:
    """Kafka Connect's schema of an event, padded to the size that Debezium's has."""

    def struct(name: str, example: Any) -> dict[str, Any]:
        fields = [{"type": CONNECT_TYPES[type(v)], "optional": True, "field": field} for field, v in example.items()]
        return {"type": "struct", "fields": fields, "optional": True, "field": name}

    parts = [struct("before", event["after"]), struct("after", event["after"]), struct("source", event["source"])]
    schema = {"type": "struct", "fields": parts, "name": "shop.orders.Envelope"}
    schema["doc"] = "x" * (SCHEMA_BYTES - len(json.dumps(schema, separators=(",", ":"))))
    return json.dumps(schema, separators=(",", ":"))


def load(broker: str, registry_url: str, events: int) -> dict[int, orders.Row]:
    """Fills a topic for each format, and returns the rows that the events leave."""
    _, first = next(orders.changes(1, orders.DEFAULT_SEED, {}))
    parts = {
        "before": ["null", record("Row", first["after"])],
        "after": ["null", "Row"],
        "source": record("Source", first["source"]),
        "op": "string",
        "ts_ms": "long",
    }
    envelope = {"type": "record", "name": "Envelope", "fields": [{"name": n, "type": t} for n, t in parts.items()]}
    registry = SchemaRegistryClient({"url": registry_url})
    avro_key, avro_value = (AvroSerializer(registry, json.dumps(s)) for s in [record("Key", {"id": 1}), envelope])
    as_key, as_value = (SerializationContext("orders", part) for part in [MessageField.KEY, MessageField.VALUE])
    schema = embedded_schema(first)

    topics.create(broker, *(f"{name}.orders" for name in FORMATS))
    producer = Producer({"bootstrap.servers": broker, "enable.idempotence": True, "linger.ms": 1000})
    table: dict[int, orders.Row] = {}
    for position, (row_id, event) in enumerate(orders.changes(events, orders.DEFAULT_SEED, table)):
        key = {"id": row_id}
        partition = row_id % topics.PARTITIONS
        plain, plain_key = map(orders.encode, [event, key])
        producer.produce("plain.orders", plain, plain_key, partition)
        producer.produce("schemas.orders", f'{{"schema":{schema},"payload":{plain}}}', plain_key, partition)
        producer.produce("avro.orders", avro_value(event, as_value), avro_key(key, as_key), partition)
        if position % 20_000 == 0:
            producer.flush()
    producer.flush()
    # Otherwise the kernel writes the topics out during the first timed run.
    os.sync()
    return table


def measure(binary: str, source: dict[str, str], expected: dict[int, orders.Row]) -> Figures:
    with TemporaryDirectory() as folder:
        config = Path(folder, "job.json")
        sinks = {"lake": {"type": "hudi", "path": "./orders", "hoodie.datasource.write.partitionpath.field": "day"}}
        config.write_text(json.dumps({"source": source, "tables": {"orders": {"key": ["id"]}}, "sinks": sinks}))
        figures = measured(binary, "run", config, "--once")
        rows = [json.loads(line) for line in subprocess.check_output([binary, "read", str(config)]).splitlines()]
    if len(rows) != len(expected) or {row["id"]: row for row in rows} != expected:
        sys.exit(f"the table from {source['topic']} differs from the model")
    return figures


def compare(binary: str, events: int, runs: int) -> tuple[Outcome, Outcome]:
    """Embedded schemas and then Avro, each against plain JSON."""
    results: dict[str, list[Figures]] = {name: [] for name in FORMATS}
    with started("kafka") as broker, started("registry") as registry:
        registry_url = f"http://{registry}/apis/ccompat/v6"
        expected = load(broker, registry_url, events)
        for name, kind in list(FORMATS.items()) * runs:
            source = {"type": "kafka", "topic": f"{name}.orders", "format": kind}
            source["properties.bootstrap.servers"] = broker
            if name == "avro":
                source[f"{kind}.url"] = registry_url
            results[name].append(cost(events, measure(binary, source, expected)))
    plain, schemas, avro = results.values()
    return Outcome(events, schemas, plain), Outcome(events, avro, plain)
