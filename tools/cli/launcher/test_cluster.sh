# shellcheck shell=bash
# For tests: two nodes, as network and host name namespaces joined by a virtual cable. Needs iproute2 and unshare.
# A script that sources this builds Lockstep and starts over in a user namespace, so it needs no root and leaves no trace.
# One that sets needs_root=1 first gets the real root, through sudo.
# It then has $train, a short run, and the digest that this gives on one process.
#
# Both nodes are as awkward as real ones. Each has a second interface, listed first, that leads nowhere, and its host
# name resolves to loopback.
if [[ ${LOCKSTEP_IN_NAMESPACE:-} != 1 ]]; then
  tools/bazel build //tools:lockstep
  become_root=(unshare --map-root-user)
  if [[ ${needs_root:-} == 1 ]]; then
    become_root=(unshare)
    ((EUID == 0)) || become_root=(sudo --preserve-env=LOCKSTEP_IN_NAMESPACE unshare)
  fi
  LOCKSTEP_IN_NAMESPACE=1 exec "${become_root[@]}" --net --mount --pid --fork --kill-child --mount-proc "$0" "$@"
fi

scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
export TMPDIR=$scratch
printf '127.0.0.1 localhost\n127.0.1.1 node0 node1\n' >"$scratch/hosts"
mount --bind "$scratch/hosts" /etc/hosts

holders=()
# on NODE COMMAND...
on() { nsenter --target "${holders[$1]}" --net --uts "${@:2}"; }

for node in 0 1; do
  mkfifo "$scratch/ready$node"
  unshare --net --uts sh -c "hostname node$node; echo >'$scratch/ready$node'; exec sleep infinity" &
  holders+=($!)
  disown
  read -r <"$scratch/ready$node"
  on "$node" ip link set lo up
  on "$node" ip link add decoy type veth peer name decoy-end
  on "$node" ip address add "172.31.0.$((node + 1))/24" dev decoy
  on "$node" ip link set decoy up
  on "$node" ip link set decoy-end up
done
ip link add cable netns "${holders[0]}" type veth peer name cable netns "${holders[1]}"
for node in 0 1; do
  on "$node" ip address add "10.77.0.$((node + 1))/24" dev cable
  on "$node" ip link set cable up
done

# Node 0's address, as node 1 reaches it.
# shellcheck disable=SC2034
master=10.77.0.1

# set_link up|down. With the far end down, node 0's packets vanish.
set_link() { on 1 ip link set cable "$1"; }

# limit_link RATE|none. A slow link also keeps a run going, with the cores idle, however fast the machine is.
limit_link() {
  for node in 0 1; do
    if [[ $1 == none ]]; then
      on "$node" tc qdisc delete dev cable root
    else
      # Linux gives up a connection whose packets the sender's own queue keeps dropping. So the queue is long, and small
      # packets keep TCP from filling it.
      on "$node" ip link set cable gso_max_segs 1
      on "$node" tc qdisc replace dev cable root tbf rate "$1" burst 4kb limit 4mb
    fi
  done
}

# An ssh for mpirun on node 0 that runs its command on node 1.
cat >"$scratch/remote-shell" <<END
#!/bin/sh
shift
exec nsenter --target ${holders[1]} --net --uts sh -c "\$*"
END
chmod +x "$scratch/remote-shell"

fail() {
  echo "FAILED: $*" >&2
  tail -n 20 "$scratch"/*.log >&2
  exit 1
}

# A run long enough to be interrupted. A script that limits the link can set $epochs lower.
train=("$PWD/bazel-bin/tools/lockstep" train "$PWD/experiments/mlp_mnist_4gpu.toml" --dataset=fashion-mnist
  "--data-dir=$PWD/data/sample" --device=cpu "--epochs=${epochs:-40}")

digest() { grep -o '"weights_sha256": *"[0-9a-f]\{64\}"' "$scratch/$1/summary.json"; }

on 0 "${train[@]}" --processes=1 --out="$scratch/alone" >"$scratch/alone.log" 2>&1 || fail "the run on one process"
expected=$(digest alone)

# expect_same RUN
expect_same() {
  [[ $(digest "$1") == "$expected" ]] || fail "$1 doesn't give the weights of one process"
  echo "ok $1"
  rm "$scratch"/*.log
}

nodes=()
# expect_exit STATUS [NODE]    Of the processes in $nodes.
expect_exit() {
  local node status
  for node in ${2:-0 1}; do
    status=0
    wait "${nodes[node]}" || status=$?
    ((status == $1)) || fail "node $node exited with $status, not $1"
  done
}

# await WHAT COMMAND...
await() {
  for _ in {1..3000}; do
    "${@:2}" && return
    sleep 0.1
  done
  fail "$1 never happened"
}

has_checkpoint() { compgen -G "$scratch/$1/checkpoints/*.safetensors" >/dev/null; }

# await_epoch RUN
await_epoch() {
  for _ in {1..6000}; do
    [[ -s $scratch/$1/metrics.jsonl ]] && has_checkpoint "$1" && return
    sleep 0.02
  done
  fail "$1 never finished an epoch"
}
