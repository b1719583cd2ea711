#!/usr/bin/env bash
# The installer replaces and removes its own files, and no others.
set -euo pipefail
source tests/library/checks.sh
installer=$PWD/tools/install/install
cd "$TEST_TMPDIR"

# make_release NAME FILE...
make_release() (
  mkdir -p "$1"/{bin,lib/lockstep,share/lockstep/experiments} && cd "$1"
  for file in bin/lockstep share/lockstep/experiments/a.toml "${@:2}"; do echo "$1" >"$file"; done
  ln -s lockstep bin/link
  cp "$installer" share/lockstep/install
  sha256sum share/lockstep/experiments/* >share/lockstep/originals
  : >share/lockstep/manifest
  find . ! -type d -printf '%P\n' | LC_ALL=C sort -o share/lockstep/manifest
  ln -s share/lockstep/install install
)
make_release old lib/lockstep/dropped
make_release new bin/added
prefix="my préfix"

mkdir -p "$prefix/bin" && echo mine | tee "$prefix/bin/other" >"$prefix/bin/added"
old/install --prefix="$prefix"
[[ -L $prefix/bin/link ]]
fails_with "$prefix/bin/added" new/install --prefix "$prefix"
expect_equal "$(cat "$prefix"/bin/{added,lockstep} "$prefix/lib/lockstep/dropped")" $'mine\nold\nold'

rm "$prefix/bin/added"
new/install --prefix="$prefix"
expect_equal "$(cat "$prefix"/bin/{added,lockstep})" $'new\nnew'
[[ ! -e $prefix/lib ]]

echo edited >"$prefix/share/lockstep/experiments/a.toml"
fails_with a.toml new/install --prefix="$prefix"
"$prefix/share/lockstep/install" --prefix="$prefix" --uninstall
expect_equal "$(cd "$prefix" && find . ! -type d | sort)" $'./bin/other\n./share/lockstep/experiments/a.toml'

HOME=$PWD/home new/install --prefix=~/.local
[[ -f home/.local/bin/lockstep ]]

mkdir blocked && touch blocked/bin
fails_with blocked/bin new/install --prefix=blocked
fails_with "name the folder" new/install --prefix
fails_with "does not take '--prefx=x'" new/install --prefx=x
fails_with "already are" new/install --prefix=new
fails_with "not installed" new/install --prefix=blocked --uninstall
fails_with "can't write" new/install --prefix=blocked/bin/x
