#!/usr/bin/env bash
# Recovery, audits and a sharded optimizer over NCCL. It needs the double, as it counts on four GPUs.
set -euo pipefail
source tests/elastic/setup.sh
train+=(--device=cuda --steps-per-epoch=6)

for strategy in ddp horovod; do
  "${train[@]}" --processes=1 --strategy=$strategy --out=$strategy
  TEST_FAULTS="kill:1:7 kill:3:8" says "over nccl" "${train[@]}" --elastic --processes=4 --strategy=$strategy --out=killed-$strategy
  same killed-$strategy $strategy
  expect_equal "$(events killed-$strategy)" "died:3 died:2"
done

TEST_FAULTS=wrong:2:13 says "rank 2 on .* wrongly with cuda:2 " "${train[@]}" --elastic --processes=4 --audit=1 --out=audited
same audited ddp

"${train[@]}" --processes=3 --shard-optimizer --cuda-graph --epochs=1 --out=sharded
restless train --resume=sharded --epochs=2 --processes=2 --comm=gloo --no-cuda-graph
restless train --resume=sharded --epochs=3 --processes=4 --comm=nccl --no-shard-optimizer
same sharded ddp
