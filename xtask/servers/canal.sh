#!/usr/bin/env bash
# Canal, which sends flat messages from the binlog of a MySQL on 127.0.0.1 to one topic.
#
#   canal.sh install
#   canal.sh up NAME MYSQL_PORT BROKER TOPIC FILTER FILE POSITION   follow the tables that match, from that place
#   canal.sh down NAME
source "$(dirname "$(readlink -f "$0")")/common.sh"

home=$cache/canal-$(cat "$here"/{canal.pom.xml,Canal.java} | checksum)

fetch() {
  fetch_jars "$here/canal.pom.xml"
  compile_java . "$here/Canal.java"
  echo '<configuration><appender name="out" class="ch.qos.logback.core.ConsoleAppender">
    <encoder><pattern>%level %msg%n</pattern></encoder></appender>
    <root level="WARN"><appender-ref ref="out"/></root></configuration>' >logback.xml
}

start() {
  setsid java -XX:+UseSerialGC -XX:TieredStopAtLevel=1 -Xmx256m -Djava.net.preferIPv4Stack=true -Duser.timezone=UTC \
    -Dfile.encoding=UTF-8 "-Djava.io.tmpdir=$dir/" -cp "$home:$home/*" Canal "$@" >"$dir/log" 2>&1 </dev/null 9>&- &
  await_log '^Canal started'
}

[ "${1:-}" != up ] || [ $# -eq 8 ] || usage
dispatch canal "$@"
