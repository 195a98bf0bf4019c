#!/usr/bin/env bash
# Runs the released binary so that what it stores says nothing of this machine. Leases get a neutral host name. The clock
# is set back, since a Hudi instant or an HBase timestamp must lie in the past of every machine that opens the fixture.
set -euo pipefail

source=$(dirname "$0")/past_clock.c
library=${ANABRANCH_CACHE:-$HOME/.cache/anabranch}/past-clock.so
if [ "$source" -nt "$library" ]; then
  cc -shared -fPIC -o "$library.$$" "$source"
  mv "$library.$$" "$library"
fi
exec unshare --map-root-user --uts bash -c 'hostname example && exec "$@"' neutral \
  env LD_PRELOAD="$library" "$ANABRANCH_RELEASED_BINARY" "$@"
