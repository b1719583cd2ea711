#!/usr/bin/env bash
# --model=FILE.pt, --init and `lockstep eval`, on the files that make_testdata.py writes.
set -euo pipefail
source tests/library/checks.sh
lockstep=$PWD/tools/lockstep
models=$PWD/tests/library/testdata
export LOCKSTEP_CACHE=$TEST_TMPDIR/cache
cd "$TEST_TMPDIR"
printf '%s\n' 'dataset = "fashion-mnist-sample"' 'device = "cpu"' 'replicas = 3' 'processes = 1' 'epochs = 2' 'lr = 0.1' >base.toml
train=("$lockstep" train base.toml)

for model in scripted traced_with_frozen_layers; do
  "${train[@]}" --model="$models/$model.pt" --out=$model
  "${train[@]}" --model="$models/$model.pt" --out=$model-3 --processes=3 --comm="$1" --epochs=1
  "$lockstep" train --resume=$model-3 --epochs=2 --processes=2
  expect_equal "$(digest_of $model)" "$(digest_of $model-3)"
done
accuracy=$(sed -n '$s/.*"test_accuracy": *\([0-9.]*\).*/\1/p' scripted/metrics.jsonl | awk '$1 > 0.5 { printf "%.2f", 100 * $1 }')
says "accuracy $accuracy%" "$lockstep" eval scripted --device=cpu

# The file is replaced after the run, or differs between ranks.
mkdir rank0 rank1
cp "$models/scripted.pt" rank0/net.pt
cp "$models/traced_with_frozen_layers.pt" rank1/net.pt
# shellcheck disable=SC2016 # Each rank's shell expands it.
fails_with "sha256 of net.pt" "$lockstep" launch --nproc-per-node=2 --comm="$1" -- \
  bash -c 'exec "$@" --model=rank$LOCKSTEP_RANK/net.pt' - "${train[@]}" --processes=2 --comm="$1"
"${train[@]}" --model=rank0/net.pt --out=replaced --epochs=1 --steps-per-epoch=1
cp -f rank1/net.pt rank0
fails_with "rank0/net.pt is not the file" "$lockstep" train --resume=replaced --epochs=2
fails_with "rank0/net.pt is not the file" "$lockstep" eval replaced

# A parameter that is never used doesn't decay. Its bytes spell the text.
"${train[@]}" --model="$models/has_spare.pt" --out=spare --optimizer=adamw --weight-decay=0.5 --epochs=1 --processes=2
"$lockstep" train --resume=spare --epochs=2 --processes=1
grep -q "NEVER USED, AS IT WAS" spare/model.safetensors || fail "the unused parameter has changed"

fails_with "batch_norm is fixed in training mode" "${train[@]}" --model="$models/traced_in_training.pt"
fails_with "traced in evaluation mode, which has frozen its batch_norm" "${train[@]}" --model="$models/traced.pt"
fails_with "dropout_? is fixed in training mode" "${train[@]}" --model="$models/always_drops.pt"
fails_with "without torch.jit.freeze" "${train[@]}" --model="$models/frozen.pt"
fails_with "changes .calls." "${train[@]}" --model="$models/counts_calls.pt"
fails_with "replaces its buffer average" "${train[@]}" --model="$models/replaces_buffer.pt"
fails_with "returns a Tuple" "${train[@]}" --model="$models/returns_pair.pt"
fails_with "is not a TorchScript model" "${train[@]}" --model="$models/state_dict.pt"

"${train[@]}" --classes=20 --out=twenty
says "3.weight" "${train[@]}" --init=twenty/model.safetensors --out=ten
cp ten/model.safetensors rank0/start.safetensors
"${train[@]}" --seed=1 --out=other --epochs=1 --steps-per-epoch=1
cp other/model.safetensors rank1/start.safetensors
# shellcheck disable=SC2016
with_own_init=("$lockstep" launch --nproc-per-node=2 --comm="$1" -- bash -c 'exec "$@" --init=rank$LOCKSTEP_RANK/start.safetensors'
  - "${train[@]}" --processes=2 --comm="$1" --steps-per-epoch=1)
fails_with "sha256 of start.safetensors" "${with_own_init[@]}"
rm rank1/start.safetensors
says finished "${with_own_init[@]}"
fails_with "Misshapen: 1.weight" "${train[@]}" --init=twenty/model.safetensors --hidden=8
fails_with "Missing: 3.weight.*Not in the model: 0.weight" "${train[@]}" --init=scripted/model.safetensors
fails_with "Misshapen: 3.weight" "$lockstep" eval base.toml --weights=twenty/model.safetensors
