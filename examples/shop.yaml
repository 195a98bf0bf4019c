# yaml-language-server: $schema=../anabranch.schema.json
# Debezium change events from Kafka into two Hudi tables. The other shop.* files are the same job.
name: shop
state: ./state
memory-limit: 512mb

source:
  type: kafka
  topic: [shop.public.orders, shop.public.customers]
  format: debezium-json
  properties.bootstrap.servers: ${env:KAFKA_BROKERS:-localhost:9092}

tables:
  orders:
    key: [id]
    columns:
      price: decimal(12,2)
  customers:
    key: [id]

sinks:
  lake:
    type: hudi
    path: ./lake/${table}
    commit-interval: 30s
    hoodie.bucket.index.num.buckets: 4
    tables:
      orders:
        hoodie.datasource.write.partitionpath.field: day

profiles:
  production:
    memory-limit: 2gb
    sinks.lake.path: /data/lake/${table}
