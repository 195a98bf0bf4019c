"""Anabranch into Hudi beside Flink into Iceberg, which stands in for Flink's Hudi sink. Both results are checked."""

import sys
from pathlib import Path
from tempfile import mkdtemp

import flink
import kafka_to_hudi
import orders
import servers
from measure import Figures, cost, measured
from report import Outcome


def run_flink(task: kafka_to_hudi.Task, expected: str) -> Figures:
    """Iceberg upserts within a partition, so its key has to hold `day`. `expected` is the model's digest."""
    print("Flink", file=sys.stderr)
    folder = Path(mkdtemp(dir=task.folder))
    key = "id, `day`"
    statements = f"""\
CREATE CATALOG lake WITH ('type' = 'iceberg', 'catalog-type' = 'hadoop', 'warehouse' = '{folder.as_uri()}');
CREATE DATABASE lake.shop;
CREATE TABLE lake.shop.orders (id BIGINT, {flink.TYPED_COLUMNS}, PRIMARY KEY ({key}) NOT ENFORCED)
  PARTITIONED BY (`day`)
  WITH ('format-version' = '2', 'write.upsert.enabled' = 'true', 'write.parquet.compression-codec' = 'snappy');
INSERT INTO lake.shop.orders SELECT * FROM changes;
"""
    figures = measured(*flink.prepare("iceberg", folder, task.broker, key, statements), folder=folder)
    flink.check_iceberg(folder / "shop/orders", expected)
    return cost(task.events, figures) | flink.rate(folder, task.events)


def compare(binary: str, events: int, runs: int) -> Outcome:
    servers.call("flink", "install", "iceberg")
    expected = orders.digest(orders.final_table(events, orders.DEFAULT_SEED).values())
    outcome = Outcome(events, ours=[], peer=[])
    with kafka_to_hudi.prepared(events) as task:
        # The first run would otherwise find the broker cold.
        task.fetch_only()
        for _ in range(runs):
            outcome.ours.append(task.run_anabranch(binary))
            outcome.peer.append(run_flink(task, expected))
    return outcome
