#!/usr/bin/env bash
# The system's PostgreSQL programs as a server of its own, with logical decoding, on 127.0.0.1. The user `postgres`
# needs no password. Called as postgres-18.sh, it is that version, from conda-forge.
#
#   postgres.sh install
#   postgres.sh up NAME [SETTING...]        start an empty server, unless it runs; print its address
#   postgres.sh standby NAME PRIMARY        start a copy that follows the server PRIMARY; print its address
#   postgres.sh tool NAME PROGRAM ARGS...   run `psql`, `pgbench` or another client on it
#   postgres.sh folder NAME                 print the folder with its data and its configuration files
#   postgres.sh stop NAME                   shut it down, and keep the data
#   postgres.sh crash NAME                  end it without a checkpoint, and keep the data
#   postgres.sh resume NAME                 start it again on the same port
#   postgres.sh down NAME                   stop, and delete the data
#
# A SETTING is a line of postgresql.conf.
source "$(dirname "$(readlink -f "$0")")/common.sh"

# PostgreSQL must not run as root, and no other user can reach root's cache.
as_user=() programs=$cache
if [ "$(id -u)" -eq 0 ]; then
  as_user=(setpriv --reuid=nobody --regid=nogroup --clear-groups) programs=/var/cache/anabranch
fi

name=$(basename "$0" .sh)
case $name in
  postgres-18) version=18.6 home=$programs/postgres-$version bin=$home/env/bin ;;
  *) home='' bin=$(printf '%s\n' /usr/lib/postgresql/*/bin | sort -V | tail -n 1) ;;
esac

fetch() { micromamba create -q -y -p "$home/env" --override-channels -c conda-forge "postgresql=$version"; }

port_of() { cut -d: -f2 "$1/address"; }

# Gives the instance NAME a port and an empty data folder, and enters that.
prepare() {
  local data
  [ -z "$home" ] || require_installed "$home"
  [ -x "$bin/initdb" ] || die "install the package postgresql"
  remove
  reset_instance "$1"
  data=$(mktemp -d -t anabranch-postgres.XXXXXXXX)
  ln -s "$data" "$dir/data"
  [ "$(id -u)" -ne 0 ] || chown nobody "$data"
  echo "127.0.0.1:$(free_ports 1)" >"$dir/address"
  cd "$data"
}

initialize() {
  "${as_user[@]}" "$bin/initdb" --no-sync --no-locale -E UTF8 -A trust -U postgres . >"$dir/log" 2>&1 ||
    die "initdb failed: $(tail -n 5 "$dir/log")"
  printf '%s\n' wal_level=logical max_replication_slots=200 max_wal_senders=100 max_connections=300 fsync=off \
    timezone=UTC "$@" >>postgresql.conf
}

# The physical slot, the feedback and the database's name are what a standby needs to copy fail-over slots.
clone() {
  "${as_user[@]}" "$bin/pg_basebackup" --no-sync --checkpoint=fast --write-recovery-conf --create-slot \
    "--slot=standby_$(port_of "$dir")" -D . -d "host=127.0.0.1 port=$(port_of "$dir/../$1") user=postgres dbname=postgres" \
    >"$dir/log" 2>&1 || die "pg_basebackup failed: $(tail -n 5 "$dir/log")"
  echo hot_standby_feedback=on >>postgresql.conf
}

start() {
  cd -P "$dir/data"
  # The last start's log would pass for this one's.
  rm -f "$dir/log"
  setsid "${as_user[@]}" "$bin/postgres" -D "$PWD" -h 127.0.0.1 -p "$(port_of "$dir")" -k '' \
    -c "anabranch.instance=$dir/" >"$dir/log" 2>&1 </dev/null 9>&- &
  if [ -f standby.signal ]; then await_log 'ready to accept read-only'; else await_log 'ready to accept connections'; fi
}

# A shutdown waits until each reader of the log has confirmed all of it, so a faulty reader can hold it up.
stop() {
  halt INT
  grep -q 'database system is shut down' "$dir/log" || die "the server did not shut down: $(tail -n 5 "$dir/log")"
}

remove() {
  halt QUIT
  [ ! -L "$dir/data" ] || rm -rf "$(readlink "$dir/data")"
  rm -rf "$dir"
}

if [ "${1:-}" = install ]; then
  [ -z "$home" ] || install_once "$home" fetch
  exit
fi
[ $# -ge 2 ] || usage
select_instance "$name" "$2"
case "$1" in
  up) lock "$name"; ready || { prepare "$2"; initialize "${@:3}"; start; }; cat "$dir/address" ;;
  standby) [ $# -eq 3 ] || usage; prepare "$2"; clone "$3"; start; cat "$dir/address" ;;
  tool)
    [ $# -ge 3 ] || usage
    PGHOST=127.0.0.1 PGPORT=$(port_of "$dir") PGUSER=postgres PGCLIENTENCODING=UTF8 exec "$bin/$3" "${@:4}" ;;
  folder) readlink "$dir/data" ;;
  stop) stop ;;
  crash) halt QUIT ;;
  resume) ready || start ;;
  down) lock "$name"; remove ;;
  *) usage ;;
esac
