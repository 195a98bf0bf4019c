#!/usr/bin/env bash
# The Python environment that requirements.txt pins.
#
#   python.sh install
#   python.sh bin        print the folder of its programs
source "$(dirname "$(readlink -f "$0")")/common.sh"

# An environment breaks when the interpreter under it changes.
venv=$cache/python-$({ python3 --version; cat "$here/requirements.txt"; } | checksum)

fetch() {
  python3 -m venv .
  bin/pip install --quiet --disable-pip-version-check --requirement "$here/requirements.txt"
}

case "${1:-}" in
  install) install_once "$venv" fetch ;;
  bin) require_installed "$venv"; echo "$venv/bin" ;;
  *) usage ;;
esac
