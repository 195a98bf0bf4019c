#!/usr/bin/env python3
"""The `orders` workload: a seeded stream of Debezium change events, and the table that it leaves.

    orders.py events 2000000 > orders.tsv      # one `key<TAB>value` a line, for a Kafka producer
    orders.py values 2000000 > orders.jsonl    # the values alone
    orders.py table  2000000 > expected.jsonl  # the rows that are left, the oldest first

70% of the events insert, 25% update and 5% delete. Updates and deletes favour recent rows. Rows fall into 8 days.
With --uuid the keys are UUIDs, and updates and deletes are spread evenly over the whole table.
"""

import argparse
import hashlib
import hmac
import json
import random
import sys
import uuid
from collections.abc import Iterable, Iterator

START_MS = 1_767_225_600_000  # 2026-01-01T00:00:00Z
DAYS = 8
DEFAULT_SEED = 1
STATUSES = ["created", "paid", "packed", "shipped", "delivered", "returned"]
COUNTRIES = ["DE", "US", "CN", "IN", "BR", "JP", "FR", "NG", "MX", "ID"]
WORDS = "please leave at the front door call before delivery gift wrap fragile ring twice 谢谢 größe".split()  # noqa: SIM905

# The columns beside `id`, with types that Anabranch, Flink and Spark all know.
COLUMNS = {
    "customer_id": "bigint",
    "sku": "string",
    "quantity": "int",
    "price": "double",
    "status": "string",
    "country": "string",
    "express": "boolean",
    "token": "string",
    "note": "string",
    "day": "string",
    "updated_ms": "bigint",
}

Row = dict[str, object]

encode = json.JSONEncoder(separators=(",", ":"), ensure_ascii=False).encode


def key_of(row_id: int, has_uuids: bool) -> int | str:
    return str(uuid.UUID(bytes=hashlib.md5(row_id.to_bytes(8)).digest(), version=4)) if has_uuids else row_id


def new_row(rng: random.Random, key: int | str, now_ms: int) -> Row:
    return {
        "id": key,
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


def changes(count: int, seed: int, table: dict[int, Row], has_uuids: bool = False) -> Iterator[tuple[int, Row]]:
    """Yields (the row's number, envelope), and keeps `table` equal to the source table."""
    rng = random.Random(seed)
    step_ms = DAYS * 86_400_000 // (count + 1)
    next_id = 1
    for position in range(count):
        now_ms = START_MS + position * step_ms
        draw = rng.random()
        row_id = rng.randrange(next_id) if has_uuids else next_id - 1 - int(rng.expovariate(10 / next_id))
        before = table.get(row_id) if draw >= 0.7 else None
        after: Row | None
        if before is None:
            op, row_id, after = "c", next_id, new_row(rng, key_of(next_id, has_uuids), now_ms)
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


def final_table(count: int, seed: int, has_uuids: bool = False) -> dict[int, Row]:
    table: dict[int, Row] = {}
    for _ in changes(count, seed, table, has_uuids):
        pass
    return table


def shaped(rows: Iterable[Row]) -> Iterator[Row]:
    """The rows as the `shaping` benchmark filters and masks them."""
    for row in rows:
        if row["status"] != "returned":
            yield row | {"sku": hmac.new(b"benchmark", str(row["sku"]).encode(), "sha256").hexdigest()}


def digest(rows: Iterable[Row]) -> str:
    """The same for any order of rows and columns."""
    count = total = 0
    for row in rows:
        total += int.from_bytes(hashlib.md5(repr(sorted(row.items())).encode()).digest())
        count += 1
    return f"{count} rows with digest {total % 2**128:032x}"


def lines(count: int, seed: int, with_keys: bool, has_uuids: bool) -> Iterator[str]:
    for row_id, envelope in changes(count, seed, {}, has_uuids):
        key = encode({"id": key_of(row_id, has_uuids)}) + "\t" if with_keys else ""
        yield f"{key}{encode(envelope)}\n"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("output", choices=["events", "values", "table"])
    parser.add_argument("count", type=int)
    parser.add_argument("--seed", type=int, default=DEFAULT_SEED)
    parser.add_argument("--uuid", action="store_true")
    args = parser.parse_args()
    if args.output == "table":
        table = final_table(args.count, args.seed, args.uuid)
        sys.stdout.writelines(encode(table[row_id]) + "\n" for row_id in sorted(table))
    else:
        sys.stdout.writelines(lines(args.count, args.seed, with_keys=args.output == "events", has_uuids=args.uuid))


if __name__ == "__main__":
    main()
