# Keeps every table of the database app_db equal in MaxCompute.
# Export the variables that it names, then: beam-cdc run mysql-to-maxcompute.yaml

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

pipeline:
  name: Sync MySQL Database to MaxCompute
  parallelism: 1
  schema.change.behavior: evolve
  execution.checkpointing.interval: 30s
