#!/usr/bin/env bash
# Prints the Debian name of each system package that building and testing need and that is missing, one a line.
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

need gcc "a C compiler (cc)" cc --version
need g++ "a C++ compiler (c++)" c++ --version
need make "make" make --version
need openjdk-17-jre-headless "Java 17, as the first java on PATH" java_17
need maven "Maven (mvn)" command -v mvn
need python3-venv "Python 3.11 or later (python3), with venv" \
  python3 -c 'import ensurepip, sys, venv; sys.exit(sys.version_info < (3, 11))'
need util-linux "flock and setsid" hash flock setsid
