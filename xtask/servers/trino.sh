#!/usr/bin/env bash
# Trino on 127.0.0.1, with the catalog `hudi`.
#
#   trino.sh install
#   trino.sh up NAME METASTORE    start a server that finds tables in the metastore at this address; print its address
#   trino.sh address NAME         print the address; fail if the server does not run
#   trino.sh down NAME            stop
source "$(dirname "$(readlink -f "$0")")/common.sh"

version=434
home=$cache/trino-$version

# Trino loads every plugin that it finds, which is slow.
fetch() {
  micromamba create -q -y -p "$home/env" --override-channels -c conda-forge "trino-server=$version"
  find env/opt/trino-server/plugin -mindepth 1 -maxdepth 1 ! -name hudi -exec rm -r {} +
}

start() {
  local server=$home/env/opt/trino-server
  cd "$dir"
  mkdir -p etc/catalog
  printf '%s\n' node.environment=test node.bind-ip=127.0.0.1 node.internal-address=127.0.0.1 \
    "http-server.http.port=$port" "discovery.uri=http://127.0.0.1:$port" http-server.log.enabled=false \
    "plugin.dir=$server/plugin" query.max-memory-per-node=400MB >etc/config.properties
  printf '%s\n' connector.name=hudi "hive.metastore.uri=thrift://$1" >etc/catalog/hudi.properties
  setsid "$home/env/lib/jvm/bin/java" -Xmx1g -XX:TieredStopAtLevel=1 -Djdk.attach.allowAttachSelf=true \
    -Djava.net.preferIPv4Stack=true -Duser.timezone=UTC -Dfile.encoding=UTF-8 "-Djava.io.tmpdir=$dir/" \
    -Dconfig=etc/config.properties -cp "$server/lib/*" io.trino.server.TrinoServer >"$dir/log" 2>&1 </dev/null 9>&- &
  await_log 'SERVER STARTED'
}

LC_ALL=C.UTF-8 dispatch trino "$@"
