#!/usr/bin/env bash
# Runs a command on the GPU double. tools/gpu/on-double and Bazel's --config=gpu-double call it.
#   run [FLAGS] COMMAND...
#
#   --gpus=N                    From 1 to 16 [4]
#   --card=v100|h100            [v100]
#   --counts                    Print the launches and host waits of each step
#   --inject=out-of-memory:MIB  Each GPU has only this much memory
#   --inject=workspace:MIB      cuDNN's first choice of engine wants this much
#   --inject=nccl-error:N       The last rank's Nth collective gets an asynchronous error
#   --inject=nccl-hang:N        It never ends
#   --inject=slow-abort:S       An abort of NCCL takes S seconds
set -euo pipefail
refuse() { echo "error: $*" >&2 && exit 2; }
# Where Bazel put this script, beside the libraries.
here=$(realpath "$(dirname "$0")")
export LOCKSTEP_DOUBLE_GPUS=4 LOCKSTEP_DOUBLE_CARD=v100 LOCKSTEP_DOUBLE_COUNTS='' LOCKSTEP_DOUBLE_INJECT=''
for (( ; $# > 0; )); do
  case $1 in
    --gpus=[1-9] | --gpus=1[0-6]) LOCKSTEP_DOUBLE_GPUS=${1#*=} ;;
    --card=v100 | --card=h100) LOCKSTEP_DOUBLE_CARD=${1#*=} ;;
    --counts) LOCKSTEP_DOUBLE_COUNTS=1 ;;
    --inject=*)
      LOCKSTEP_DOUBLE_INJECT=${1#*=}
      [[ $1 =~ ^--inject=(out-of-memory|workspace|nccl-error|nccl-hang|slow-abort):[1-9][0-9]{0,8}$ ]] ||
        refuse "$1 is none of out-of-memory:MIB, workspace:MIB, nccl-error:N, nccl-hang:N and slow-abort:S."
      ;;
    -*) refuse "the double doesn't take $1. Its flags are:"$'\n'"$(sed -n 's/^#   --/  --/p' "$0")" ;;
    *) break ;;
  esac
  shift
done
(($# > 0)) || refuse "name a command to run on the double."
unset CUDA_VISIBLE_DEVICES
# Its kernels run on the CPU, and a GPU's bits don't depend on the host's threads.
export OMP_NUM_THREADS=1
export LD_PRELOAD=$here/libcuda.so.1 LOCKSTEP_DOUBLE_OPERATORS=$here/liboperators.so
exec "$@"
