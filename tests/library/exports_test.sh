#!/usr/bin/env bash
# liblockstep.so exports all that the public headers declare and the library defines, and nothing else.
set -euo pipefail
source tests/library/checks.sh
export LC_ALL=C
nm=$1
library=tools/install/liblockstep.so
declared=$(sed 's://.*::' include/lockstep/*.h)

# The qualified names of the functions in the namespace lockstep, without their parameters. Model's are all inline.
functions() {
  "$nm" --demangle --defined-only "$@" $library | sed -nE 's/^[0-9a-f]+ [Tt] (lockstep::[A-Za-z_:~]+)(\[abi:cxx11\])?\(.*/\1/p' |
    grep -v ::Model:: | sort -u
}
is_public() {
  local name=${1#lockstep::}
  name=${name#models::}
  [[ $name != *::*::* && $declared =~ [^A-Za-z_.\>:]${name##*::}\( ]] || return
  [[ $name != *::* || $declared =~ (class|struct)\ ${name%%::*}\ [:{f] ]]
}

exported=$(functions --dynamic)
[[ $exported == *lockstep::Run::Steps* ]] || fail "no exports were read: $exported"
while read -r name; do
  if grep -qxF "$name" <<<"$exported"; then
    is_public "$name" || fail "$name is exported, and no public header declares it."
  else
    ! is_public "$name" || fail "a public header declares $name, and tools/install/exports.lds lacks it."
  fi
done < <(functions | grep -E '^lockstep::(models::)?[A-Z]')

# What a program linked to an earlier release may ask for.
missing=$(comm -23 tests/library/testdata/released_exports.txt <("$nm" --dynamic --defined-only --just-symbols $library | sort))
[[ -z $missing ]] || fail "these released symbols are gone: $missing"
