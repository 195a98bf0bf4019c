#!/usr/bin/env python3
"""The `orders` workload: a seeded stream of Debezium change events, and the table that it leaves.

    orders.py events 2000000 > orders.tsv      # one `key<TAB>value` a line, for a Kafka producer
    orders.py values 2000000 > orders.jsonl    # the values alone
    orders.py table  2000000 > expected.jsonl  # the rows that are left, by id

70% of the events insert, 25% update and 5% delete. Updates and deletes favour recent rows. Rows fall into 8 days.
"""

import argparse
import json
import random
import sys
from collections.abc import Iterator

START_MS = 1_767_225_600_000  # 2026-01-01T00:00:00Z
DAYS = 8
DEFAULT_SEED = 1
STATUSES = ["created", "paid", "packed", "shipped", "delivered", "returned"]
COUNTRIES = ["DE", "US", "CN", "IN", "BR", "JP", "FR", "NG", "MX", "ID"]
WORDS = "please leave at the front door call before delivery gift wrap fragile ring twice 谢谢 größe".split()  # noqa: SIM905

Row = dict[str, object]

encode = json.JSONEncoder(separators=(",", ":"), ensure_ascii=False).encode


def new_row(rng: random.Random, row_id: int, now_ms: int) -> Row:
    return {
        "id": row_id,
        "customer_id": rng.randrange(1_000_000),
        "sku": f"SKU-{rng.randrange(50_000):05d}",
        "quantity": rng.randint(1, 9),
        "price": rng.randrange(100, 100_000) / 100,
        "status": STATUSES[0],
        "country": rng.choice(COUNTRIES),
        "express": rng.random() < 0.2,
        "token": f"{rng.getrandbits(128):032x}",
        "note": " ".join(rng.choices(WORDS, k=rng.randint(2, 10))) if rng.random() < 0.6 else None,
        "day": f"2026-01-{1 + (now_ms - START_MS) // 86_400_000:02d}",
        "updated_ms": now_ms,
    }


def changes(count: int, seed: int, table: dict[int, Row]) -> Iterator[tuple[int, Row]]:
    """Yields (id, envelope), and keeps `table` equal to the source table."""
    rng = random.Random(seed)
    step_ms = DAYS * 86_400_000 // (count + 1)
    next_id = 1
    for position in range(count):
        now_ms = START_MS + position * step_ms
        draw = rng.random()
        row_id = next_id - 1 - int(rng.expovariate(10 / next_id))
        before = table.get(row_id) if draw >= 0.7 else None
        after: Row | None
        if before is None:
            op, row_id, after = "c", next_id, new_row(rng, next_id, now_ms)
            next_id += 1
        elif draw < 0.95:
            op, after = "u", before | {"status": rng.choice(STATUSES[1:]), "updated_ms": now_ms}
        else:
            op, after = "d", None
        if after is None:
            del table[row_id]
        else:
            table[row_id] = after
        source = {"connector": "postgresql", "db": "shop", "schema": "public", "table": "orders"}
        yield (
            row_id,
            {
                "before": before,
                "after": after,
                "source": source | {"ts_ms": now_ms, "lsn": 1_000_000 + position * 8},
                "op": op,
                "ts_ms": now_ms + 5,
            },
        )


def final_table(count: int, seed: int) -> dict[int, Row]:
    table: dict[int, Row] = {}
    for _ in changes(count, seed, table):
        pass
    return table


def lines(count: int, seed: int, with_keys: bool) -> Iterator[str]:
    for row_id, envelope in changes(count, seed, {}):
        key = f'{{"id":{row_id}}}\t' if with_keys else ""
        yield f"{key}{encode(envelope)}\n"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("output", choices=["events", "values", "table"])
    parser.add_argument("count", type=int)
    parser.add_argument("--seed", type=int, default=DEFAULT_SEED)
    args = parser.parse_args()
    if args.output == "table":
        table = final_table(args.count, args.seed)
        sys.stdout.writelines(encode(table[row_id]) + "\n" for row_id in sorted(table))
    else:
        sys.stdout.writelines(lines(args.count, args.seed, with_keys=args.output == "events"))


if __name__ == "__main__":
    main()
