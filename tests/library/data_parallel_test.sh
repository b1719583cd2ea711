#!/usr/bin/env bash
# DataParallel in three real processes. The arguments are the plugins.
set -euo pipefail
source tests/library/checks.sh
launch=(tools/lockstep launch --nproc-per-node=3)
worker=tests/library/data_parallel_worker

for comm in "$@"; do
  for strategy in ddp horovod; do
    says "rank 2 of 3 matches" "${launch[@]}" --comm="$comm" -- $worker $strategy match
  done
done

# Rank 1 is a batch short.
short() { fails_with "$1" "${launch[@]}" --comm="$2" -- $worker "${@:3}"; }
short "rank 1 on [^ ]* left while others went on" "$1" ddp finish
short "rank 1 on [^ ]* left while others went on" "${!#}" horovod finish
short "rank 1 on [^ ]* left while others went on" "$1" horovod return
short "rank 1 on [^ ]* died" "${!#}" ddp exit
short "rank 1 on [^ ]* ran fewer collectives" "${!#}" ddp mean
short "rank 1 on [^ ]* ran fewer collectives" "$1" horovod mean

launch=(tools/lockstep launch --nproc-per-node=2 --comm="$1" -- "$worker" ddp)
says "rank 1 saves and loads" "${launch[@]}" save
fails_with "parameter tied of rank 1 differs" "${launch[@]}" load
fails_with "parameter wide of rank 1 differs" "${launch[@]}" edit
fails_with "never.*\[4\].*\[5\]" "${launch[@]}" shape
fails_with "from a plain backward" "${launch[@]}" plain
fails_with "rank 1.*frozen was frozen" "${launch[@]}" thaw
fails_with "already has a DataParallel" "${launch[@]}" second
fails_with "Did you mean 'horovod'" env LOCKSTEP_RANK=0 $worker horovd match
fails_with "write ./absent" tools/lockstep launch --nproc-per-node=2 -- absent
