"""lockstep.Run: a program's own loop, led by the C++ engine."""

import ctypes
import operator
import os
import sys
import weakref
from collections.abc import Callable, Iterator, Mapping
from ctypes import byref, c_double, c_int64, c_uint64, c_void_p
from pathlib import Path
from types import TracebackType
from typing import Any, Literal, NoReturn

import torch
from torch import nn

from lockstep import _native
from lockstep._batches import Batches, Collate, Place, follow_torch_seed
from lockstep._module import note_slow_dropout
from lockstep._native import Error
from lockstep._program import Program, name_each
from lockstep._upload import Uploader


def _abandon(handle: c_void_p, _program_that_it_calls: Program, owner: int) -> None:
    if os.getpid() == owner:  # Not in a fork.
        error = _native.fatal_exception()
        _native.flush_output()
        _native.run_destroy(handle, _native.describe(error) if error else None)


class Run:
    """Trains any module to the same bits on any number of processes up to `replicas`, and keeps a run folder.

        run = lockstep.Run(model, optimizer, replicas=4, seed=0, out="runs/mine")
        for step in run.steps(dataset, batch_size=32, epochs=10):
            for x, y in step:
                run.backward(loss_of(model(x), y))
            optimizer.step()
        run.finish()

    All ranks make the same calls in the same order, from one thread. Any call may raise Error.
    """

    __module__ = "lockstep"
    # A Run whose loop over steps has ended or was left, as by an error in a notebook's cell. The next Run closes it.
    _idle: "weakref.WeakSet[Run]" = weakref.WeakSet()

    def __init__(
        self,
        model: nn.Module,
        optimizer: torch.optim.Optimizer,
        *,
        replicas: int = 1,
        seed: int = 0,
        out: str | os.PathLike[str] | None = None,
        state: object = None,
        settings: Mapping[str, object] | None = None,
        name: str | None = None,
        device: Literal["cpu", "cuda", "auto"] | None = None,
        comm: str = "auto",
        strategy: Literal["ddp", "horovod"] = "ddp",
        reduction: Literal["ordered", "native"] = "ordered",
        compression: Literal["none", "fp16"] = "none",
        threads: int = 1,
        deterministic: bool = True,
        checkpoint_every: int = 0,
        keep_checkpoints: int = 3,
        bucket_mb: float = 25,
        fusion_threshold_mb: float = 128,
        cycle_time_ms: float = 1,
        interface: str = "",
        timeout: float = 120,
        quiet: bool = False,
        audit: float = 0,
    ) -> None:
        """Blocks until all ranks have come, gives them rank 0's module, and sets torch's thread count.

        `state` is what else checkpoints hold: one thing that `keep` takes, a list of them, or a dict of them by name.
        `settings` names whatever else defines the experiment; a run doesn't go on with other values. Without `device`,
        the run takes the module's kind. The rest mean what the settings of the same names mean to `lockstep train`.
        """
        if not isinstance(model, nn.Module) or not isinstance(optimizer, torch.optim.Optimizer):
            given = f"{type(model).__name__} and {type(optimizer).__name__}"
            raise TypeError(f"Run takes an nn.Module and a torch.optim.Optimizer, not {given}.")
        script = Path(sys.argv[0]).stem if Path(sys.argv[0]).is_file() else "python"
        options = {
            "replicas": replicas,
            "seed": seed,
            "name": name or script,
            "device": device or ("cuda" if any(parameter.is_cuda for parameter in model.parameters()) else "cpu"),
            "comm": comm,
            "strategy": strategy,
            "reduction": reduction,
            "compression": compression,
            "threads": threads,
            "deterministic": deterministic,
            "checkpoint_every": checkpoint_every,
            "keep_checkpoints": keep_checkpoints,
            "bucket_mb": bucket_mb,
            "fusion_threshold_mb": fusion_threshold_mb,
            "cycle_time_ms": cycle_time_ms,
            "interface": interface,
            "timeout": timeout,
            "audit": audit,
        }
        about = {"name": script, "out": os.fspath(out or ""), "quiet": bool(quiet)}
        while Run._idle:
            Run._idle.pop()._close(None)
        program, handle = Program(model, optimizer), c_void_p()
        lists = [_native.texts(values) for values in (about, options, settings or {})]
        _native.interruptibly(lambda: _native.run_join(*lists, program.callback, byref(handle)))
        self._program, self._handle = program, handle
        self._closer = weakref.finalize(self, _abandon, handle, program, os.getpid())
        self._in_call = False
        self._replica: int | None = None  # Inside the loop over replicas.
        self._hooks: list[Any] = []
        self._compiler: Any = None

        self._call(_native.run_start)
        self._read_placement()
        self.device = program.device
        self._upload = Uploader(self.device)
        if deterministic or self.device.type == "cpu":
            from lockstep import _compiler  # It imports Dynamo, which `import lockstep` should not wait for.

            self._compiler = _compiler.CompilerGuard()
            weakref.finalize(self, self._compiler.close)
        if self.device.type == "cuda" and self.rank == 0 and not quiet:
            note_slow_dropout(model)
        for key, kept in [*program.built_in_state().items(), *name_each(state).items()]:
            self.keep(key, kept)

    def keep(self, name: str, kept: object) -> None:
        """Adds to the checkpoints anything with a state_dict, or a tensor, a torch.Generator, a dict or a list.

        Call it before `steps`, which restores all ranks, in place, from what rank 0 saved.
        """
        self._call(_native.run_keep, os.fsencode(name))
        self._program.kept[name] = kept
        if isinstance(kept, torch.optim.Optimizer):
            this = weakref.proxy(self)
            self._hooks.append(kept.register_step_pre_hook(lambda optimizer, *_: Run._before_update(this, optimizer)))
            weakref.finalize(self, self._hooks[-1].remove)

    def steps(
        self,
        dataset: Any,
        *,
        batch_size: int = 32,
        epochs: int = 1,
        steps_per_epoch: int = 0,
        reshuffle: bool = True,
        collate_fn: Collate | None = None,
        num_workers: int = 0,
    ) -> Iterator["Step"]:
        """The steps that are left after the last checkpoint in `out`, in the order of DistributedSampler.

        `dataset` is a map-style data set, or a count, for which a batch is its row numbers. `batch_size` is that of one
        replica. Call it once. Until the loop ends, SIGTERM, SIGINT, SIGUSR1 and SIGUSR2 write a checkpoint and then
        take their usual course.
        """
        batches, planned = Batches(dataset, collate_fn), c_int64()
        lengths = [operator.index(length) for length in (batches.count, batch_size, epochs, steps_per_epoch)]
        self._meet("steps")
        self._call(_native.run_begin, *lengths, reshuffle, byref(planned))
        return self._loop(batches, planned.value, epochs, num_workers)

    def backward(self, loss: torch.Tensor, weight: float | torch.Tensor | None = None, *, scaler: Any = None) -> None:
        """In place of zero_grad() and loss.backward(), once for each replica.

        The step's loss is the mean of all that its replicas give, each by its `weight`, such as the tokens it is a mean
        of. Without one, that is the number of rows. A GradScaler given as `scaler` scales the gradients.
        """
        self._backward(loss, weight, scaler, last_batch=True)

    def accumulate(self, loss: torch.Tensor, weight: float | torch.Tensor, *, scaler: Any = None) -> None:
        """The same for each part of a replica's batch but the last, where the whole is too large for memory."""
        self._backward(loss, weight, scaler, last_batch=False)

    def log(self, name: str, value: float | torch.Tensor) -> None:
        """Logs a figure with the current step: the mean over the replicas that give one, or else rank 0's value."""
        self._call(_native.run_log, _native.entries({name: _native.lazy_number(value)}))

    def evaluate(
        self,
        dataset: Any,
        test: Callable[[Any], Mapping[str, Any]],
        *,
        batch_size: int = 256,
        collate_fn: Collate | None = None,
    ) -> dict[str, float]:
        """Has one rank call `test` for each batch, with replica 0's buffers, in eval mode and without gradients.

        `test` returns its batch's means. They are averaged by the rows, or by the figure "weight" if there is one, and
        then logged and returned on all ranks.
        """
        batches, means, tensors = Batches(dataset, collate_fn), _native.Entries(), self._program.tensors

        def test_rows(rows: list[int]) -> Mapping[str, Any]:
            follow_torch_seed()
            figures = test(self._upload(batches.read(rows)))
            tensors.restore_buffers()
            return figures

        self._check(tensors.restore_buffers)
        self._program.test = test_rows
        try:
            with tensors.eval_mode():
                self._call(_native.run_evaluate, batches.count, operator.index(batch_size), byref(means))
        finally:
            self._program.test = None
        follow_torch_seed()
        return _native.numbers(means)

    def finish(self) -> None:
        """Writes the final weights and leaves the job. The module is then a plain one, with replica 0's buffers."""
        self._check(self._program.tensors.restore_buffers)
        self._report_doubt()
        self._meet("finish")
        self._call(_native.run_finish)
        self._close(None)

    def __enter__(self) -> "Run":
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: TracebackType | None) -> None:
        """Finishes the run, or after an exception fails it on all ranks."""
        if error is not None:
            self._close(error)
        elif self._closer.alive:
            self.finish()

    def _call(self, function: Callable[..., None], *arguments: object) -> None:
        if self._in_call:
            raise Error("a function that Run calls can't call it in turn.")
        if not self._closer.alive:
            raise Error("this Run has finished or failed.")
        self._in_call = True
        try:
            function(self._handle, *arguments)
        except BaseException as error:
            # Autograd leaves the exception of a Python hook set, which Python then wraps.
            cause = self._program.raised or (error.__cause__ if isinstance(error, SystemError) else None)
            self._fail(cause or error)
        finally:
            self._in_call = False

    def _check(self, check: Callable[[], None]) -> None:
        try:
            check()
        except Error as error:
            self._fail(error)

    def _fail(self, error: BaseException) -> NoReturn:
        self._close(error)
        raise error from error.__cause__

    def _close(self, error: BaseException | None) -> None:
        for hook in self._hooks:
            hook.remove()
        if self._compiler is not None:
            self._compiler.close()
        if self._closer.detach():
            _native.run_destroy(self._handle, _native.describe(error) if error else None)

    def _meet(self, call: str) -> None:
        """Ctrl-C can end this wait for slow ranks, and the call that follows then has none."""

        def meet(handle: c_void_p) -> None:
            _native.interruptibly(
                lambda: _native.run_meet(handle, call.encode()), lambda why: _native.run_interrupt(handle, why)
            )

        _native.flush_output()
        self._call(meet)

    def _backward(self, loss: torch.Tensor, weight: float | torch.Tensor | None, scaler: Any, last_batch: bool) -> None:
        if not isinstance(loss, torch.Tensor):
            raise TypeError(f"the loss must be a tensor, not a {type(loss).__name__}.")
        if scaler is not None and loss.requires_grad:
            # The hook leaves the logged loss unscaled, and the first call sets the scaler up on this thread.
            scaler.scale(loss.detach())
            loss = loss.float().clone()
            loss.register_hook(scaler.scale)
        given = None if weight is None else _native.entries({"weight": _native.lazy_number(weight)})
        self._call(_native.run_backward, loss._cdata, given, last_batch)

    def _before_update(self, optimizer: torch.optim.Optimizer) -> None:
        if self._replica is not None:
            mistake = "optimizer.step() was called inside the loop over a step's replicas, which have no mean yet."
            self._fail(Error(mistake + "\nCall it after that loop."))
        if isinstance(optimizer, torch.optim.SparseAdam):  # The mean is dense.
            for parameter in (one for group in optimizer.param_groups for one in group["params"]):
                if parameter.grad is not None:
                    parameter.grad = parameter.grad.to_sparse(1)

    def _report_doubt(self) -> None:
        if self._compiler is not None and (doubt := self._compiler.take_doubt()):
            self._call(_native.run_disclaim, os.fsencode(doubt))

    def _read_placement(self) -> None:
        """In an elastic run it changes as workers come and go, but rank 0 stays."""
        numbers = (c_int64 * 4)()
        self._call(_native.run_placement, numbers)
        self.rank: int = numbers[0]
        self.size: int = numbers[1]
        self._replicas = range(numbers[2], numbers[3])

    def _place(self, index: int, replica: int) -> Place:
        rows, count, seed = ctypes.POINTER(c_int64)(), c_int64(), c_uint64()
        self._call(_native.run_batch, index, replica, byref(rows), byref(count), byref(seed))
        return seed.value, rows[: count.value]

    def _places(self, steps: range, replicas: range) -> Iterator[Place]:
        return (self._place(index, replica) for index in steps for replica in replicas)

    def _next_step(self) -> int:
        index = c_int64()
        self._check(self._program.tensors.restore_buffers)
        self._report_doubt()
        self._call(_native.run_next_step, byref(index))
        self._read_placement()
        follow_torch_seed()
        return index.value

    def _loop(self, batches: Batches, steps_per_epoch: int, epochs: int, workers: int) -> Iterator["Step"]:
        try:
            ahead: Iterator[Any] = iter(())
            read_ahead_for = range(0)
            while (index := self._next_step()) >= 0:
                if workers and read_ahead_for != self._replicas:
                    read_ahead_for = self._replicas
                    to_come = range(index, epochs * steps_per_epoch)
                    ahead = batches.read_ahead(self._places(to_come, read_ahead_for), workers)
                    follow_torch_seed()  # Starting processes draws from `random`.
                yield Step(self, index, steps_per_epoch, batches, {one: next(ahead) for one in read_ahead_for})
        finally:
            if self._closer.alive:
                Run._idle.add(self)
                _native.run_release_signals(self._handle)

    def _pass(self, index: int, batches: Batches, ready: dict[int, Any]) -> Iterator[Any]:
        tensors = self._program.tensors
        self._check(tensors.check_parameters)
        self._check(tensors.restore_buffers)
        self._call(_native.run_begin_pass)
        replica = c_int64()
        while True:
            self._call(_native.run_next_replica, byref(replica))
            if replica.value < 0:
                break
            if replica.value in ready:
                batch = ready.pop(replica.value)  # The program may change it, so another pass reads it anew.
            else:
                batch = batches[self._place(index, replica.value)]
                self._call(_native.run_reseed_replica)  # Its random numbers must not depend on who reads its batch.
            follow_torch_seed()
            self._replica = replica.value
            yield self._upload(batch)
            self._check(tensors.restore_buffers)
        self._replica = None
        follow_torch_seed()


class Step:
    """One step of a Run. A loop over it takes this process's replicas in turn, and gives each one's batch.

    In its body the module has that replica's buffers and random state. When it ends, the parameters have the gradients
    of the mean loss. It may be run again, as LBFGS does. An audit adds other processes' replicas to the loop, and it
    starts over when an elastic run loses a worker.
    """

    __module__ = "lockstep"

    def __init__(self, run: Run, index: int, steps_per_epoch: int, batches: Batches, ready: dict[int, Any]) -> None:
        self.index = index  # From 0, through all epochs.
        self.epoch = index // steps_per_epoch  # From 0.
        self.ends_epoch = (index + 1) % steps_per_epoch == 0
        self._run, self._batches, self._ready = run, batches, ready

    def __iter__(self) -> Iterator[Any]:
        return self._run._pass(self.index, self._batches, self._ready)

    @property
    def replica(self) -> int:
        """The current one among all, inside the loop over replicas."""
        if self._run._replica is None:
            raise Error("a step has a current replica only inside the loop over its replicas.")
        return self._run._replica

    def loss(self) -> float:
        """The mean loss over all replicas, after the loop over them. All ranks must ask."""
        loss = c_double()
        self._run._call(_native.run_step_loss, byref(loss))
        return loss.value
