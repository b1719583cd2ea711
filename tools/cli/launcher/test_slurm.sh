# shellcheck shell=bash
# For tests: a real Slurm on the two nodes of test_cluster.sh, with node 0 as its controller and login node. Each node
# claims eight cores and two GPUs, which are device files with nothing behind them. Slurm's daemons need the real root.
PATH=$PATH:/usr/sbin
if ! hash slurmctld slurmd munged 2>/dev/null; then
  install=(apt-get install --yes --no-install-recommends slurm-wlm munge libpmix-dev)
  ((EUID == 0)) || { echo "error: Slurm is not installed. Run: sudo ${install[*]}" >&2 && exit 2; }
  apt-get update
  DEBIAN_FRONTEND=noninteractive "${install[@]}"
fi
needs_root=1
# shellcheck source=tools/cli/launcher/test_cluster.sh
source tools/cli/launcher/test_cluster.sh

printf '127.0.0.1 localhost\n10.77.0.1 node0\n10.77.0.2 node1\n' >"$scratch/hosts"
slurm=$scratch/slurm
mkdir -p "$slurm"/{state,node0/tmp,node1/tmp}
# The daemons would write on while their folder is removed.
trap 'kill -KILL "${daemons[@]}"; rm -rf "$scratch"' EXIT
for gpu in 0 1; do mknod "$slurm/gpu$gpu" c 240 "$gpu"; done
echo "Name=gpu File=$slurm/gpu[0-1]" >"$slurm/gres.conf"
echo CgroupPlugin=cgroup/v1 >"$slurm/cgroup.conf"
export SLURM_CONF=$slurm/slurm.conf
cat >"$SLURM_CONF" <<END
ClusterName=test
SlurmctldHost=node0
SlurmUser=root
AuthInfo=socket=$slurm/munge.socket,cred_expire=5
StateSaveLocation=$slurm/state
SlurmctldPidFile=$slurm/slurmctld.pid
SlurmctldLogFile=$slurm/slurmctld.log
SlurmdSpoolDir=$slurm/%n
SlurmdPidFile=$slurm/%n/slurmd.pid
SlurmdLogFile=$slurm/%n/slurmd.log
TmpFS=$slurm/%n/tmp
MailProg=/bin/true
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
SelectType=select/cons_tres
GresTypes=gpu
MessageTimeout=60
SchedulerParameters=batch_sched_delay=0,sched_interval=1
SlurmdParameters=config_overrides
LaunchParameters=use_interactive_step
NodeName=node[0-1] CPUs=8 Gres=gpu:2
PartitionName=all Nodes=ALL Default=YES
END

(umask 077 && head -c 64 /dev/urandom >"$slurm/munge.key")
daemons=()
# daemon NODE COMMAND...
daemon() {
  nsenter --target "${holders[$1]}" --net --uts "${@:2}" &>>"$slurm/daemons.log" &
  daemons+=($!)
  disown
}
daemon 0 munged --foreground --force --key-file="$slurm/munge.key" --socket="$slurm/munge.socket" \
  --pid-file="$slurm/munge.pid" --seed-file="$slurm/munge.seed"
await "the start of munged" test -S "$slurm/munge.socket"
daemon 0 slurmctld -D
for node in 0 1; do daemon "$node" slurmd -D; done

is_idle() { [[ $(on 0 sinfo --noheader --format='%t %D' 2>/dev/null) == "idle 2" ]]; }
await "the start of Slurm" is_idle
