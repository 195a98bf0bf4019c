# yaml-language-server: $schema=../anabranch.schema.json
# The quick start from a Kafka topic. To fill the topic and follow it:
#
#   kcat -P -b localhost:9092 -t shop.public.orders -l examples/orders.changes.jsonl
#   anabranch run examples/kafka.yaml
#
# The topic must have one partition, since these lines have no message keys to keep each row's events in order.
name: shop
source:
  type: kafka
  topic: shop.public.orders
  format: debezium-json
  properties.bootstrap.servers: localhost:9092
tables:
  orders:
    key: [id]
    columns: {price: "decimal(12,2)", created_at: timestamp_ltz(3)}
    computed:
      day: CAST(created_at AS DATE)
sinks:
  lake:
    type: hudi
    path: ./lake/kafka/${table}
    hoodie.datasource.write.partitionpath.field: day
    commit-interval: 5s
