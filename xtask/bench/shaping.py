"""The job from Kafka into Hudi with a computed day, a filter and a hash, beside the same job without them."""

import kafka_to_hudi
from report import Outcome

# `orders.shaped` does the same to the model. The events have their day as text, so it is read as a time first.
SETTINGS = [
    "tables.orders.filter=status <> 'returned'",
    "tables.orders.computed.day=CAST(CAST(day AS TIMESTAMP(3)) AS DATE)",
    "tables.orders.computed.sku=HMAC_SHA256(sku, 'benchmark')",
]


def compare(binary: str, events: int, runs: int) -> Outcome:
    shaped, plain = [], []
    with kafka_to_hudi.prepared(events) as task:
        # The first run would otherwise find the broker cold.
        task.fetch_only()
        for _ in range(runs):
            shaped.append(task.run_anabranch(binary, SETTINGS, side="Shaped"))
            plain.append(task.run_anabranch(binary))
    return Outcome(events, shaped, plain)
