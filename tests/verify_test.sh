#!/usr/bin/env bash
# `lockstep verify` on runs of the command and of a program.
set -euo pipefail
source tests/library/checks.sh
export PATH=$PWD/tools:$PWD/tests/library:$PATH
flipping=$PWD/tests/libflipping.so released=$PWD/tests/run_v1
cd "$TEST_TMPDIR"

# verdict STATUS PATTERN ARGUMENTS...
verdict() {
  local output status=0
  output=$(lockstep verify "${@:3}" 2>&1) || status=$?
  [[ $status == "$1" && $output =~ $2 ]] || fail "verify ${*:3} ended with $status, and said: $output"
}
contents() { find "$1" -printf '%p %s %T@\n' | sort; }
# edited RUN FILE SCRIPT: leaves a copy of RUN in the folder `edited`.
edited() { rm -rf edited && cp -r "$1" edited && sed -i "$3" "edited/$2"; }

cat >experiment.toml <<'END'
dataset = "fashion-mnist-sample"
epochs = 3
steps_per_epoch = 10
dropout = 0.2
optimizer = "adamw"
lr = 0.001
checkpoint_every = 4
keep_checkpoints = 4
END
train() { lockstep train experiment.toml --processes=2 "$@"; }
train --out=good
before=$(contents good)
verdict 0 "verified: steps 1 to 30, from the first weights, with 4 checkpoints and the final weights" good
verdict 0 "on 3 processes .cpu. over gloo.*verified" good --processes=3 --comm=gloo
verdict 0 "verified: steps 25 to 29, from the checkpoint after step 24, with 1 checkpoint\." good --steps=26:29
verdict 0 "verified: steps 29 to 30, .* final weights" good --steps=29: --processes=1
verdict 0 "verified: steps 1 to 7, " good --steps=:7
expect_equal "$before" "$(contents good)"

# Each of two ranks adds a small bucket for itself, so their weights part.
fails_with "have drifted" lockstep train experiment.toml --processes=2 --out=drifted --comm="$flipping"
# Of a large one, all ranks get the same wrong sum, so the run itself notices nothing.
unnoticed=(--comm="$flipping" --hidden=400)
train --out=flipped "${unnoticed[@]}"
verdict 1 "differs: step 6 had the loss" flipped --comm=gloo
verdict 0 "verified" flipped --comm=gloo --steps=21:
train --out=last "${unnoticed[@]}" --epochs=1 --steps-per-epoch=5
verdict 1 "differs: the checkpoint after step 5 has other values in model/" last --comm=gloo
rm -r last/checkpoints
verdict 1 "differs: the final weights" last --comm=gloo

train --out=diverged --optimizer=sgd --lr=1e30 && fail "the run did not diverge."
verdict 0 "verified: steps 1 to [0-9]," diverged

for steps in 0:3 5:4 1:31 a 1:2:3; do verdict 2 "can't verify: --steps must be .* steps 1 to 30" good --steps=$steps; done
verdict 2 "can't verify: .*nowhere" nowhere
verdict 2 "can't verify: the run had (device|libtorch|lockstep) " "$released"
edited good summary.json 's/"device": "[^"]*"/"device": "abacus"/'
verdict 2 "can't verify: the run had device abacus" edited
edited good summary.json 's/"data_digest": "./"data_digest": "x/'
verdict 2 "can't verify: .*is not what the run trained on" edited
edited good steps.jsonl 12d
verdict 2 "can't verify: .*lacks step 12" edited
verdict 0 "verified" edited --steps=13:14
edited good model.safetensors 's/pt/tp/'
verdict 2 "can't verify: .*damaged or was replaced" edited
edited good checkpoints/step-000000000024.safetensors 's/F32/I32/'
verdict 2 "can't verify: .*24.safetensors is damaged" edited
train --out=native --reduction=native
verdict 2 "can't verify: .*does not promise the same bits" native

launch=(lockstep launch --nproc-per-node=2 --)
run_worker train own
run_worker train early break=4
before=$(contents own)
verdict 2 "can't verify: .*Add the command that starts it" own
verdict 0 "verified: steps 1 to 9, .* 3 checkpoints and the final weights" own -- "${launch[@]}" run_worker train unused
verdict 0 "verified: steps 4 to 5, " own --steps=4:5 -- run_worker train own
verdict 0 "verified: steps 1 to 4, .* final weights" early -- "${launch[@]}" run_worker train early break=4
verdict 2 "can't verify: the replay goes on after step 4" early -- run_worker train early
verdict 2 "can't verify: the replay ended after step 6" own -- run_worker train own epochs=2
verdict 2 "can't verify: .*seed was 0 and is now 1" own -- run_worker train own seed=1
verdict 2 "can't verify: the command ended without replaying" own -- true
expect_equal "$before" "$(contents own)"
[[ ! -e unused ]] || fail "the replay made a run folder."
