#!/usr/bin/env bash
# Runs //examples as their comments say. The arguments are the plugins.
set -euo pipefail
source tests/library/checks.sh
out=$TEST_TMPDIR
export LOCKSTEP_CACHE=$out/cache

losses=$(tools/lockstep launch --nproc-per-node=3 --comm="$1" -- examples/own_loop)
expect_equal "$losses" "$(tools/lockstep launch --nproc-per-node=3 --comm="${!#}" -- examples/own_loop horovod)"
awk 'NR == 1 { first = $4 } END { exit !(NR == 5 && $4 < first / 3) }' <<<"$losses" || fail "it didn't learn: $losses"
says "epoch 5 loss" examples/own_loop

examples/own_model train examples/own_model.toml --device=cpu --processes=1 --out="$out/one"
examples/own_model train examples/own_model.toml --device=cpu --processes=2 --out="$out/two"
expect_equal "$(digest_of "$out/one")" "$(digest_of "$out/two")"
says "accuracy [78][0-9]\." examples/own_model eval "$out/one" --device=cpu
fails_with "no model 'small_net'" tools/lockstep eval "$out/one" --device=cpu

examples/own_model study examples/own_model_study.toml --device=cpu --processes=1 --out="$out/study"
says '"small net".*"mlp"' cat "$out/study/report.json"
