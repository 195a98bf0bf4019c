#!/usr/bin/env bash
# Prints the Debian name of each system package that building and testing need and that is missing, one a line.
# With --lints, also those that only .ci/run needs.
# A script, because CI runs it before there is a linker to build xtask with.
set -uo pipefail

# need PACKAGE PURPOSE PROBE...
need() {
  "${@:3}" >/dev/null 2>&1 && return
  echo "missing: $2" >&2
  echo "$1"
}

# Kafka needs 17 or later, and Spark 3.5 at most 17.
java_17() { [[ $(java -version 2>&1) == *'version "17'* ]]; }

if [ "${1:-}" = --lints ]; then
  need npm "npm, for the Dockerfile's linter" npm --version
  need systemd "systemd-analyze" systemd-analyze --version
fi
need gcc "a C compiler (cc)" cc --version
need g++ "a C++ compiler (c++)" c++ --version
need make "make" make --version
need pkg-config "pkg-config" pkg-config --version
need libssl-dev "OpenSSL's headers" pkg-config --exists openssl
need libsasl2-dev "Cyrus SASL's headers" pkg-config --exists libsasl2
need openjdk-17-jre-headless "Java 17, as the first java on PATH" java_17
need maven "Maven (mvn)" command -v mvn
need python3-venv "Python 3.11 or later (python3), with venv" \
  python3 -c 'import ensurepip, sys, venv; sys.exit(sys.version_info < (3, 11))'
need openssl "openssl, for a test's certificate" openssl version
need postgresql "PostgreSQL's server programs" compgen -G '/usr/lib/postgresql/*/bin/initdb'
need krb5-kdc "MIT Kerberos' KDC (krb5kdc)" env PATH="$PATH:/usr/sbin" which krb5kdc
need krb5-admin-server "kadmin.local" env PATH="$PATH:/usr/sbin" which kadmin.local
need krb5-user "kinit" command -v kinit
need faketime "libfaketime, for a wrong clock" compgen -G '/usr/lib/*/faketime/libfaketimeMT.so.1'
need util-linux "flock and setsid" hash flock setsid
need bsdutils "script" command -v script
need chromium "Chromium (chromium)" command -v chromium
