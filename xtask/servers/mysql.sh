#!/usr/bin/env bash
# MySQL with a row binlog, GTIDs and full row metadata, on 127.0.0.1. The user `root` has no password. Called as
# mysql-8.0.sh, it is that version, since Canal and Maxwell cannot follow the newest.
#
#   mysql.sh install
#   mysql.sh up NAME OPTIONS...  start an empty server with more options for `mysqld`, unless it runs; print its address
#   mysql.sh address NAME        print the address; fail if the server does not run
#   mysql.sh sql NAME ARGS...    run the `mysql` client on it
#   mysql.sh restart NAME        kill it, and start it again with its data, options and port
#   mysql.sh down NAME           stop, and delete the data
source "$(dirname "$(readlink -f "$0")")/common.sh"

name=$(basename "$0" .sh)
case $name in
  mysql-8.0)
    version=8.0.26
    settings=(--default-authentication-plugin=mysql_native_password --character-set-server=utf8mb4 --innodb-log-file-size=16M) ;;
  *)
    # By default this version logs the rows that a cascade changes. Older ones do not, which is the harder case.
    version=9.6.0
    settings=(--innodb-native-foreign-keys=ON --innodb-redo-log-capacity=32M) ;;
esac
home=$cache/mysql-$version
mysqld=("$home/env/bin/mysqld" --no-defaults "--user=$(id -un)" "${settings[@]}")
# Initializing takes many seconds, so each instance starts from a copy.
empty=$home-data-$(echo "${settings[@]}" | checksum)

fetch() { micromamba create -q -y -p "$home/env" --override-channels -c conda-forge mysql-{server,client}="$version"; }

initialize() {
  "${mysqld[@]}" "--datadir=$empty/data" --initialize-insecure >log 2>&1 || die "initializing failed: $(tail -n 5 log)"
  # It holds the server's UUID.
  rm data/auto.cnf
}

launch() {
  local options
  mapfile -t options <"$dir/options"
  : >"$dir/log"
  setsid "${mysqld[@]}" "--datadir=$dir/data" --bind-address=127.0.0.1 "--port=$(cut -d: -f2 "$dir/address")" --socket= \
    --mysqlx=OFF --performance-schema=OFF --default-time-zone=+00:00 --sql-mode= --gtid-mode=ON \
    --enforce-gtid-consistency=ON --binlog-row-metadata=FULL "--plugin-dir=$home/env/lib/plugin" "${options[@]}" \
    >"$dir/log" 2>&1 </dev/null 9>&- &
  await_log 'ready for connections'
}

start() {
  install_once "$empty" initialize
  cp -a "$empty/data" "$dir/data"
  for option in "$@"; do echo "$option"; done >"$dir/options"
  launch
}

case "${1:-}" in
  sql | restart) [ $# -ge 2 ] || usage; select_instance "$name" "$2" ;;
esac
case "${1:-}" in
  sql)
    exec "$home/env/bin/mysql" --no-defaults --host=127.0.0.1 "--port=$(cut -d: -f2 "$dir/address")" --user=root \
      --default-character-set=utf8mb4 --batch --raw --skip-column-names "${@:3}" ;;
  restart) halt KILL; await_threads; launch ;;
  *) dispatch "$name" "$@" ;;
esac
