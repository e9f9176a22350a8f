# Copies the tables of app_db under other names.
# Export the variables that it names, then: beam-cdc run routes.yaml

source:
  type: mysql
  hostname: ${MYSQL_HOST}
  port: 3306
  username: ${MYSQL_USER}
  password: ${MYSQL_PASSWORD}
  # A bare dot separates database from table, and \. is any character.
  tables: app_db.\.*

sink:
  type: maxcompute
  accessId: ${ALIBABA_CLOUD_ACCESS_KEY_ID}
  accessKey: ${ALIBABA_CLOUD_ACCESS_KEY_SECRET}
  endpoint: ${MAXCOMPUTE_ENDPOINT}
  project: ${MAXCOMPUTE_PROJECT}
  bucketsNum: 8

route:
  - source-table: app_db.orders
    sink-table: ods_db.sales_orders
  # $1 is what the parentheses matched: app_db.log_2024 goes to ods_db.history_2024.
  - source-table: app_db.log_(\d+)
    sink-table: ods_db.history_$1
  # <> is the source table's name: app_db.products goes to ods_db.ods_products.
  - source-table: app_db.\.*
    sink-table: ods_db.ods_<>
    replace-symbol: <>

pipeline:
  name: Route MySQL Tables to MaxCompute
  parallelism: 1
  schema.change.behavior: evolve
  execution.checkpointing.interval: 30s
  # Without this, a table is copied once for each rule that matches it.
  route-mode: FIRST_MATCH
