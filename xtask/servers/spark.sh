#!/usr/bin/env bash
# Local Spark on 127.0.0.1 with a Hudi bundle (0.15.0 or 1.2.0) and the Kafka source. One runs at a time.
#
#   spark.sh install
#   spark.sh python HUDI SCRIPT ARGS...   run a PySpark script; its prints go to stdout, Spark's errors to stderr
#   spark.sh submit HUDI ARGS...          run spark-submit
#
# Optional: SPARK_CORES (2), SPARK_MEMORY (2g), SPARK_LOG (error), SPARK_TIME_LIMIT (600 seconds),
# SPARK_JAVA_OPTIONS (by default those that suit short runs).
source "$(dirname "$(readlink -f "$0")")/common.sh"

spark=$(sed -n 's/^pyspark==//p' "$here/requirements.txt")
artifacts=(
  org.apache.hudi:hudi-spark3.5-bundle_2.12:{0.15.0,1.2.0}
  "org.apache.spark:spark-sql-kafka-0-10_2.12:$spark"
  "org.apache.spark:spark-token-provider-kafka-0-10_2.12:$spark"
  org.apache.kafka:kafka-clients:3.4.1
  org.apache.commons:commons-pool2:2.11.1
)
jars=$cache/spark-$(checksum <<<"${artifacts[*]}")

fetch() {
  local artifact folder
  for artifact in "${artifacts[@]}"; do
    if [[ $artifact == org.apache.hudi:* ]]; then folder=hudi; else folder=kafka; fi
    mvn -B -q "$maven_dependency:copy" -Dartifact="$artifact" -DoutputDirectory="$jars/$folder"
  done
}

select_bundle() {
  require_installed "$jars"
  bundle=$jars/hudi/hudi-spark3.5-bundle_2.12-$1.jar
  [ -f "$bundle" ] || die "no bundle for Hudi $1"
}

configure() {
  # The JVM outlives Python by a moment. It holds a lock that we wait for.
  echo 'exec 8>"$SPARK_CONF_DIR/jvm.lock"; flock -s 8' >"$scratch/spark-env.sh"
  cat >"$scratch/log4j2.properties" <<END
appender.err.type = Console
appender.err.name = err
appender.err.target = SYSTEM_ERR
appender.err.layout.type = PatternLayout
appender.err.layout.pattern = %d{HH:mm:ss.SSS} %p %c{1}: %m%n
rootLogger.level = ${SPARK_LOG:-error}
rootLogger.appenderRef.err.ref = err
logger.shell.name = org.apache.spark.api.python.PythonGatewayServer
logger.shell.level = ${SPARK_LOG:-error}
END
  cat >"$scratch/spark-defaults.conf" <<END
spark.master local[${SPARK_CORES:-2}]
spark.driver.memory ${SPARK_MEMORY:-2g}
spark.driver.extraClassPath $bundle:$jars/kafka/*
spark.driver.extraJavaOptions -Duser.timezone=UTC -Dfile.encoding=UTF-8 -Djol.skipHotspotSAAttach=true \
-Djol.skipDynamicAttach=true ${SPARK_JAVA_OPTIONS:--XX:TieredStopAtLevel=1 -XX:+UseSerialGC}
spark.driver.host 127.0.0.1
spark.driver.bindAddress 127.0.0.1
spark.ui.enabled false
spark.ui.showConsoleProgress false
spark.local.dir $scratch
spark.serializer org.apache.spark.serializer.KryoSerializer
spark.kryo.registrator org.apache.spark.HoodieSparkKryoRegistrar
spark.sql.extensions org.apache.spark.sql.hudi.HoodieSparkSessionExtension
spark.sql.catalog.spark_catalog org.apache.spark.sql.hudi.catalog.HoodieCatalog
spark.sql.warehouse.dir $scratch/warehouse
spark.sql.session.timeZone UTC
spark.sql.shuffle.partitions ${SPARK_CORES:-2}
END
  # Hudi's timeline server would listen on every interface.
  echo 'hoodie.embed.timeline.server false' >"$scratch/hudi-defaults.conf"
}

# run PROGRAM ARGS...: runs a program of the Python environment with Spark configured.
run() {
  local bin
  bin=$("$here/python.sh" bin)
  lock spark
  scratch=$(mktemp -d)
  trap 'flock -w 30 "$scratch/jvm.lock" true; rm -rf "$scratch"' EXIT
  configure
  # Keeps the JVM off the script's stdout.
  if [ "$1" = python ]; then echo 'exec 1>&2' >>"$scratch/spark-env.sh"; fi
  export SPARK_CONF_DIR=$scratch HUDI_CONF_DIR=$scratch SPARK_LOCAL_IP=127.0.0.1 SPARK_LOCAL_HOSTNAME=localhost
  export PYSPARK_PYTHON=$bin/python PYSPARK_DRIVER_PYTHON=$bin/python PYTHONDONTWRITEBYTECODE=1 LC_ALL=C.UTF-8 TZ=UTC
  unset SPARK_HOME PYSPARK_SUBMIT_ARGS
  timeout --foreground --verbose --kill-after=10 "${SPARK_TIME_LIMIT:-600}" "$bin/$1" "${@:2}"
}

case "${1:-}" in
  install) "$here/python.sh" install; install_once "$jars" fetch ;;
  python) [ $# -ge 3 ] || usage; select_bundle "$2"; run python "${@:3}" ;;
  submit) [ $# -ge 3 ] || usage; select_bundle "$2"; run spark-submit "${@:3}" ;;
  *) usage ;;
esac
