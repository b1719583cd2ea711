#!/usr/bin/env bash
# Run's folder, and what it says of mistakes. The arguments are the plugins.
set -euo pipefail
source tests/library/checks.sh
out=$TEST_TMPDIR
export LOCKSTEP_CACHE=$out/cache
worker=tests/library/run_worker
launch=(tools/lockstep launch --nproc-per-node=2)

$worker train "$out/a"
digest=$(digest_of "$out/a")
says '"step":9,"loss":.*"draw":.*"first row":.*"sum":.*"test_loss":' tail -n 1 "$out/a/steps.jsonl"
says '"epoch":3,"steps":3,.*"test_loss":.*"sum":' tail -n 1 "$out/a/metrics.jsonl"
says '"optimizer.weight_decay": "0.1".*"figures": \{[^}]*"last"' cat "$out/a/summary.json"
says "after step 9.*sha256 $digest" $worker train "$out/a"

$worker train "$out/b" lr=0.01 colour=blue
fails_with "colour: red and blue.*optimizer.lr: 0.05 and 0.01.*step 2" tools/lockstep diff "$out/a" "$out/b"
says "colour red → blue" tools/lockstep compare "$out/a" "$out/b" --out="$out/report"
fails_with "a run of the program run_worker" tools/lockstep train --resume="$out/a"
fails_with "a run of the program run_worker" tools/lockstep eval "$out/a"
fails_with "its own" tools/lockstep train "$out/a/config.toml"

fails_with "colour was red and is now blue.*lr was 0.05 and is now 0.01.*seed was 0 and is now 1" \
  $worker train "$out/a" lr=0.01 colour=blue seed=1
fails_with "the run is past that" $worker train "$out/a" epochs=2
fails_with "not empty" $worker train "$out/report"
fails_with "holds a run of .lockstep train" $worker train "$(cp -rL tests/run_v1 "$out/stock" && echo "$out/stock")"
expect_equal "$digest" "$(digest_of "$out/a")"
says '"status": "finished"' cat "$out/a/summary.json"

# What a program changes on the way comes back, and another program is refused.
$worker change "$out/whole"
$worker change "$out/resumed" epochs=1
fails_with "holds a run of another program.*The loss of step 3 was" $worker change "$out/resumed" edit=on
"${launch[@]}" -- $worker change "$out/resumed"
says "same bits" tools/lockstep diff "$out/whole" "$out/resumed"
says '"pass_1_loss":.*"pass_2_loss":' tail -n 1 "$out/whole/steps.jsonl"
says "same bits: 9 steps" tools/lockstep check -- $worker change "$out/unused"
says "does not promise the same bits.*computed twice in step 2" $worker change "$out/counts" counts=on
says "does not promise the same bits.*manual_seed" $worker change "$out/unseeded" unseeded=on
if grep -aq "data.pkl" "$out"/whole/checkpoints/*; then fail "a checkpoint holds a LibTorch archive."; fi

# A folder as the first release of Run wrote it.
cp -rL tests/library/testdata/run_v1 "$out/stored"
says "after step 3.*epoch 3/3" $worker train "$out/stored"

"${launch[@]}" -- $worker train "$out/early" break=4
says '"epoch":2,"steps":1,' tail -n 1 "$out/early/metrics.jsonl"
$worker train "$out/early-again" break=4
says "same bits: 4 steps" tools/lockstep diff "$out/early" "$out/early-again"
says "stopped" $worker return "$out/abandoned"
says '"status": "interrupted"' cat "$out/abandoned/summary.json"
fails_with "signal 15 stopped the run at a checkpoint. The handler ran" $worker train "$out/handled" stop=0 handler=on

$worker train "$out/own" optimizer=own epochs=1
fails_with "can't restore 'optimizer'.*Give it .save" $worker train "$out/own" optimizer=own

while read -r mistake message; do
  fails_with "$message" $worker "$mistake" "$out/$mistake"
done <<'END'
stray shape \[7\] that is no parameter
empty must have 1 to
skip step 1 had no loop over its replicas
outside belong inside the loop
late what to keep before the loop
thaw frozen was frozen
forget replica 0 gave no loss
plain from a plain backward
vector shape \[5\]
nan the loss became NaN at step 1
negative at least 0, not -1
weightless have the weight 0
clip a gradient was used inside the loop
twice replica 0 has had its backward pass
leave has not reached its end
edit rare changed inside the loop
figure logs 'loss' itself
again has one loop over steps
END
says '"status": "failed".*gave no loss' cat "$out/forget/summary.json"
fails_with "records 'seed' itself" $worker train "$out/key" key=seed
fails_with "option replicas must be at least 1" $worker train "$out/none" replicas=0
fails_with "2 processes are more than the run's 1 replica" "${launch[@]}" -- $worker train "$out/few" replicas=1
fails_with "have drifted" "${launch[@]}" -- $worker drift "$out/drift"
fails_with "rank 1 .*threw an exception" "${launch[@]}" -- $worker throw "$out/throw"

# A handler outlasts the time that the library gives a process which hasn't noticed a failure.
for comm in "$@"; do
  fails_with "rank 1 .*died" "${launch[@]}" --comm="$comm" -- env LOCKSTEP_GRACE=1 $worker die "$out/die-$comm" dawdle=3
  [[ -s $out/die-$comm.saved ]] || fail "rank 0 could not save its work over $comm."
done
