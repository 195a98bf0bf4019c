"""`verify` on a large table: its peak memory, and whether it finds exactly the differences that Spark has planted."""

import json
import subprocess
import sys
from pathlib import Path
from typing import Any

import servers
from files import work_folder
from measure import measured

COLUMNS = {"id": "bigint", "customer_id": "bigint", "quantity": "int", "status": "string", "token": "string"}
CONFIG = {
    "state": "./state",
    "source": {"type": "file", "path": "./orders.csv", "format": "csv"},
    "tables": {"orders": {"key": ["id"], "columns": COLUMNS}},
    "sinks": {"lake": {"type": "hudi", "path": "./lake"}},
}
STATUSES = ["created", "paid", "shipped", "delivered"]
# The differences of each kind. A report names this many keys.
PLANTED = 10

# The ids of each kind of difference.
Damage = dict[str, list[int]]


def order(row_id: int) -> tuple[object, ...]:
    """The values of `COLUMNS`."""
    noise = row_id * 0x9E3779B97F4A7C15 % 2**64
    return row_id, (noise >> 20) % 1_000_000, 1 + (noise >> 40) % 9, STATUSES[noise >> 62], f"t{noise:016x}"


def load(binary: str, folder: Path, rows: int) -> None:
    (folder / "job.json").write_text(json.dumps(CONFIG))
    with (folder / "orders.csv").open("w") as file:
        print(*COLUMNS, sep=",", file=file)
        file.writelines(",".join(map(str, order(row_id))) + "\n" for row_id in range(rows))
    subprocess.run([binary, "run", "job.json", "--once"], cwd=folder, check=True)


def plant(folder: Path, damage: Damage) -> None:
    def rows(ids: list[int]) -> list[dict[str, object]]:
        return [dict(zip(COLUMNS, order(row_id), strict=True)) | {"status": "planted"} for row_id in ids]

    schema = ", ".join(f"{name} {kind}" for name, kind in COLUMNS.items())
    writes = {"upsert": rows(damage["extra"] + damage["differing"]), "delete": rows(damage["missing"])}
    servers.spark("plant.py", folder / "lake", json.dumps({"schema": schema, "writes": writes}))


def check(table: Any, rows: int, damage: Damage) -> None:
    if table["equal"] != rows - 2 * PLANTED or table["unjudged"]:
        sys.exit(f"the other rows are not equal: {table}")
    for kind, ids in damage.items():
        columns = ["status"] if kind == "differing" else []
        of_kind = (sample for sample in table["samples"] if sample["kind"] == kind and sample["columns"] == columns)
        if table[kind] != PLANTED or {sample["key"]["id"] for sample in of_kind} != set(ids):
            sys.exit(f"the {kind} rows are not those that were planted: {table}")


def run(binary: str, rows: int) -> None:
    """Verifies a large Hudi table that Spark has damaged, and measures the memory."""
    first_ids = {"missing": 1, "differing": 2, "extra": rows}
    damage = {kind: [first + n * (rows // PLANTED) for n in range(PLANTED)] for kind, first in first_ids.items()}
    with work_folder() as folder:
        load(binary, folder, rows)
        plant(folder, damage)
        # `measured` passes the output on to stderr, and takes only 0 for success.
        expect_differences = '"$0" verify job.json --format json > report.json; test $? = 3'
        wall_s, cpu_s, peak_mb = measured("sh", "-c", expect_differences, binary, folder=folder).values()
        check(json.loads((folder / "report.json").read_text())[0], rows, damage)
    print(f"{rows} rows: {wall_s:.1f} s, {cpu_s:.1f} CPU s, {peak_mb:.0f} MB at the peak.")
    print(f"It found exactly the {len(damage) * PLANTED} planted differences.")
