#!/usr/bin/env bash
# Maxwell, which sends the changes to one database of a MySQL on 127.0.0.1 to one topic.
#
#   maxwell.sh install
#   maxwell.sh up NAME MYSQL_PORT BROKER TOPIC DATABASE OPTIONS...   its own state goes to the database DATABASE_maxwell
#   maxwell.sh down NAME
source "$(dirname "$(readlink -f "$0")")/common.sh"

home=$cache/maxwell-$(cat "$here"/maxwell.{pom.xml,sh} | checksum)

fetch() {
  fetch_jars "$here/maxwell.pom.xml"
  # Maxwell asks of each value whether a script has made it, and Java 17 lacks the class that it asks for.
  echo 'package jdk.nashorn.api.scripting; public class ScriptObjectMirror {}' >ScriptObjectMirror.java
  compile_java . ScriptObjectMirror.java
}

start() {
  cd "$dir"
  setsid java -XX:+UseSerialGC -XX:TieredStopAtLevel=1 -Xmx256m -Djava.net.preferIPv4Stack=true -Duser.timezone=UTC \
    -Dfile.encoding=UTF-8 "-Djava.io.tmpdir=$dir/" -cp "$home:$home/*" com.zendesk.maxwell.Maxwell \
    --host=127.0.0.1 "--port=$1" --user=root --password "" "--replica_server_id=$port" "--schema_database=${4}_maxwell" \
    --producer=kafka "--kafka.bootstrap.servers=$2" "--kafka_topic=$3" "--filter=exclude: *.*, include: $4.*" "${@:5}" \
    >"$dir/log" 2>&1 </dev/null 9>&- &
  await_log 'Binlog connected'
}

[ "${1:-}" != up ] || [ $# -ge 6 ] || usage
dispatch maxwell "$@"
