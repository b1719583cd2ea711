#!/usr/bin/env bash
# --audit, against a model that computes wrongly on one rank and a plugin that flips a bit.
set -euo pipefail
flipping=$PWD/tests/libflipping.so
source tests/elastic/setup.sh

for strategy in ddp horovod; do
  "${train[@]}" --processes=1 --strategy=$strategy --out=$strategy
  for processes in 1 3; do
    "${train[@]}" --processes=$processes --strategy=$strategy --audit=0.3 --out=$strategy-$processes
    same $strategy-$processes $strategy
  done
done
"${train[@]}" --processes=1 --accumulate=2 --compression=fp16 --out=compressed
"${train[@]}" --processes=2 --accumulate=2 --compression=fp16 --audit=1 --out=compressed-2
same compressed-2 compressed

# With five ranks each computes one replica, and in an audited step two.
audited=("${train[@]}" --processes=5 --comm=gloo --strategy=horovod --checkpoint-every=1)
TEST_FAULTS=wrong:2:13 fails_with "rank 2 on $(hostname) with cpu .* computed replica 2 of step 7 wrongly" \
  "${audited[@]}" --audit=1 --max-restarts=1 --out=stopped
expect_equal "$(find stopped/checkpoints -type f | sort | tail -n 1)" stopped/checkpoints/step-000000000006.safetensors
says "verified: steps 1 to 6" restless verify stopped --processes=1

# Every tenth step is audited, and the fault begins in between.
TEST_FAULTS=wrong:2:8 fails_with "rank 2 .* of step 11 wrongly.*steps from 2 on may be wrong" "${audited[@]}" --audit=0.1 --out=late
says "resuming late after step 1[^0-9]" restless train --resume=late --processes=1
same late horovod

TEST_FAULTS=wrong:2:8 says "rank 2 .*steps from 2 on may be wrong.*restarting.*after step 1[^0-9].*finished" \
  "${audited[@]}" --audit=0.1 --elastic --out=doubted
same doubted horovod

for rank in 0 3; do
  TEST_FAULTS=wrong:$rank:13 says "rank $rank on $(hostname) computed replica . of step 7 wrongly with cpu" \
    "${audited[@]}" --audit=1 --elastic --out=dropped-$rank
  same dropped-$rank horovod
done
expect_equal "$(events dropped-3)" "expelled:4"
expect_equal "$(events dropped-0)" "restarted:4"

# Two ranks can tell only if the fault doesn't repeat.
pair=("${train[@]}" --processes=2 --audit=1)
TEST_FAULTS=wrong-once:1:9 fails_with "found that rank 1 on .* of step 2 wrongly" "${pair[@]}" --out=once
TEST_FAULTS=wrong:1:9 fails_with "from rank 0 .* and rank 1 .*takes three processes" "${pair[@]}" --out=undecided

fails_with "what rank 1 on .* sent to rank 0 on .* arrived changed" "${pair[@]}" --comm="$flipping" --out=flipped
# The flip comes in a step that is not audited.
says finished "${pair[@]}" --audit=0.01 --model=mlp --bucket-mb=25 --comm="$flipping" --out=missed
fails_with "can't go with --audit" "${train[@]}" --audit=1 --sync-batchnorm

launch=(lockstep launch --nproc-per-node=3)
run_worker train own
"${launch[@]}" -- run_worker train own-audited audit=1
same own-audited own
fails_with "rank 2 on .* of step 5 wrongly" "${launch[@]}" -- run_worker train own-wrong audit=1 wrong=4
says "rank 2 on .* of step 5 wrongly" "${launch[@]}" --elastic -- run_worker train own-dropped audit=1 wrong=4
same own-dropped own
