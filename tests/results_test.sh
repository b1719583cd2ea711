#!/usr/bin/env bash
# The command in docs/results.md redraws the published chart from the kept logs.
#   results_test.sh LOCKSTEP
set -euo pipefail
checkout=$TEST_TMPDIR/checkout
mkdir -p "$checkout/bazel-bin/tools"
ln -s "$PWD/$1" "$checkout/bazel-bin/tools/lockstep"
cp -rL docs "$checkout"
cd "$checkout"

sed -n '/^bazel-bin\/tools\/lockstep compare/,/[^\\]$/p' docs/results.md | bash -e
cmp runs/resnet50-report/loss_by_epoch.svg docs/resnet50/loss_by_epoch.svg
