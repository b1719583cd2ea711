#!/usr/bin/env bash
# tools/bazel run //tools:package [-- --out=FOLDER]
set -euo pipefail
case $#:${1:-} in
0:) out=. ;;
1:--out=?*) out=${1#*=} ;;
2:--out) out=$2 ;;
*) echo "error: //tools:package takes only --out=FOLDER, for the archive. The default is the current one." >&2 && exit 2 ;;
esac
out=$(cd "$BUILD_WORKING_DIRECTORY" && realpath -m -- "${out/#\~\//$HOME/}")
{ mkdir -p "$out" && [[ -w $out ]]; } 2>/dev/null || { echo "error: can't write to $out." >&2 && exit 1; }

# shellcheck source=tools/install/assemble
source tools/install/assemble
assemble
name=${tree##*/}
archive=$out/$name.tar.gz
trap 'rm -rf "$scratch" "$archive.part$$"' EXIT
# Every cluster's tar reads gzip. Its higher levels take several times as long.
"$DEPS/bin/bsdtar" -czf "$archive.part$$" --options gzip:compression-level=1 --format gnutar \
  --uid 0 --gid 0 --uname root --gname root -C "$scratch" "$name"
mv "$archive.part$$" "$archive"
printf 'Wrote %s (%s). To install it:\n  tar -xf %s\n  %s/install --prefix=DIR\n' \
  "$archive" "$(du -h "$archive" | cut -f1)" "$name.tar.gz" "$name"
