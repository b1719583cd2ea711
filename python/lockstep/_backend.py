"""The back end "lockstep" of torch.distributed."""

import functools
import sys
import time
from collections.abc import Callable, Iterable, Sequence
from datetime import timedelta
from types import SimpleNamespace
from typing import Any, NoReturn

import torch
import torch.distributed as dist
from torch import Tensor

from lockstep import _rendezvous
from lockstep._group import Group, Op, Work
from lockstep._native import Error


def _reducer_is_calling() -> bool:
    """Whether the caller's caller is DDP's C++ code, in the middle of a backward pass."""
    caller = sys._getframe(1).f_back
    from_cpp = caller is None or caller.f_code.co_name == "_engine_run_backward"
    return from_cpp and torch._C._current_autograd_node() is not None


class _Work(dist.Work):
    def __init__(self, works: Sequence[Work], outputs: Sequence[Tensor]) -> None:
        super().__init__()
        self._works, self._outputs = works, list(outputs)

    def is_completed(self) -> bool:
        return all(work.done() for work in self._works) and self.wait()

    def wait(self, timeout: timedelta | None = None) -> bool:
        deadline = time.monotonic() + timeout.total_seconds() if timeout else None
        for work in self._works:
            while deadline is not None and not work.done(0.01):
                if time.monotonic() > deadline:
                    raise Error(f"a collective did not end within the {timeout} that wait() was given.")
            work.result()
        return True

    def result(self) -> list[Tensor]:
        self.wait()
        return self._outputs

    def get_future(self) -> Any:
        future: Any = torch.futures.Future()
        if _reducer_is_calling():
            # It waits only after this callback, so its buckets travel while backward goes on.
            torch.autograd.Variable._execution_engine.queue_callback(lambda: future.set_result(self.result()))
        else:
            # Callbacks then run here, and collectives in them keep one order on all ranks.
            future.set_result(self.result())
        return future


def _all_of(parts: Iterable[_Work]) -> _Work:
    listed = list(parts)
    return _Work([work for part in listed for work in part._works], [one for part in listed for one in part._outputs])


def _flatten(tensors: Sequence[Tensor]) -> Tensor:
    parts = [tensor.detach().reshape(-1) for tensor in tensors]
    return parts[0] if len(parts) == 1 else torch.cat(parts)


def _fill(call: str, outputs: Sequence[Tensor], flat: Tensor) -> None:
    sizes = [output.numel() for output in outputs]
    if sum(sizes) != len(flat) or any(output.dtype != flat.dtype for output in outputs):
        raise Error(f"{call} got {len(flat)} values of {flat.dtype}, which don't fit its output of {sum(sizes)}.")
    for output, part in zip(outputs, flat.split(sizes) if outputs else (), strict=True):
        output.copy_(part.view(output.shape))


def _lacking(call: str) -> Callable[..., NoReturn]:
    def refuse(*_arguments: object, **_options: object) -> NoReturn:
        raise NotImplementedError(
            f"the back end lockstep has no {call}.\nCall it on a group from new_group(backend='gloo')."
        )

    return refuse


