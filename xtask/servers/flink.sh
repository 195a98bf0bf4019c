#!/usr/bin/env bash
# Flink with its Kafka connector and that of a SINK, hbase or iceberg, as a peer in the benchmarks. Flink CDC
# comes with iceberg.
#
#   flink.sh install SINK
#   flink.sh java SINK CLASS ARGS...   run a class of xtask/bench/flink-sql or xtask/bench/SINK on Flink's jars
source "$(dirname "$(readlink -f "$0")")/common.sh"

case "${2:-}" in
  hbase) heap=1g ;;
  iceberg) heap=4g ;;
  *) usage ;;
esac
pom=$here/flink-$2.pom.xml
sources=("$here"/../bench/{flink-sql,"$2"}/*.java)
lib=$cache/flink-$2-$(checksum <"$pom")
classes=$lib-classes-$(cat "${sources[@]}" | checksum)

compile() {
  compile_java "$lib" "${sources[@]}"
  printf 'log4j.%s\n' rootLogger=ERROR,err appender.err=org.apache.log4j.ConsoleAppender appender.err.target=System.err \
    appender.err.layout=org.apache.log4j.SimpleLayout >log4j.properties
}

case "$1" in
  install) install_once "$lib" fetch_jars "$pom"; install_once "$classes" compile ;;
  java)
    [ $# -ge 3 ] || usage
    require_installed "$classes"
    exec java "-Xmx$heap" "@$here/hbase.jvm.options" "-Djava.io.tmpdir=$PWD" -cp "$classes:$lib/*" "${@:3}" ;;
  *) usage ;;
esac
