#!/usr/bin/env bash
# Each plugin exports one symbol, and needs neither LibTorch nor abseil.
#   exports_test.sh TOOL_PREFIX PLUGIN...
set -euo pipefail
tools=$1
shift
(($# > 0))
for plugin; do
  exported=$("$tools-nm" --dynamic --defined-only --format=just-symbols "$plugin")
  if [[ $exported != lockstep_comm_plugin ]]; then
    echo "$plugin exports: $exported"
    exit 1
  fi
  needed=$("$tools-readelf" --dynamic "$plugin" | grep NEEDED)
  if grep -E 'torch|c10|absl' <<<"$needed"; then
    echo "$plugin must not link the above"
    exit 1
  fi
done
