"""Compares Hudi tables, as Spark reads them, with the rows that the `orders` workload leaves.

    check_tables.py EVENTS rising|uuid TABLE_PATH...

Prints a JSON list with an entry for each table: null if it is right, else what is wrong. A table whose name
starts with `shaped-` must have the rows of `orders.shaped`.
"""

import json
import sys
from pathlib import Path

import orders
from pyspark.sql import SparkSession, functions

# Hudi's meta columns, and the two that the Spark job needs for ordering and deleting.
NOT_IN_THE_SOURCE = [
    *(f"_hoodie_{name}" for name in ("commit_time", "commit_seqno", "record_key", "partition_path", "file_name")),
    "lsn",
    "_hoodie_is_deleted",
]


def problem(spark: SparkSession, path: str, expected: str) -> str | None:
    try:
        table = spark.read.format("hudi").load(path).drop(*NOT_IN_THE_SOURCE)
        lines = table.select(functions.to_json(functions.struct("*"), {"ignoreNullFields": "false"}))
        found = orders.digest(json.loads(line) for (line,) in lines.toLocalIterator(prefetchPartitions=True))
    except Exception as error:
        return "Spark cannot read the table: " + "\n".join(str(error).splitlines()[:3])
    return None if found == expected else f"the table has {found}; the model has {expected}"


def main() -> None:
    events, keys, *paths = sys.argv[1:]
    rows = orders.final_table(int(events), orders.DEFAULT_SEED, keys == "uuid").values()
    is_shaped = {path: Path(path).name.startswith("shaped-") for path in paths}
    expected = {shaped: orders.digest(orders.shaped(rows) if shaped else rows) for shaped in set(is_shaped.values())}
    spark = SparkSession.builder.getOrCreate()
    print(json.dumps([problem(spark, path, expected[is_shaped[path]]) for path in paths]))


if __name__ == "__main__":
    main()
