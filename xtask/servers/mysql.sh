#!/usr/bin/env bash
# MySQL with a row binlog, on 127.0.0.1. The user `root` has no password. Called as mysql-8.0.sh, it is that
# version, since Canal and Maxwell cannot follow the newest.
#
#   mysql.sh install
#   mysql.sh up NAME             start an empty server, unless it runs; print its address
#   mysql.sh address NAME        print the address; fail if the server does not run
#   mysql.sh sql NAME ARGS...    run the `mysql` client on it
#   mysql.sh down NAME           stop, and delete the data
source "$(dirname "$(readlink -f "$0")")/common.sh"

name=$(basename "$0" .sh)
case $name in
  mysql-8.0) version=8.0.26 settings=(--default-authentication-plugin=mysql_native_password --character-set-server=utf8mb4) ;;
  *) version=9.6.0 settings=() ;;
esac
home=$cache/mysql-$version

fetch() { micromamba create -q -y -p "$home/env" --override-channels -c conda-forge mysql-{server,client}="$version"; }

start() {
  local server=("$home/env/bin/mysqld" --no-defaults "--user=$(id -un)" "--datadir=$dir/data" "${settings[@]}")
  "${server[@]}" --initialize-insecure >"$dir/log" 2>&1 || die "initializing failed: $(tail -n 5 "$dir/log")"
  setsid "${server[@]}" --bind-address=127.0.0.1 "--port=$port" --socket= --mysqlx=OFF --performance-schema=OFF \
    --default-time-zone=+00:00 --sql-mode= >"$dir/log" 2>&1 </dev/null 9>&- &
  await_log 'ready for connections'
}

if [ "${1:-}" = sql ] && [ $# -ge 2 ]; then
  select_instance "$name" "$2"
  exec "$home/env/bin/mysql" --no-defaults --host=127.0.0.1 "--port=$(cut -d: -f2 "$dir/address")" --user=root \
    --default-character-set=utf8mb4 --batch --raw --skip-column-names "${@:3}"
fi
dispatch "$name" "$@"
