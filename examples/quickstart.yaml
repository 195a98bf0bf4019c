# yaml-language-server: $schema=../anabranch.schema.json
# Replicates 500 Debezium change events from a file into a local Hudi table, partitioned by day. Needs no server.
name: quickstart
source:
  type: file
  path: ./orders.changes.jsonl
  format: debezium-json
tables:
  orders:
    key: [id]
    # These events carry no schema. The types of the other columns are inferred.
    columns: {price: "decimal(12,2)", created_at: timestamp_ltz(3)}
    computed:
      day: CAST(created_at AS DATE)
sinks:
  lake:
    type: hudi
    path: ./lake/quickstart/${table}
    hoodie.datasource.write.partitionpath.field: day
