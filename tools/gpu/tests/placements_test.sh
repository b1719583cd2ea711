#!/usr/bin/env bash
# resnet50_4gpu ends in the same bits however four pretend V100s run it, and its step stays within its launches.
#   placements_test.sh [FLAGS]      with none, it trains on small batches of the built-in sample
set -euo pipefail
flags=("$@")
(($# > 0)) || flags=(--dataset=fashion-mnist-sample --batch-size=4)
# A graph is recorded in the fourth step.
flags+=(--epochs=2 --steps-per-epoch=3 --no-eval --keep-checkpoints=1 --timeout=300)
train() { tools/lockstep train experiments/resnet50_4gpu.toml "${flags[@]}" --out="$TEST_TMPDIR/$1" "${@:2}"; }
same() { tools/lockstep diff "$TEST_TMPDIR/four" "$TEST_TMPDIR/$1" && rm -r "${TEST_TMPDIR:?}/$1"; }
check() { train "$@" >/dev/null && same "$1"; }

LOCKSTEP_DOUBLE_COUNTS=1 train four 2>&1 | tee "$TEST_TMPDIR/output"
grep -q "4 processes (cuda) over nccl" "$TEST_TMPDIR/output"
grep "step 3:" "$TEST_TMPDIR/output" |
  awk '$5 > 450 || !/ 0 host waits in the step and [01] before/ { over = 1 } END { exit over || NR != 4 }'

for processes in 1 2 3; do check "nccl-$processes" --processes=$processes; done
check gloo --comm=gloo --processes=3
check mpi --comm=mpi --strategy=horovod --processes=2
check horovod --strategy=horovod
check graph --cuda-graph

nodes=(--nnodes=2 --nproc-per-node=2 --master-addr=127.0.0.1 --master-port=$((20000 + RANDOM % 10000)))
NCCL_HOSTID=second CUDA_VISIBLE_DEVICES=2,3 train nodes "${nodes[@]}" --node-rank=1 &
CUDA_VISIBLE_DEVICES=0,1 check nodes "${nodes[@]}" --node-rank=0
wait $!

train resumed --epochs=1 >/dev/null
tools/lockstep train --resume="$TEST_TMPDIR/resumed" --epochs=2 --processes=3 >/dev/null
same resumed
