"""Runs the steps in a JSON file in one Spark session. Prints a JSON list: {"Ok": table} or {"Err": text} for each.

Further arguments are settings of the session, as KEY=VALUE.
"""

import json
import re
import sys
from decimal import Decimal
from pathlib import Path
from tempfile import NamedTemporaryFile
from typing import Any

from pyspark.sql import DataFrame, SparkSession, functions, types

META_COLUMNS = [
    f"_hoodie_{name}"
    for name in ("commit_time", "commit_seqno", "record_key", "partition_path", "file_name", "operation")
]
JSON_OPTIONS = {
    "ignoreNullFields": "false",
    "timestampFormat": "yyyy-MM-dd'T'HH:mm:ss.SSSSSSXXX",
    "timestampNTZFormat": "yyyy-MM-dd'T'HH:mm:ss.SSSSSS",
}
# The write client has no defaults for these.
CLIENT_OPTIONS = {
    "hoodie.datasource.write.insert.drop.duplicates": "false",
    "hoodie.datasource.compaction.async.enable": "true",
    "hoodie.datasource.write.payload.class": "org.apache.hudi.common.model.OverwriteWithLatestAvroPayload",
}
NO_TABLE = {"rows": [], "schema": ""}


def exact(value: Any, kind: types.DataType) -> Any:
    """Turns the decimals in Spark's JSON into strings. Every fraction comes in as a Decimal."""
    if value is None:
        return None
    match kind:
        case types.DecimalType():
            return format(Decimal(value), "f")
        case types.StructType():
            return {field.name: exact(value[field.name], field.dataType) for field in kind.fields}
        case types.ArrayType():
            return [exact(item, kind.elementType) for item in value]
        case types.MapType():
            return {key: exact(item, kind.valueType) for key, item in value.items()}
        case _:
            return float(value) if isinstance(value, Decimal) else value


def collect(frame: DataFrame) -> dict[str, Any]:
    schema = frame.schema
    if not schema.fields:
        return NO_TABLE
    lines = frame.select(functions.to_json(functions.struct("*"), JSON_OPTIONS)).collect()
    rows = [exact(json.loads(line, parse_float=Decimal), schema) for (line,) in lines]
    # PySpark 3.5 has no toDDL of its own.
    return {"rows": rows, "schema": frame._jdf.schema().toDDL()}


def write_changelog(spark: SparkSession, path: str, options: dict[str, str], changes: list[Any]) -> None:
    """Spark's own writer cannot give a row an operation."""
    java: Any = spark._jvm
    hudi, model = java.org.apache.hudi, java.org.apache.hudi.common.model
    key, partition, ordering = (
        options[f"hoodie.datasource.write.{name}.field"] for name in ("recordkey", "partitionpath", "precombine")
    )
    last_commit = json.loads(max(Path(path, ".hoodie").glob("*.deltacommit")).read_bytes())
    schema = last_commit["extraMetadata"]["schema"]
    records = java.java.util.ArrayList()
    for operation, row in changes:
        values = hudi.avro.MercifulJsonConverter().convert(
            json.dumps(row), java.org.apache.avro.Schema.Parser().parse(schema)
        )
        payload = model.OverwriteWithLatestAvroPayload(values, row[ordering])
        place = model.HoodieKey(str(row[key]), row[partition])
        records.add(model.HoodieAvroRecord(place, payload, model.HoodieOperation.fromName(operation)))
    settings = java.java.util.HashMap()
    settings.putAll(CLIENT_OPTIONS | options)
    client = hudi.DataSourceUtils.createHoodieClient(spark._jsc, schema, path, options["hoodie.table.name"], settings)
    instant = client.startCommit()
    client.commit(instant, client.upsert(spark._jsc.parallelize(records, 1), instant))
    client.close()


def run(spark: SparkSession, step: dict[str, Any]) -> dict[str, Any]:
    match step["action"]:
        case "read":
            frame = spark.read.format("hudi").options(**step["options"]).load(step["path"])
            return collect(frame.drop(*META_COLUMNS))
        case "sql":
            return collect(spark.sql(step["query"]).drop(*META_COLUMNS))
        case "write":
            with NamedTemporaryFile("w", suffix=".json") as file:
                file.writelines(json.dumps(row) + "\n" for row in step["rows"])
                file.flush()
                frame = spark.read.json(file.name, schema=step["schema"], mode="FAILFAST")
                frame.write.format("hudi").options(**step["options"]).mode("append").save(step["path"])
            return NO_TABLE
        case "changelog":
            write_changelog(spark, step["path"], step["options"], step["changes"])
            return NO_TABLE
        case action:
            raise ValueError(f"unknown action {action}")


def main() -> None:
    settings: dict[str, Any] = dict(setting.split("=", 1) for setting in sys.argv[2:])
    spark = SparkSession.builder.config(map=settings).getOrCreate()
    results: list[dict[str, Any]] = []
    for step in json.loads(Path(sys.argv[1]).read_bytes()):
        try:
            results.append({"Ok": run(spark, step)})
        except Exception as error:
            # Three frames of each Java stack are enough, and leave room for the causes.
            text = re.sub(r"((?:\tat .*\n){3})(?:\tat .*\n)+", r"\1", str(error))
            results.append({"Err": f"{type(error).__name__}: {text}"})
    json.dump(results, sys.stdout)


if __name__ == "__main__":
    main()
