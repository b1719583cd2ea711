#!/usr/bin/env bash
# installation FOLDER
set -euo pipefail
# shellcheck source=tools/install/assemble
source tools/install/assemble
assemble
tools/install/relocate --into="$runtime/lib" "--leave-out=${TORCH%/*}/*" python/native/libbinding.so "$tree/lib/libbinding.so"
mv "$tree" "$1"
