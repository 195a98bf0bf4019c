"""Times `anabranch validate --each` over many jobs, as a CI run over a repository of configs does."""

import json
import math
import subprocess
import sys
import time
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

RUNS = 5
# Every tenth job has a mistyped key, so that diagnostics are part of what is measured.
BROKEN_ONE_IN = 10


def job(index: int) -> str:
    interval = "commit-interval" if index % BROKEN_ONE_IN else "comit-interval"
    return f"""\
name: shop-{index}
state: ./state
memory-limit: 512mb
source:
  type: kafka
  topic: [shop{index}.public.orders, shop{index}.public.customers, shop{index}.public.items]
  format: debezium-json
  properties:
    bootstrap.servers: localhost:9092
    max.poll.records: 1000
    client.id: shop-{index}
tables:
  orders:
    key: [id]
    columns: {{price: "decimal(12,2)", day: date}}
  customers: {{key: id}}
  items: {{key: [order_id, line]}}
sinks:
  lake:
    type: hudi
    path: ./lake/{index}/${{table}}
    table.type: MERGE_ON_READ
    hoodie.bucket.index.num.buckets: 8
    {interval}: 30s
    tables:
      orders: {{hoodie.datasource.write.partitionpath.field: day}}
profiles:
  production:
    memory-limit: 2gb
"""


def seconds_of(command: list[str], folder: str, broken: int) -> float:
    start = time.monotonic()
    printed = subprocess.run(command, cwd=folder, capture_output=True).stdout
    seconds = time.monotonic() - start
    found = json.loads(printed)
    if [problem["code"] for problem in found] != ["unknown-key"] * broken:
        sys.exit(f"the problems found are not the ones that were planted: {found[:1]}")
    return seconds


def run(binary: str, files: int) -> None:
    """Validates many config files in one call."""
    names = [f"job-{index}.yaml" for index in range(files)]
    with TemporaryDirectory() as folder:
        for index, name in enumerate(names):
            Path(folder, name).write_text(job(index))
        command = [binary, "validate", "--each", "--format", "json", *names]
        seconds = [seconds_of(command, folder, math.ceil(files / BROKEN_ONE_IN)) for _ in range(RUNS)]
    spread = f"from {min(seconds):.3f} s to {max(seconds):.3f} s"
    print(f"{files} files: {median(seconds):.3f} s, the median of {RUNS} runs {spread}")
