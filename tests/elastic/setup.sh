# shellcheck shell=bash
# What the tests of elastic runs and audits share. They then run in their own folder.
source tests/library/checks.sh
export PATH=$PWD/tests/elastic:$PWD/tests/library:$PWD/tools:$PATH
experiment=$PWD/tests/elastic/restless.toml
cd "$TEST_TMPDIR" || exit

# shellcheck disable=SC2034
train=(restless train "$experiment")

# same RUN REFERENCE
same() {
  cmp "$1/steps.jsonl" "$2/steps.jsonl"
  expect_equal "$(digest_of "$1")" "$(digest_of "$2")"
}

# events RUN: what changes.jsonl holds, as "died:2 joined:3", with the processes after each.
events() { sed -E 's/.*"event":"([a-z]*)".*"processes":([0-9]*).*/\1:\2/' "$1/changes.jsonl" | paste -sd' '; }

has_events() { [[ $(events "$1") =~ $2 ]]; }

# await COMMAND...
await() {
  for _ in {1..2400}; do
    "$@" 2>/dev/null && return
    sleep 0.05
  done
  fail "'$*' never held. $(tail -n 20 ./*.log)"
}

# ends_with STATUS PID
ends_with() {
  local status=0
  wait "$2" || status=$?
  ((status == $1)) || fail "a launcher ended with $status, not $1. $(tail -n 20 ./*.log)"
}