class ProcessGroup(dist.ProcessGroup):
    """Each method is what torch.distributed calls for the function that it names in errors."""

    def __init__(self, group: Group, owns_job: bool) -> None:
        super().__init__(group.rank, group.size)  # type: ignore[call-arg]
        self._group, self._owns_job = group, owns_job
        self._name = self._description = ""

    def allreduce(self, tensors: Sequence[Tensor], opts: Any = None) -> _Work:
        tensors = [tensors] if isinstance(tensors, Tensor) else tensors
        return _Work([self._reduce("all_reduce", tensor, opts) for tensor in tensors], tensors)

    def reduce(self, tensors: Sequence[Tensor], opts: Any) -> _Work:
        (tensor,) = tensors
        own = tensor if opts.rootRank == self._group.rank else tensor.detach().clone()
        return _Work([self._reduce(f"reduce to rank {opts.rootRank}", own, opts)], tensors)

    def reduce_scatter(self, outputs: Sequence[Tensor], inputs: Sequence[Sequence[Tensor]], opts: Any = None) -> _Work:
        (parts,) = inputs
        sizes = [part.numel() for part in parts]
        work = self._reduce("reduce_scatter", _flatten(parts).clone(), opts)
        work.then(lambda sums: _fill("reduce_scatter", outputs, sums.split(sizes)[self._group.rank]))
        return _Work([work], outputs)

    def reduce_scatter_single(self, output: Tensor, tensor: Tensor, opts: Any = None) -> _Work:
        flat = _flatten([tensor])
        return self.reduce_scatter([output], [flat.split(self._group.even_splits("reduce_scatter", flat))], opts)

    def broadcast(self, tensors: Sequence[Tensor], opts: Any = None) -> _Work:
        root = opts.rootRank if opts else 0
        return _Work([self._group.broadcast("broadcast", tensor, root) for tensor in tensors], tensors)

    def allgather(self, outputs: Sequence[Sequence[Tensor]], inputs: Sequence[Tensor], opts: Any = None) -> _Work:
        (parts,) = outputs
        return self._exchange("all_gather", inputs, (), parts, [part.numel() for part in parts])

    def all_gather_single(self, output: Tensor, tensor: Tensor, opts: Any = None) -> _Work:
        return self._exchange("all_gather_into_tensor", [tensor], (), [output], [tensor.numel()] * self._group.size)

    def gather(self, outputs: Sequence[Sequence[Tensor]], inputs: Sequence[Tensor], opts: Any) -> _Work:
        parts = outputs[0] if outputs else []
        expected = [part.numel() for part in parts] or [0] * self._group.size
        splits = self._only_at(opts.rootRank, inputs[0].numel())
        return self._exchange(f"gather to rank {opts.rootRank}", inputs, splits, parts, expected)

    def scatter(self, outputs: Sequence[Tensor], inputs: Sequence[Sequence[Tensor]], opts: Any) -> _Work:
        parts = inputs[0] if inputs else [outputs[0].new_empty(0)] * self._group.size
        expected = self._only_at(opts.rootRank, outputs[0].numel())
        splits = [part.numel() for part in parts]
        return self._exchange(f"scatter from rank {opts.rootRank}", parts, splits, outputs, expected)

    def alltoall(self, outputs: Sequence[Tensor], inputs: Sequence[Tensor], opts: Any = None) -> _Work:
        splits, expected = ([part.numel() for part in parts] for parts in (inputs, outputs))
        return self._exchange("all_to_all", inputs, splits, outputs, expected)

    def all_to_all_single(
        self, output: Tensor, tensor: Tensor, output_rows: Sequence[int], input_rows: Sequence[int], opts: Any = None
    ) -> _Work:
        def counts(whole: Tensor, rows: Sequence[int]) -> list[int]:
            return [n * whole.shape[1:].numel() for n in rows or self._group.even_splits("all_to_all_single", whole)]

        splits, expected = counts(tensor, input_rows), counts(output, output_rows)
        return self._exchange("all_to_all_single", [tensor], splits, [output], expected)

    def all_gather_single_coalesced(
        self, outputs: Sequence[Tensor], inputs: Sequence[Tensor], opts: Any = None
    ) -> _Work:
        return _all_of(self.all_gather_single(*pair, opts) for pair in zip(outputs, inputs, strict=True))

    def reduce_scatter_single_coalesced(
        self, outputs: Sequence[Tensor], inputs: Sequence[Tensor], opts: Any = None
    ) -> _Work:
        return _all_of(self.reduce_scatter_single(*pair, opts) for pair in zip(outputs, inputs, strict=True))

    def barrier(self, opts: Any = None) -> _Work:
        return _Work([self._group.barrier("barrier")], [])

    def shutdown(self) -> None:
        if not self._owns_job:
            return
        # In a `finally`, the other ranks may be anywhere.
        error = sys.exc_info()[1]
        if error is None or (isinstance(error, SystemExit) and not error.code):
            return self._group.leave()
        self._group.close(error)

    def abort(self) -> None:
        self._group.close(Error("the process group was aborted."))

    # Earlier versions of torch use these names.
    _allgather_base, _reduce_scatter_base, alltoall_base = all_gather_single, reduce_scatter_single, all_to_all_single
    allgather_into_tensor_coalesced = all_gather_single_coalesced
    reduce_scatter_tensor_coalesced = reduce_scatter_single_coalesced
    allreduce_coalesced = allreduce

    send = _lacking("send or isend")
    recv = recv_anysource = _lacking("recv or irecv")
    gather_single = _lacking("gather_single")
    allgather_coalesced = _lacking("all_gather_coalesced")
    _start_coalescing = _lacking("batch_isend_irecv or other coalescing")

    # torch keeps these in a C++ back end, which a group in Python does not have.
    def _get_backend(self, device: torch.device) -> SimpleNamespace:
        return SimpleNamespace(supports_splitting=False, supports_coalescing=False)

    @property
    def _device_types(self) -> list[torch.device]:
        if self not in dist.distributed_c10d._world.pg_map:
            return []  # While it makes a group with devices, torch 2.16 attaches a recorder that needs a C++ back end.
        return [torch.device("cpu"), *([torch.device("cuda")] if torch.cuda.is_available() else [])]

    def getBackendName(self) -> str:
        return _rendezvous.BACKEND

    def getGroupName(self) -> str:
        return self._name

    def setGroupName(self, name: str) -> None:
        self._name = name

    def getGroupDesc(self) -> str:
        return self._description

    def setGroupDesc(self, description: str) -> None:
        self._description = description

    def _reduce(self, call: str, tensor: Tensor, opts: Any) -> Work:
        op = opts.reduceOp.op.name if opts else "SUM"
        if op == "AVG" and (tensor.is_floating_point() or tensor.is_complex()):
            return self._group.all_reduce(f"{call} for a mean", tensor).then(lambda sums: sums.div_(self._group.size))
        if op not in Op.__members__:
            _lacking(f"{call} with ReduceOp.{op} for {tensor.dtype}")()
        return self._group.all_reduce(call, tensor, Op[op])

    def _only_at(self, root: int, count: int) -> list[int]:
        return [count if rank == root else 0 for rank in range(self._group.size)]

    def _exchange(
        self, call: str, inputs: Sequence[Tensor], splits: Sequence[int], outputs: Sequence[Tensor], expected: list[int]
    ) -> _Work:
        work = self._group.exchange(call, _flatten(inputs), splits)
        received = work.received

        def deliver(flat: Tensor) -> None:
            if list(received) != expected:
                raise Error(f"{call} got {list(received)} values from the ranks, but its output is for {expected}.")
            _fill(call, outputs, flat)

        return _Work([work.then(deliver)], outputs)


def _create(options: Any, _backend_options: object) -> ProcessGroup:
    ranks, world = list(options.global_ranks_in_group), dist.group.WORLD
    if isinstance(world, ProcessGroup) and ranks == list(range(world.size())):
        return ProcessGroup(world._group, owns_job=False)
    group = _rendezvous.join(
        options.store, options.group_rank, options.group_size, options.timeout, is_part=bool(ranks)
    )
    return ProcessGroup(group, owns_job=True)


@functools.cache
def register() -> None:
    """Runs at `import lockstep`, and is the entry point by which newer versions of torch find the back end."""
    # Under torch.compile(DistributedDataParallel(...)), Dynamo would follow the reducer into these.
    for kind, names in ((ProcessGroup, ("allreduce", "broadcast")), (_Work, ("wait", "result"))):
        for name in names:
            setattr(kind, name, torch._disable_dynamo(getattr(kind, name)))
    dist.Backend.register_backend(_rendezvous.BACKEND, _create, extended_api=True, devices=["cpu", "cuda"])
    _rendezvous.take_over_env_rendezvous()
