#!/usr/bin/env bash
# What actionlint can't know of the workflows: which jobs there must be, and which must not run unasked.
set -euo pipefail

# job FILE NAME: prints it, without comments.
job() { awk -v name="$2:" '/^ *#/ { next } /^  [^ ]/ { inside = $1 == name } inside' ".github/workflows/$1"; }
fail() { echo "FAILED: $*" >&2 && exit 1; }

[[ $(job ci.yml gpu) == *"vars.GPU_RUNNER == 'true' &&"*self-hosted* ]] || fail "the GPU job doesn't ask for GPU_RUNNER"
[[ $(cat .github/workflows/*.yml | grep -c self-hosted) == 1 ]] || fail "another job needs a runner of our own"
[[ $(job ci.yml gpu-double) == *"runs-on: ubuntu-"*prepare-runner*".ci/full gpu-double"* ]] ||
  fail "no hosted job frees its disk and runs the GPU's double"
[[ $(job full.yml schedule) == *cron:* && $(job full.yml part) == *".ci/full "* ]] || fail ".ci/full isn't scheduled"
