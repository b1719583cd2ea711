"""Joining and leaving, and who this process is."""

from lockstep._group import Group

_groups: list[Group] = []


def init(comm: object = None, process_sets: object = None) -> None:
    """Blocks until all ranks have come."""
    if comm or process_sets:
        raise NotImplementedError("lockstep.horovod's init takes neither `comm` nor `process_sets`.")
    if not is_initialized():
        _groups[:] = [Group.of_all_ranks("Horovod job")]


def shutdown() -> None:
    """Waits until all ranks shut down. The end of the program does that too."""
    if _groups:
        _groups.pop().leave()


def is_initialized() -> bool:
    return bool(_groups) and _groups[0].open


def group() -> Group:
    if not is_initialized():
        raise ValueError("Horovod has not been initialized; call hvd.init() first.")
    return _groups[0]


def rank() -> int:
    return group().rank


def size() -> int:
    return group().size


def local_rank() -> int:
    return group().facts["local_rank"]


def local_size() -> int:
    return group().facts["local_size"]


def cross_rank() -> int:
    """Among the processes of this local rank."""
    return group().facts["cross_rank"]


def cross_size() -> int:
    return group().facts["cross_size"]


def is_homogeneous() -> bool:
    """Whether all nodes have as many processes."""
    return bool(group().facts["homogeneous"])
