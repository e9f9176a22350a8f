# The raw-data (ODS) layer of a warehouse: the database shop of two servers, without its personal
# data, with a changelog and daily snapshots.
# Export the variables that it names, then: beam-cdc run raw-layer.yaml
#
# A nightly job first waits until all of yesterday has arrived:
#   beam-cdc wait raw-layer.yaml --until "$(TZ=Asia/Shanghai date +%F)" --timeout 2h

sources: # Each sink table gets a last key column, cdc_source, such as east.shop.orders.
  - name: east
    type: mysql
    hostname: ${MYSQL_HOST_EAST}
    username: ${MYSQL_USER}
    password: ${MYSQL_PASSWORD}
    tables: shop.\.*
  - name: west
    type: mysql
    hostname: ${MYSQL_HOST_WEST}
    username: ${MYSQL_USER}
    password: ${MYSQL_PASSWORD}
    tables: shop.\.*

sink:
  type: maxcompute
  accessId: ${ALIBABA_CLOUD_ACCESS_KEY_ID}
  accessKey: ${ALIBABA_CLOUD_ACCESS_KEY_SECRET}
  endpoint: ${MAXCOMPUTE_ENDPOINT}
  project: ${MAXCOMPUTE_PROJECT}

route:
  - source-table: shop.\.*
    sink-table: ods_db.ods_<>
    replace-symbol: <>

table-settings: # Every rule that matches a table applies, also to tables that appear later.
  - source-table: \.*.\.*
    exclude-columns: password\.*, \.*_token
    hash-columns: phone, email, id_card
    metadata-columns: true # cdc_changed_at and cdc_synced_at
  - source-table: shop.users
    changelog: true # ods_users_changelog has every change.
  - source-table: shop.users, shop.orders, shop.order_items
    snapshots: daily # ods_orders_daily has a partition for each midnight.

pipeline:
  name: Raw Data Layer
  schema.change.behavior: evolve
  local-time-zone: Asia/Shanghai # Each daily snapshot is taken at midnight in this zone.
  hash-key: ${HASH_KEY} # Make one with `openssl rand -hex 32`. Another key gives other hashes.
