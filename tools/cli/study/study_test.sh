#!/usr/bin/env bash
# Runs studies with the real program, on the embedded data.
#   study_test.sh LOCKSTEP
set -euo pipefail
lockstep=$PWD/$1
cd "$TEST_TMPDIR"

fail() {
  cat out >&2
  echo "FAILED: $*" >&2
  exit 1
}
# study STATUS FLAGS...
study() {
  local status=0
  "$lockstep" study small.toml "${@:2}" >out 2>&1 || status=$?
  ((status == $1)) || fail "exit status $status, not $1"
}
holds() { grep -qF -- "$2" "$1" || fail "$1 lacks: $2"; }

cat >small.toml <<'END'
dataset = "Fashion-MNIST-sample"
device = "CPU"
model = "MLP"
replicas = 2
processes = 1
epochs = 2
steps_per_epoch = 3
variants = [
  {name = "ddp"},
  {name = "late", init = "late.safetensors"},
  {name = "horovod", strategy = "horovod"},
  {name = "absent", comm = "absent", optional = true},
]
END

echo "A failed run loses no other, and a plugin that can't run is left out."
study 1
holds out "1 run failed: late/seed-0"
holds runs/small/report.csv '"horovod",1,2,"same bits"'
holds runs/small/report.html "Equal by construction"
holds runs/small/report.html "Left out absent"
holds runs/small/report.html "Left out late/seed-0"

echo "Started again, it runs only what is missing."
cp runs/small/ddp/seed-0/model.safetensors late.safetensors
cp runs/small/ddp/seed-0/metrics.jsonl metrics.before
study 0
cmp runs/small/ddp/seed-0/metrics.jsonl metrics.before
holds runs/small/report.csv '"late",1,2,"can'"'"'t tell",-0.'

echo "compare judges its folder anew."
"$lockstep" compare runs/small --baseline=horovod --out=anew >out 2>&1 || fail "compare"
holds anew/report.csv '"ddp",1,2,"same bits"'

echo "It mixes no settings, and a plugin that the user names must run."
study 2 --out=runs/small --epochs=3
holds out "was run with epochs = 2, and now it is 3"
study 2 --comm=absent
[[ ! -e runs/small-2 ]] || fail "it began without its plugin"

echo "Bad input ends with status 2."
study 2 --seeds=1,1
study 2 --out=small.toml
study 2 --out=none --model=absent
holds out "there is no model 'absent'"
for command in study compare; do
  status=0
  "$lockstep" $command absent >out 2>&1 || status=$?
  ((status == 2)) || fail "$command: exit status $status for a missing file"
done

echo "A signal stops it, and the same command resumes the run."
long=(--epochs=1000000 --keep-checkpoints=1)
stop_after_epoch() {
  "$lockstep" study small.toml "${long[@]}" >out 2>&1 &
  local pid=$! status=0
  until grep -qs "\"epoch\":$1," runs/small-2/ddp/seed-0/metrics.jsonl; do
    kill -0 $pid || fail "it ended by itself"
    sleep 0.05
  done
  kill -"$2" $pid
  wait $pid || status=$?
  ((status == 128 + $(kill -l "$2"))) || fail "exit status $status after SIG$2"
}
stop_after_epoch 1 TERM
stop_after_epoch $(($(wc -l <runs/small-2/ddp/seed-0/metrics.jsonl) + 2)) USR1
holds out "ddp, seed 0: resuming"
[[ ! -e runs/small-2/late/seed-0 ]] || fail "it went on to the next run"
