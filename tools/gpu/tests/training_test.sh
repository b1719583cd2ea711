#!/usr/bin/env bash
# Trains on the GPU, and fails without one.
set -euo pipefail
train() {
  tools/lockstep train experiments/mlp_mnist_4gpu.toml --device=cuda --dataset=fashion-mnist-sample --model=resnet18 \
    --dropout=0.1 --momentum=0.9 --epochs=3 --out="$TEST_TMPDIR/$1" "${@:2}"
}

train usual
accuracy=$(tail -n 1 "$TEST_TMPDIR/usual/metrics.jsonl" | grep -oP '"test_accuracy":\K[0-9.]+')
echo "The test accuracy is $accuracy, and must be over 0.5."
awk "BEGIN { exit !($accuracy > 0.5) }"

train alone --processes=1
train staged --processes=2 --comm=mpi --strategy=horovod
train graph --cuda-graph
for run in alone staged graph; do tools/lockstep diff "$TEST_TMPDIR/usual" "$TEST_TMPDIR/$run"; done
