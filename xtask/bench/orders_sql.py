"""The `orders` workload as statements that PostgreSQL and MySQL both take."""

import itertools
import zlib
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import files
import orders

CHANGES_PER_TRANSACTION = 100
COLUMNS = {"id": "bigint"} | orders.COLUMNS


def literal(value: object) -> str:
    """The workload's texts hold no quotes or backslashes."""
    if value is None:
        return "NULL"
    return f"'{value}'" if isinstance(value, str) else str(value)


def transaction(changes: Iterable[tuple[int, Any]]) -> str:
    """Each insert has a new id, so all of them can come first, in one statement."""
    rows, others = [], []
    for row_id, event in changes:
        row = event["after"]
        match event["op"]:
            case "c":
                rows.append(f"({', '.join(literal(row[name]) for name in COLUMNS)})")
            case "u":
                values = f"status = {literal(row['status'])}, updated_ms = {row['updated_ms']}"
                others.append(f"UPDATE orders SET {values} WHERE id = {row_id};\n")
            case _:
                others.append(f"DELETE FROM orders WHERE id = {row_id};\n")
    insert = f"INSERT INTO orders VALUES {', '.join(rows)};\n" if rows else ""
    return f"BEGIN;\n{insert}{''.join(others)}COMMIT;\n"


def transactions(events: int) -> Iterator[bytes]:
    changes = orders.changes(events, orders.DEFAULT_SEED, {})
    while some := list(itertools.islice(changes, CHANGES_PER_TRANSACTION)):
        yield transaction(some).encode()


def script(events: int) -> Path:
    """A change of either generator makes a new file."""
    version = zlib.crc32(Path(orders.__file__).read_bytes() + Path(__file__).read_bytes())
    return files.cached(f"orders-{events}-{version:08x}.sql", transactions(events))


def count_updates(script: Path) -> int:
    with script.open("rb") as lines:
        return sum(line.startswith(b"UPDATE") for line in lines)
