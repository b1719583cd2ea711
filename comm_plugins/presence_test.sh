#!/usr/bin/env bash
# The build goes on without Gloo, and leaves its tests out. Then "on any plugin" is untested, and this says so.
#   presence_test.sh PLUGIN.so...
for name in gloo mpi; do
  [[ $* == *"liblockstep_$name.so"* ]] && continue
  echo "This build has no $name plugin. docs/plugins.md says how to get it."
  exit 1
done
