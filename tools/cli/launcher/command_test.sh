#!/usr/bin/env bash
# How `lockstep train` and `lockstep launch` get on with what is around them: pipes, signals, cores and schedulers.
#   command_test.sh LOCKSTEP [CHECK...]
# shellcheck disable=SC2329 # The checks are called by name.
set -euo pipefail
lockstep=$(realpath --no-symlinks "$1")
cd "$(mktemp -d "${TEST_TMPDIR:-/tmp}/XXXXXX")"
printf 'dataset = "fashion-mnist-sample"\ndevice = "cpu"\nepochs = 2\nsteps_per_epoch = 3\n' >small.toml
train=("$lockstep" train small.toml --comm=gloo --processes=2)

fail() { echo "FAILED: $*" >&2 && cat log >&2 && exit 1; }
# expect STATUS PATTERN COMMAND...
expect() {
  local status=0
  "${@:3}" &>log || status=$?
  { ((status == $1)) && grep -qE "$2" log; } || fail "${*:3} exited with $status, and should with $1 and '$2'"
}

check_closed_pipe() {
  mkfifo pipe
  # The pipe's only reader is gone before the run starts.
  # shellcheck disable=SC2094
  (exec 3<>pipe 4>pipe 3<&- && "${train[@]}" --out=piped >&4 2>&4) || true
  expect 0 '"finished"' cat piped/summary.json
}

check_signal_and_continue() {
  "${train[@]}" --epochs=1000000 --out=stopped --continue &>log &
  until [[ -s stopped/steps.jsonl ]]; do
    kill -0 $! || fail "the run didn't start"
    sleep 0.05
  done
  kill -USR2 $!
  local status=0
  wait $! || status=$?
  ((status == 140)) || fail "exit status $status after SIGUSR2"
  local epochs=$(($(wc -l <stopped/steps.jsonl) / 3 + 1))
  expect 0 'resuming stopped after step [1-9]' "${train[@]}" --epochs="$epochs" --out=stopped --continue
  expect 0 'already finished' "${train[@]}" --epochs="$epochs" --out=stopped --continue
}

check_requeue() {
  local job=(env ENVIRONMENT=BATCH SLURM_JOB_ID=7) alone=("$lockstep" train small.toml --processes=1)
  expect 0 'writing to' "${job[@]}" "${alone[@]}"
  expect 0 'already finished' "${job[@]}" SLURM_RESTART_COUNT=1 "${alone[@]}"
  # The script's next command has a run of its own, and so has another job.
  expect 0 'writing to' "${job[@]}" SLURM_RESTART_COUNT=1 "${alone[@]}" --seed=5
  expect 0 'writing to' "${job[@]}" SLURM_RESTART_COUNT=1 SLURM_JOB_ID=8 "${alone[@]}"
}

check_pinning() {
  local core
  core=$(awk -F '[-,\t]' '/^Cpus_allowed_list/ { print $2 }' /proc/self/status)
  expect 0 'warning: rank 0 on .* has 2 threads but may use only 1 core' \
    taskset --cpu-list "$core" "$lockstep" train small.toml --threads=2 --steps-per-epoch=1 --no-eval --out=pinned
}

check_shared_memory_is_left_clean() {
  "${train[@]}" --epochs=1000000 --out=killed &>log &
  until [[ -s killed/steps.jsonl ]]; do
    kill -0 $! || fail "the run didn't start"
    sleep 0.05
  done
  local workers worker
  workers=$(pgrep --parent $!)
  kill -KILL $!
  for worker in $workers; do
    if compgen -G "/dev/shm/*_${worker}_*"; then fail "a worker has left a file in /dev/shm"; fi
  done
}

check_memory_of_a_resume() {
  local large=(--hidden=16000 --optimizer=adamw --lr=1e-4 --batch-size=2 --no-eval)
  # peak_kib COMMAND...: the most memory that any of its workers has held.
  peak_kib() {
    "$@" &>log &
    local peak=0 now worker
    while kill -0 $! 2>/dev/null; do
      for worker in $(pgrep --parent $!); do
        now=$(awk '/^VmHWM/ { print $2 }' "/proc/$worker/status" 2>/dev/null) && ((${now:-0} > peak)) && peak=$now
      done
      sleep 0.02
    done
    wait $! && echo "$peak"
  }
  local fresh resumed
  fresh=$(peak_kib "${train[@]}" "${large[@]}" --epochs=1 --out=large)
  resumed=$(peak_kib "$lockstep" train --resume=large --epochs=2)
  ((100 * resumed <= 115 * fresh)) || fail "training took $fresh KiB, and a resume $resumed"
}

check_bad_input() {
  local two_nodes=(--nnodes=2 --nproc-per-node=1 --node-rank=1)
  expect 2 "one host's name" "${train[@]}" --timeout=1 "${two_nodes[@]}" --master-addr=localhost:29500
  expect 2 "one host's name" "$lockstep" launch "${two_nodes[@]}" --master-addr=tcp://localhost -- false
  expect 2 "one host's name" env RANK=1 WORLD_SIZE=2 MASTER_ADDR='[::1]' "${train[@]}" --timeout=1
  expect 2 'needs --out' "${train[@]}" --continue
  expect 2 "grace is '1m'" "$lockstep" launch --nproc-per-node=2 --grace=1m -- true
  expect 2 'shorter than' env LOCKSTEP_SECRET=short "${train[@]}" "${two_nodes[@]}" --master-addr=localhost
}

checks=("${@:2}")
((${#checks[@]} > 0)) || mapfile -t checks < <(compgen -A function check_ | cut -d _ -f 2-)
for check in "${checks[@]}"; do "check_$check"; done
