#!/usr/bin/env bash
# The suite fails a faulty plugin, says where, and refuses what it can't check.
#   suite_test.sh SUITE FAULTY_PLUGIN
set -uo pipefail
suite=$1 plugin=$2
ulimit -c 0

expect() {
  local status=$1 text=$2 output
  shift 2
  output=$("$suite" "$@" 2>&1)
  [[ $? == "$status" && $output == *"$text"* ]] && return
  echo "expected status $status and '$text' from $* (${FAULT:-}), but got: $output"
  exit 1
}

FAULT="type" expect 1 "was at: all_reduce: sum of" "$plugin"
FAULT=crash expect 1 "ended by a signal" "$plugin"
FAULT=hole expect 2 "leaves part of its table" "$plugin"
FAULT=version expect 2 "has ABI version 2" "$plugin"
expect 2 "missing.so" missing.so
expect 2 "from 1 to 4" --max-ranks=5 "$plugin"
