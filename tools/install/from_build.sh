#!/usr/bin/env bash
# tools/bazel run //tools:install -- --prefix=DIR [--uninstall]
set -euo pipefail
runfiles=$PWD
installer() { (cd "$BUILD_WORKING_DIRECTORY" && "$@"); }
# Help, mistakes and removal need no files.
if [[ " $* " != *" --prefix"* || " $* " =~ \ (--uninstall|--help|-h)\  ]]; then
  installer "$runfiles/tools/install/install" "$@"
  exit
fi
# shellcheck source=tools/install/assemble
source tools/install/assemble
assemble
installer "$tree/install" "$@"
