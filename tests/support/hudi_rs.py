"""Reads the Hudi tables at the given paths with hudi-rs. Prints a JSON list: {"Ok": rows} or {"Err": text} for each."""

import base64
import json
import math
import os
import sys
from datetime import UTC, date, datetime, time
from decimal import Decimal
from typing import Any

from hudi import HudiTableBuilder

META_COLUMNS = {
    f"_hoodie_{name}" for name in ("commit_time", "commit_seqno", "record_key", "partition_path", "file_name")
}


def to_json(value: Any) -> Any:
    """Spells a value as spark.py does."""
    match value:
        case Decimal():
            return format(value, "f")
        case bytes():
            return base64.b64encode(value).decode()
        case datetime() if value.tzinfo:
            return value.astimezone(UTC).replace(tzinfo=None).isoformat(timespec="microseconds") + "Z"
        case datetime() | time():
            return value.isoformat(timespec="microseconds")
        case date():
            return value.isoformat()
        case float() if not math.isfinite(value):
            return json.dumps(value)
        case list():
            return [to_json(item) for item in value]
        case dict():
            return {str(key): to_json(item) for key, item in value.items()}
        case _:
            return value


def read(path: str) -> dict[str, Any]:
    try:
        batches = HudiTableBuilder.from_base_uri(os.path.abspath(path)).build().read()
    except Exception as error:
        return {"Err": f"{type(error).__name__}: {error}"}
    rows = (row for batch in batches for row in batch.to_pylist(maps_as_pydicts="strict"))
    return {"Ok": [{name: to_json(value) for name, value in row.items() if name not in META_COLUMNS} for row in rows]}


if __name__ == "__main__":
    json.dump([read(path) for path in sys.argv[1:]], sys.stdout)
