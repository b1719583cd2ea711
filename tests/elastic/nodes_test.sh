#!/usr/bin/env bash
# Nodes of an elastic run come and go. Each is a launcher on loopback.
set -euo pipefail
source tests/elastic/setup.sh
export TEST_SLOW_WHILE=$PWD/slow
port=$((20000 + $$ % 5000 + RANDOM % 4000))
declare -A pids

# start NAME RUN FLAG...
start() {
  "${train[@]}" --master-addr=127.0.0.1 --master-port=$port --nproc-per-node=1 --strategy=horovod --out="$2" "${@:3}" \
    >"$1.log" 2>&1 &
  pids[$1]=$!
}
stop() { kill -TERM "${pids[$1]}" && ends_with 143 "${pids[$1]}"; }
steps_in() { wc -l <"$1/steps.jsonl"; }
is_past() { (($(steps_in "$1") > $2)); }
trains_on() { await is_past "$1" $(($(steps_in "$1") + 20)); }
has_waited() { [[ $(grep -c "has 1 of the 2 nodes" a.log) == "$1" ]]; }

"${train[@]}" --processes=1 --strategy=horovod --out=alone

echo "Too few"
start a few --nnodes=2:3 --timeout=2
ends_with 1 "${pids[a]}"
grep -q "error: the run has 1 of the 2 nodes that it needs" a.log

echo "The same command on each"
for node in a b; do start $node both --nnodes=2:2; done
for node in a b; do ends_with 0 "${pids[$node]}"; done
same both alone

echo "A node that comes after the end"
says "finished without this node" timeout 30 "${train[@]}" --master-addr=127.0.0.1 --master-port=$port --nproc-per-node=1 \
  --strategy=horovod --out=both --nnodes=2:2 --node-rank=1

echo "Leaving, waiting and taking over"
touch slow
long=(--nnodes=2:3 --epochs=1000000)
start a run "${long[@]}"
await has_waited 1
for node in b c; do start $node run "${long[@]}"; done
await has_events run "joined:3$"
stop b
await has_events run "left:2$"
trains_on run
kill -KILL "${pids[c]}"
await has_waited 2
[[ -f run/checkpoints/$(printf step-%012d.safetensors "$(steps_in run)") ]] || fail "it waits with no checkpoint."
start b run "${long[@]}"
await has_events run "died:1 joined:2$"
trains_on run
stop a
await grep -q "takes over" b.log
start a run "${long[@]}"
await has_events run "restarted:1 joined:2$"
trains_on run
kill -USR1 "${pids[b]}"
for node in a b; do ends_with 138 "${pids[$node]}"; done
rm slow
says "verified: steps 1 to " restless verify run --processes=1

echo "No node takes over a folder that it doesn't share"
touch slow
start a own --nnodes=1:2 --node-rank=0 --epochs=1000000 --timeout=8
await test -s own/steps.jsonl
start b elsewhere --nnodes=1:2 --node-rank=1 --epochs=1000000 --timeout=8
await has_events own "joined:2$"
kill -KILL "${pids[a]}"
ends_with 1 "${pids[b]}"
grep -q "found no rank 0" b.log
[[ ! -e elsewhere ]] || fail "the second node wrote a run."
