"""Horovod's questions about its build, answered for Lockstep's plugins."""

import torch

import _lockstep_build
from lockstep.horovod.torch._job import group


def _has_plugin(name: str) -> bool:
    return (_lockstep_build.find_build() / f"lib/lockstep/liblockstep_{name}.so").exists()


def mpi_built() -> bool:
    return _has_plugin("mpi")


def gloo_built() -> bool:
    return _has_plugin("gloo")


def nccl_built() -> bool:
    return _has_plugin("nccl")


def cuda_built() -> bool:
    return torch.version.cuda is not None


def rocm_built() -> bool:
    return False


ccl_built = ddl_built = rocm_built


def mpi_enabled() -> bool:
    """Whether MPI carries the tensors on the CPU."""
    return bool(group().facts["over_mpi"])


def gloo_enabled() -> bool:
    return not mpi_enabled()


def mpi_threads_supported() -> bool:
    """Whether the program may call MPI itself beside Lockstep, which does not promise that."""
    return False
