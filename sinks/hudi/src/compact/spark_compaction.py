"""Runs one planned compaction of a Hudi table: TABLE_PATH INSTANT TABLE_VERSION."""

import sys

from pyspark.sql import SparkSession


def literal(text: str) -> str:
    """A Spark SQL string. Every character is escaped, so none can end it."""
    units = text.encode("utf-16-be").hex()
    return "'" + "".join(f"\\u{units[at : at + 4]}" for at in range(0, len(units), 4)) + "'"


def main() -> None:
    path, instant, version = sys.argv[1:]
    # The job may be writing meanwhile, so Spark must do nothing but the plan.
    options = {
        # A compaction uses no index, but Hudi would check the table's against settings that only writes have.
        "hoodie.index.type": "SIMPLE",
        "hoodie.metadata.enable": "false",
        "hoodie.clean.automatic": "false",
        "hoodie.archive.automatic": "false",
        "hoodie.cleaner.policy.failed.writes": "NEVER",
        "hoodie.write.auto.upgrade": "false",
        "hoodie.write.table.version": version,
    }
    spark = (
        SparkSession.builder.config("spark.sql.extensions", "org.apache.spark.sql.hudi.HoodieSparkSessionExtension")
        .config("spark.serializer", "org.apache.spark.serializer.KryoSerializer")
        .getOrCreate()
    )
    for key, value in options.items():
        spark.conf.set(key, value)
    spark.sql(f"call run_compaction(op => 'run', path => {literal(path)}, timestamp => {int(instant)}L)").collect()


if __name__ == "__main__":
    main()
