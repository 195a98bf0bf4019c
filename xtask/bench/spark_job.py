"""The peer: Spark Structured Streaming from the topic `orders` into Hudi merge-on-read. Prints its figures as JSON."""

import argparse
import json
import os
import time
from pathlib import Path

import orders
from pyspark.sql import DataFrame, SparkSession

HUDI_OPTIONS = {
    "hoodie.table.name": "orders",
    "hoodie.datasource.write.table.type": "MERGE_ON_READ",
    "hoodie.datasource.write.operation": "upsert",
    "hoodie.datasource.write.recordkey.field": "id",
    "hoodie.datasource.write.partitionpath.field": "day",
    "hoodie.table.ordering.fields": "lsn",
    "hoodie.metadata.enable": "false",
    "hoodie.upsert.shuffle.parallelism": "2",
    "hoodie.write.markers.type": "DIRECT",
    "hoodie.write.record.merge.custom.implementation.classes": "org.apache.hudi.DefaultSparkRecordMerger",
    "hoodie.logfile.data.block.format": "parquet",
    "hoodie.parquet.compression.codec": "snappy",
    "hoodie.parquet.bloom.filter.enabled": "false",
    "hoodie.clean.automatic": "false",
    "hoodie.archive.automatic": "false",
    "hoodie.datasource.compaction.async.enable": "false",
    "hoodie.datasource.write.streaming.retry.count": "1",
}
# The last two find a key in any partition, and move its row if the partition has changed.
INDEXES = {
    "bucket": {"hoodie.index.type": "BUCKET", "hoodie.bucket.index.num.buckets": "4"},
    "global-simple": {
        "hoodie.index.type": "GLOBAL_SIMPLE",
        "hoodie.simple.index.update.partition.path": "true",
    },
    "record": {
        "hoodie.index.type": "RECORD_INDEX",
        "hoodie.record.index.update.partition.path": "true",
        "hoodie.metadata.enable": "true",
        "hoodie.metadata.record.index.enable": "true",
        "hoodie.metadata.record.index.min.filegroup.count": "2",
        "hoodie.metadata.index.column.stats.enable": "false",
    },
}


def changes(spark: SparkSession, broker: str, events_per_commit: int, id_type: str) -> DataFrame:
    columns = {"id": id_type} | orders.COLUMNS
    # Only the fields that the job uses are parsed.
    after = ",".join(f"{name}:{kind}" for name, kind in columns.items())
    envelope = f"before struct<id:{id_type},day:string>, after struct<{after}>, source struct<lsn:long>, op string"
    return (
        spark.readStream.format("kafka")
        .options(subscribe="orders", startingOffsets="earliest")
        .option("maxOffsetsPerTrigger", events_per_commit + 4)  # Spark rounds each partition's share down
        .option("kafka.bootstrap.servers", broker)
        .option("kafka.max.poll.records", 10_000)
        .option("kafka.max.partition.fetch.bytes", 8 << 20)
        .option("kafka.receive.buffer.bytes", 1 << 20)
        .load()
        .selectExpr(f"from_json(cast(value as string), '{envelope}') e")
        .selectExpr(
            *(
                f"coalesce(e.after.{c}, e.before.{c}) {c}" if c in ("id", "day") else f"e.after.{c} {c}"
                for c in columns
            ),
            "e.source.lsn lsn",
            "e.op = 'd' _hoodie_is_deleted",
        )
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--broker", required=True)
    parser.add_argument("--table", required=True, help="the table's path")
    parser.add_argument("--checkpoint", required=True, help="a path for Spark's own checkpoint")
    parser.add_argument("--commit-rows", type=int, required=True)
    parser.add_argument("--compact-every", type=int, required=True, metavar="COMMITS", help="0 for never")
    parser.add_argument("--index", choices=INDEXES, required=True)
    parser.add_argument("--id-type", required=True)
    args = parser.parse_args()
    options = HUDI_OPTIONS | INDEXES[args.index]
    options |= {"checkpointLocation": args.checkpoint, "hoodie.compact.inline": "false"}
    if args.compact_every:
        options["hoodie.compact.inline"] = "true"
        options["hoodie.compact.inline.max.delta.commits"] = str(args.compact_every)

    start = time.monotonic()
    spark = SparkSession.builder.config("spark.locality.wait", "0").getOrCreate()
    writer = changes(spark, args.broker, args.commit_rows, args.id_type).writeStream.format("hudi").options(**options)
    query = writer.trigger(availableNow=True).start(args.table)
    query.awaitTermination()
    wall_s = time.monotonic() - start

    # The JVM is still running, so only /proc knows what it has used.
    jvm = Path(f"/proc/{spark.sparkContext._gateway.proc.pid}")  # type: ignore[union-attr]
    ticks = sum(map(int, (jvm / "stat").read_text().rsplit(")", 1)[1].split()[11:15]))
    peak_kb = int((jvm / "status").read_text().split("VmHWM:")[1].split()[0])
    batches = [batch for batch in query.recentProgress if batch["numInputRows"]]
    warm = batches[len(batches) // 2 :]
    warm_s = sum(batch["durationMs"]["triggerExecution"] for batch in warm) / 1000
    first, last = warm[0]["sources"][0]["startOffset"], warm[-1]["sources"][0]["endOffset"]
    warm_events = sum(last["orders"].values()) - sum(first["orders"].values())
    figures = {
        "wall_s": wall_s,
        "cpu_s": ticks / os.sysconf("SC_CLK_TCK") + time.process_time(),
        "peak_rss_mb": peak_kb / 1024,
        "warm_events_per_s": warm_events / warm_s,
    }
    print(json.dumps(figures))


if __name__ == "__main__":
    main()
