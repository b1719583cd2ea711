#!/usr/bin/env bash
# Run gives the weighted mean, and the same bits on any placement and across a stop.
#   run_placements_test.sh DEVICE PLUGIN...
set -euo pipefail
source tests/library/checks.sh
out=$TEST_TMPDIR
device=$1
shift
export LOCKSTEP_CACHE=$out/cache

# on PROCESSES PLUGIN SCENARIO RUN [KEY=VALUE...]
on() { tools/lockstep launch --nproc-per-node="$1" --comm="$2" -- tests/library/run_worker "$3" "$out/$4" device="$device" "${@:5}"; }
same() {
  says "same bits" tools/lockstep diff "$out/$1" "$out/$2"
  cmp "$out/$1/steps.jsonl" "$out/$2/steps.jsonl"
}
stops() {
  local status=0
  on "$@" >"$out/log" 2>&1 || status=$?
  ((status == 143)) || fail "$* ended with status $status: $(<"$out/log")"
  ! grep error: "$out/log" || fail "a tidy stop was taken for a failure."
  says '"status": "interrupted"' cat "$out/$4/summary.json"
}

says "rank 0 of 1 matches" on 1 "$1" match match-1
says "rank 2 of 3 matches" on 3 "${!#}" match match-3 strategy=horovod

on 1 "$1" train first >/dev/null
processes=2
for comm in "$@"; do
  for strategy in ddp horovod; do
    ends=$(on $processes "$comm" train "$comm-$strategy" strategy=$strategy | awk '/^rank/ { print $NF }' | sort -u)
    [[ $(wc -w <<<"$ends") == 1 ]] || fail "the ranks end with other buffers: $ends"
    same first "$comm-$strategy"
    processes=$((processes == 4 ? 2 : processes + 1))
  done
done

stops 3 "$1" train stopped stop=1 strategy=horovod
stops 2 "${!#}" train stopped stop=4
says "resuming .* after step [5-7]" on 4 "$1" train stopped strategy=horovod
same first stopped

for optimizer in adagrad rmsprop lbfgs; do
  on 1 "$1" train $optimizer optimizer=$optimizer >/dev/null
  on 2 "$1" train $optimizer-longer optimizer=$optimizer epochs=1 >/dev/null
  says "after step 3" on 1 "$1" train $optimizer-longer optimizer=$optimizer
  same $optimizer $optimizer-longer
done
