#!/usr/bin/env bash
# Runs a study on two nodes, of which only the first has its folder.
#   nodes_test.sh LOCKSTEP
set -euo pipefail
# shellcheck source=tools/launcher/two_nodes.sh
source tools/launcher/two_nodes.sh
lockstep=$PWD/$1
cd "$scratch"
mkdir node0 node1
cat >small.toml <<'END'
dataset = "fashion-mnist-sample"
device = "cpu"
replicas = 2
epochs = 2
steps_per_epoch = 3
variants = [{comm = "gloo"}, {comm = "mpi"}]
END

by_flags() {
  on "$1" env -C "node$1" "$lockstep" study ../small.toml --out=study --nnodes=2 --node-rank="$1" --master-addr="$master" "${@:2}"
}
by_variables() {
  on "$1" env -C "node$1" RANK="$1" WORLD_SIZE=2 MASTER_ADDR="$master" "$lockstep" study ../small.toml --out=study "${@:2}"
}
on_both() {
  "$1" 1 "${@:2}" &
  "$1" 0 "${@:2}" | tee out
  wait $!
}

on_both by_flags
grep -F '"comm=mpi",1,2,"same bits"' node0/study/report.csv

echo "Only the first node knows that this run was cut off, and that the other is finished."
sed -i 's/"finished"/"running"/' node0/study/comm-mpi/seed-0/summary.json
on_both by_flags
grep -F "comm=gloo, seed 0: finished earlier" out
grep -F "comm=mpi, seed 0: resuming" out

echo "Under a launcher, two more seeds are added."
on_both by_variables --comm=gloo --seeds=0,10,20
grep -F '"comm=gloo",3,2' node0/study/report.csv

echo "Nodes with different studies say so."
by_flags 1 --lr=0.5 2>/dev/null &
if by_flags 0 2>out; then exit 1; fi
grep -F "lr" out
[[ -z $(ls node1) ]]
