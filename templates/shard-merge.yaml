# Merges the shards shop_0.orders_0, shop_0.orders_1, shop_1.orders_0, ... into one table.
# Export the variables that it names, then: beam-cdc run shard-merge.yaml

source:
  type: mysql
  hostname: ${MYSQL_HOST}
  port: 3306
  username: ${MYSQL_USER}
  password: ${MYSQL_PASSWORD}
  # A bare dot separates database from table, and \. is any character.
  tables: shop_\d+.orders_\d+, shop_\d+.customers

sink:
  type: maxcompute
  accessId: ${ALIBABA_CLOUD_ACCESS_KEY_ID}
  accessKey: ${ALIBABA_CLOUD_ACCESS_KEY_SECRET}
  endpoint: ${MAXCOMPUTE_ENDPOINT}
  project: ${MAXCOMPUTE_PROJECT}
  bucketsNum: 8

route:
  # The table gets a last key column, cdc_source, so that equal keys of two shards coexist.
  - source-table: shop_\d+.orders_\d+
    sink-table: ods_db.orders
  # These shards never have a key in common, so the table keeps its own key.
  - source-table: shop_\d+.customers
    sink-table: ods_db.customers
    unique-keys: true

pipeline:
  name: Merge MySQL Shards into MaxCompute
  parallelism: 1
  schema.change.behavior: evolve
  execution.checkpointing.interval: 30s
