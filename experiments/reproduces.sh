#!/usr/bin/env bash
# Passes if a run says that it reproduces its pinned digests.
#   reproduces.sh PROGRAM
set -euo pipefail
"$1" --out="$TEST_TMPDIR/run" | tee "$TEST_TMPDIR/log"
grep -q '^reproduces the pinned digests' "$TEST_TMPDIR/log"
