"""Reads a Hudi table with hudi-rs as of each of its commits.

Prints a JSON list with a pair for each commit: the sum of the column `balance`, and its value where `id` is 0.
"""

import json
import sys

import pyarrow
from hudi import HudiReadOptions, HudiTable, HudiTableBuilder


def balances(table: HudiTable, instant: str) -> list[int]:
    rows = pyarrow.Table.from_batches(table.read(HudiReadOptions().with_as_of_timestamp(instant)))
    by_id = dict(zip(rows["id"].to_pylist(), rows["balance"].to_pylist(), strict=True))
    return [sum(by_id.values()), by_id.get(0, 0)]


if __name__ == "__main__":
    lake = HudiTableBuilder.from_base_uri(sys.argv[1]).build()
    print(json.dumps([balances(lake, commit.timestamp) for commit in lake.get_timeline().get_completed_deltacommits()]))
