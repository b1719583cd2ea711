#!/usr/bin/env bash
# The examples of Run give one digest on any placement and through kills. The arguments are the plugins. LOCKSTEP_KILLS
# is the number of kills for each example, and LOCKSTEP_PROCESSES lists the placements.
set -euo pipefail
source tests/library/checks.sh
out=$TEST_TMPDIR
plugins=("$@")
kills=${LOCKSTEP_KILLS:-2}
export LOCKSTEP_CACHE=$out/cache
RANDOM=14

steps_of() { if [[ -f $1/steps.jsonl ]]; then wc -l <"$1/steps.jsonl"; else echo 0; fi; }

# kill_at STEP RUN COMMAND...: starts the command on a random placement, and kills one of its workers after that step.
kill_at() {
  local processes=$((RANDOM % 4 + 1)) comm=${plugins[RANDOM % ${#plugins[@]}]} launcher workers
  rm -f "$out/workers" "$out/log"
  # shellcheck disable=SC2016 # Each worker expands these.
  tools/lockstep launch --nproc-per-node=$processes --comm="$comm" -- \
    bash -c 'echo $$ >>"$0" && exec "$@"' "$out/workers" "${@:3}" >"$out/log" 2>&1 &
  launcher=$!
  until grep -qsE '^(writing to|resuming)' "$out/log" && (($(steps_of "$2") >= $1)); do
    kill -0 $launcher || fail "it ended before step $1: $(<"$out/log")"
    sleep 0.005
  done
  sleep "0.00$((RANDOM % 10))"
  mapfile -t workers <"$out/workers"
  kill -KILL "${workers[RANDOM % processes]}"
  ! wait $launcher || fail "the kill after step $1 came too late."
}

# check NAME EPOCHS PROGRAM...
check() {
  local first=$out/$1 killed=$out/$1-killed epochs=$2 program=("${@:3}") comm processes steps i
  "${program[@]}" "$first" "$epochs" >/dev/null
  awk -F'"loss":' 'NR == 1 { first = $2 + 0 } END { exit !($2 + 0 < 0.8 * first) }' "$first/metrics.jsonl" ||
    fail "$1 did not learn."
  for comm in "${plugins[@]}"; do
    for processes in ${LOCKSTEP_PROCESSES:-3}; do
      tools/lockstep launch --nproc-per-node="$processes" --comm="$comm" -- \
        "${program[@]}" "$first-$comm-$processes" "$epochs" >/dev/null
      says "same bits" tools/lockstep diff "$first" "$first-$comm-$processes"
    done
  done
  steps=$(steps_of "$first")
  for ((i = 0; i < kills; ++i)); do
    kill_at $(((100 * i + RANDOM % 100) * steps / (160 * kills))) "$killed" "${program[@]}" "$killed" "$epochs"
  done
  says "resuming .* after step [1-9]" "${program[@]}" "$killed" "$epochs"
  says "same bits" tools/lockstep diff "$first" "$killed"
  cmp "$first/steps.jsonl" "$killed/steps.jsonl"
  echo "$1: $(digest_of "$first") on each placement and through $kills kills"
}

check regression $((8 + kills)) examples/regression
check text $((3 + kills / 2)) examples/char_transformer LICENSE
