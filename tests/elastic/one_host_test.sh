#!/usr/bin/env bash
# Workers of an elastic run die, freeze, leave and join on one host.
set -euo pipefail
source tests/elastic/setup.sh

for strategy in ddp horovod; do
  "${train[@]}" --processes=1 --strategy=$strategy --out=$strategy
  # Ranks 1 and 2 die in the same step, and rank 3 in the one that is redone.
  TEST_FAULTS="kill:1:7 kill:2:7 kill:3:8" says "rank 1 on .* died" \
    "${train[@]}" --elastic --processes=4 --strategy=$strategy --out=killed-$strategy
  same killed-$strategy $strategy
  has_events killed-$strategy "^died:. died:. died:1$" || fail "$(events killed-$strategy)"
done
elastic=("${train[@]}" --elastic --processes=3 --strategy=horovod)

TEST_FAULTS="freeze:1:11 leave:2:40" "${elastic[@]}" --timeout=8 --out=frozen
same frozen horovod
expect_equal "$(events frozen)" "silent:2 left:1"
grep -q '"step":5,"event":"silent","who":"rank 1 on .*"seconds":[6-9]' frozen/changes.jsonl

says "changes +training.*frozen .* 2 +[0-9.]+%" lockstep compare horovod frozen --out report
grep -q 'class="line change.*rank 1 on .* was silent' report/report.html
grep -q '"training_share": 0\.' report/report.json

echo "Restarts"
TEST_FAULTS="kill:0:50" says "restarting from the last checkpoint, with 2 processes.*resuming .* after step 20" \
  "${elastic[@]}" --out=first
same first horovod
expect_equal "$(events first)" "restarted:2"
TEST_FAULTS="freeze:0:50" says "no word from rank 0.*restarting from the last checkpoint" "${elastic[@]}" --timeout=4 --out=thawed
same thawed horovod
TEST_FAULTS="kill:2:30" says "rank 2 on .* died.*restarting from the last checkpoint, with 2 processes" \
  "${elastic[@]}" --comm=mpi --out=mpi
same mpi horovod
output=$(fails_with "the loss became" "${elastic[@]}" --optimizer=sgd --lr=1e30 --max-restarts=2 --out=diverged)
[[ $output != *restarting* ]] || fail "a NaN was tried again: $output"

echo "Newcomers"
export TEST_SLOW_WHILE=$PWD/slow
long=(--strategy=horovod --epochs=1000000 --replicas=3)
touch slow
"${train[@]}" "${long[@]}" --elastic --processes=2 --max-restarts=1 --out=joined >joined.log 2>&1 &
launcher=$!
await test -s joined/steps.jsonl
lockstep_join() { exec restless join joined >>join.log 2>&1; }
lockstep_join &
third=$!
await grep -q joined joined/changes.jsonl
lockstep_join &
spare=$!
await grep -q "ready, and waits" join.log
kill -TERM $third
ends_with 143 $third
await has_events joined "^joined:3 left:. joined:3$"
kill -KILL "$(pgrep --newest --parent $launcher)"
await has_events joined " died:2 joined:3$"
cp -r joined other && sed -i 's/^seed = 0/seed = 1/' other/config.toml
(flock 9 && fails_with "seed is '0' for rank 0 .* but '1'" restless join other) 9<other/.lockstep.lock
await grep -q "turned away: .*not set up alike" joined.log
kill -TERM $launcher
ends_with 143 $launcher
ends_with 143 $spare
rm slow
says "verified: steps 1 to " restless verify joined --processes=1

fails_with "nothing is training joined" restless join joined
fails_with "horovod has finished" restless join horovod
fails_with "can't go with --elastic" "${train[@]}" --elastic --sync-batchnorm
fails_with "a range must be MIN:MAX" "${train[@]}" --nnodes=3:2

echo "A program"
launch=(lockstep launch --elastic --nproc-per-node=3 --)
for strategy in ddp horovod; do
  run_worker train own-$strategy strategy=$strategy
  for place in pass update evaluation; do
    "${launch[@]}" run_worker train own-$strategy-$place strategy=$strategy die_in=$place
    same own-$strategy-$place own-$strategy
    expect_equal "$(events own-$strategy-$place)" "died:2"
  done
done
"${launch[@]}" run_worker train own-left stop=4
same own-left own-ddp
expect_equal "$(events own-left)" "left:2"
for mistake in nan throw; do
  output=$(fails_with "the loss became NaN|the program's own fault" "${launch[@]}" run_worker $mistake own-$mistake)
  [[ $output != *restarting* ]] || fail "$mistake was tried again: $output"
done
