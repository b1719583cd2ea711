#!/usr/bin/env bash
# What goes wrong on GPUs ends in a message that names the cause. It needs the double, which injects the faults.
set -uo pipefail
double=tools/gpu/double/run lockstep=tools/gpu/tests/awkward_models failed=0

# expect STATUS PATTERN COMMAND...
expect() {
  output=$(timeout --kill-after=10 240 "${@:3}" 2>&1)
  local status=$?
  [[ $status == "$1" && $output =~ $2 ]] && return
  printf 'FAILED: expected status %s and /%s/ from\n  %s\nbut got %s and:\n%s\n\n' "$1" "$2" "${*:3}" $status "$output"
  failed=1
}
train=("$lockstep" train "$PWD/experiments/mlp_mnist_4gpu.toml" --dataset=fashion-mnist-sample --model=plain --epochs=1
  --steps-per-epoch=24 --no-eval)
saving=$PWD/tools/gpu/tests/saving_program
# Runs name their own folders, below the current one.
double=$PWD/$double lockstep=$PWD/$lockstep train[0]=$PWD/${train[0]}
cd "$TEST_TMPDIR" || exit
one=("$double" --gpus=1 "${train[@]}")

echo "Planted faults"
expect 99 "the host touched device memory" "${one[@]}" --model=touches_device_memory
expect 99 "aten::mul on stream .* with no event between" "${one[@]}" --model=forgets_an_event
expect 99 "on GPU . uses the memory of GPU" "$double" --gpus=2 "${train[@]}" --processes=1 --model=mixes_devices

echo "Collectives that fail or never end, also inside a graph"
for graph in --no-cuda-graph --cuda-graph; do
  expect 1 "doesn't finish|waited for each other" "$double" --gpus=2 --inject=nccl-hang:18 "${train[@]}" --timeout=20 $graph
  expect 1 "#[0-9]{2} [^"$'\n'"]*injected error from the network" "$double" --gpus=2 --inject=nccl-error:18 "${train[@]}" $graph
done

echo "What a handler can save"
two=("$lockstep" launch --nproc-per-node=2 --comm=nccl -- "$saving")
expect 0 "(saved whole steps.*){2}" "$double" --gpus=2 --inject=nccl-error:13 "${two[@]}"
expect 0 "(saved whole steps.*){2}" "$double" --gpus=2 --inject=slow-abort:6 "${two[@]}" gives-up

echo "Models that a graph or deterministic kernels can't take"
expect 0 finished "${one[@]}" --model=draws_on_cpu
expect 2 "draws random numbers on the CPU.*--no-cuda-graph" "${one[@]}" --model=draws_on_cpu --cuda-graph
expect 2 "--cuda-graph can't record.*--no-cuda-graph" "${one[@]}" --model=reads_a_value --cuda-graph
expect 2 "adaptive_avg_pool2d.*--no-deterministic" "${one[@]}" --model=not_deterministic
expect 0 finished "${one[@]}" --model=not_deterministic --no-deterministic

echo "Memory"
expect 2 "GPU is out of memory.*--batch-size" "$double" --gpus=1 --inject=out-of-memory:30 "${train[@]}"
expect 2 "cuDNN's workspace.*--no-deterministic" "$double" --gpus=1 --inject=workspace:20000 "${train[@]}"
expect 0 channels-first "${one[@]}" --model=tells_layout
expect 0 channels-last "${one[@]}" --model=tells_layout --precision=fp16
expect 0 channels-last "$double" --gpus=1 --card=h100 "${train[@]}" --model=tells_layout --precision=tf32
expect 2 "has no bf16" "${one[@]}" --precision=bf16

echo "One GPU for each task"
launch=("$double" --gpus=2 "$lockstep" launch --nproc-per-node=2 -- sh -c)
# shellcheck disable=SC2016 # Each rank expands them.
isolated='LOCKSTEP_DOUBLE_ONLY_GPU=$LOCKSTEP_RANK CUDA_VISIBLE_DEVICES=0 exec "$@"' masked='CUDA_VISIBLE_DEVICES=$LOCKSTEP_RANK exec "$@"'
expect 2 "--gpus-per-node=N --ntasks-per-node=N" "${launch[@]}" "$isolated" sh "${train[@]}" --comm=nccl
expect 0 finished "${launch[@]}" "$isolated" sh "${train[@]}" --comm=gloo
expect 0 finished "${launch[@]}" "$masked" sh "${train[@]}" --comm=nccl

echo "doctor and bench"
expect 0 "nccl starts, but .* no all-reduce was tried" "$double" --gpus=1 "$lockstep" doctor --comm=nccl
expect 0 "nccl adds up right across 3" "$double" --gpus=3 "$lockstep" doctor --comm=nccl
expect 0 "3 ranks .*GPU memory.*all_reduce.*barrier" "$double" --gpus=3 "$lockstep" bench --comm=nccl -b 1K -e 4K -n 2

echo "Host waits"
for strategy in ddp horovod; do
  expect 0 "GPU 1, step 12: [^"$'\n'"]* 0 host waits in the step" "$double" --gpus=2 --counts "${train[@]}" --strategy=$strategy
done
exit $failed
