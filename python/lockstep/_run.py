"""lockstep.Run: a program's own loop, led by the C++ engine."""

import contextlib
import ctypes
import operator
import os
import sys
import weakref
from collections.abc import Callable, Iterator, Mapping, Sequence
from ctypes import byref, c_double, c_int64, c_uint64, c_void_p
from pathlib import Path
from types import TracebackType
from typing import Any, Literal, NoReturn

import torch
from torch import nn

from lockstep import _evaluation, _native, _seed, _sync_batchnorm
from lockstep._batches import Batches, Collate, Place, ReadAhead
from lockstep._description import digest_of_data
from lockstep._found import Found
from lockstep._kept import name_each
from lockstep._module import note_slow_dropout
from lockstep._native import Error
from lockstep._program import FOUND, Program
from lockstep._updates import Updates
from lockstep._upload import Uploader
from lockstep._variables import Variables
from lockstep._watch import TurnWatch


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
        optimizer: torch.optim.Optimizer | Sequence[torch.optim.Optimizer],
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

        Checkpoints hold the module with its optimizers, schedulers, gradient scalers and copies, such as a moving
        average. `state` is what else they hold: one thing that `keep` takes, a list of them, or a dict of them by name.
        `settings` names whatever else defines the experiment; a run doesn't go on with other values. Without `device`,
        the run takes the module's kind. The rest mean what the settings of the same names mean to `lockstep train`.
        """
        optimizers: list[Any] = list(optimizer) if isinstance(optimizer, list | tuple) and optimizer else [optimizer]
        if not isinstance(model, nn.Module) or not all(isinstance(one, torch.optim.Optimizer) for one in optimizers):
            given = f"{type(model).__name__} and {type(optimizer).__name__}"
            raise TypeError(f"Run takes an nn.Module and one or more of torch.optim.Optimizer, not {given}.")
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
        syncs = replicas > 1 and _sync_batchnorm.is_in(model)
        about = {"name": script, "out": os.fspath(out or ""), "quiet": bool(quiet), "sync_batchnorm": syncs}
        while Run._idle:
            Run._idle.pop()._close(None)
        program, handle = Program(model, optimizers), c_void_p()
        lists = [_native.texts(values) for values in (about, options, settings or {})]
        _native.interruptibly(lambda: _native.run_join(*lists, *program.callbacks, byref(handle)))
        self._program, self._handle = program, handle
        self._closer = weakref.finalize(self, _abandon, handle, program, os.getpid())
        self._in_call = False
        self._replica: int | None = None  # Inside the loop over replicas.
        self._quiet = quiet
        self._notes: set[str] = set()
        self._doubts: list[str] = []
        self._compiler: Any = None
        self._updates: Updates | None = None
        self._turn_was_watched = False
        self._undo = contextlib.ExitStack()  # Of what the run has changed in torch.
        weakref.finalize(self, self._undo.close)

        self._call(_native.run_start)
        self._read_placement()
        self.device = program.device
        self._upload = Uploader(self.device)
        if deterministic or self.device.type == "cpu":
            from lockstep import _compiler  # It imports Dynamo, which `import lockstep` should not wait for.

            self._compiler = _compiler.CompilerGuard()
            self._undo.callback(self._compiler.close)
        if syncs:
            this = weakref.proxy(self)
            stack, in_turn = (lambda value: this._stack(value)), (lambda: this._replica is not None)
            self._undo.callback(_sync_batchnorm.take_over(stack, self.rank, in_turn))
        if seed != 0 and torch.initial_seed() == _seed.DEFAULT_SEED:
            self._note(
                f"`seed` came too late for the first weights. To vary them, call torch.manual_seed({seed}) first."
            )
        if self.device.type == "cuda" and self.rank == 0 and not quiet:
            note_slow_dropout(model)
        for key, kept in [*program.built_in_state().items(), *name_each(state).items()]:
            self.keep(key, kept)
        self._generators = _seed.Generators({})

    def keep(self, name: str, kept: object) -> None:
        """Adds to the checkpoints anything with a state_dict, or a tensor, a torch.Generator, a dict or a list.

        Call it before `steps`, which restores all ranks, in place, from what rank 0 saved.
        """
        self._call(_native.run_keep, os.fsencode(name))
        self._program.kept[name] = kept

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
        batches, planned = self._batches(dataset, collate_fn), c_int64()
        lengths = [operator.index(length) for length in (batches.count, batch_size, epochs, steps_per_epoch)]
        digest = digest_of_data(batches, batch_size)
        if digest != digest_of_data(batches, batch_size):
            digest = ""
            self._doubts.append(
                "The data set gives other samples each time it is asked for the same ones, so it has a counter, a "
                "stream or a generator that Lockstep can't seed."
            )
        if self._updates is None:
            self._check(self._find_state)
            self._program.kept[FOUND].add("variables", Variables(sys._getframe(1), dataset, self._doubts.append))
        self._meet("steps")
        self._call(_native.run_begin, *lengths, reshuffle, digest.encode(), byref(planned))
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
        means = _native.Entries()
        self._map(_native.run_evaluate, self._batches(dataset, collate_fn), test, batch_size, byref(means))
        return _native.numbers(means)

    def predict(
        self, dataset: Any, function: Callable[[Any], Any], *, batch_size: int = 256, collate_fn: Collate | None = None
    ) -> Any:
        """Gives all ranks the outputs of `function` for each sample, in the data set's order and on the CPU.

        It is called as `evaluate` calls its test. It returns a tensor, an array or a list with a row for each sample of
        its batch, or a tuple or dict of those.
        """
        start, size = c_void_p(), c_int64()
        batches = self._batches(dataset, collate_fn)
        self._map(_native.run_predict, batches, function, batch_size, byref(start), byref(size))
        return _evaluation.join_outputs(bytes((ctypes.c_char * size.value).from_address(start.value or 0)))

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

    def _check(self, check: Callable[[], object]) -> None:
        try:
            check()
        except Error as error:
            self._fail(error)

    def _fail(self, error: BaseException) -> NoReturn:
        self._close(error)
        raise error from error.__cause__

    def _close(self, error: BaseException | None) -> None:
        self._undo.close()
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

    def _batches(self, dataset: Any, collate_fn: Collate | None) -> Batches:
        return Batches(dataset, collate_fn, spared=self._program.kept.values())

    def _find_state(self) -> None:
        program, this = self._program, weakref.proxy(self)
        found = Found(program.tensors, program.kept, self._doubts.append)
        self._generators = _seed.Generators({"the module": program.model}, spared=program.kept.values())
        self._updates = Updates(program.tensors, found, lambda error: this._fail(error), self._doubts.append)
        self._undo.callback(self._updates.close)
        self.keep(FOUND, found)

    def _map(
        self, call: Callable[..., None], batches: Batches, function: Callable[[Any], Any], batch_size: int, *out: object
    ) -> None:
        def work(rows: list[int]) -> Any:
            batches.generators.follow_torch_seed()
            batch = self._upload(batches.read(rows))
            self._generators.follow_own_seeds()
            result = function(batch)
            self._end_turn()
            return result

        program, tallies = self._program, _evaluation.Tallies(function) if self.size > 1 else None
        self._check(program.tensors.restore_buffers)
        program.work, program.needs_all_batches = work, tallies.need_all_batches if tallies else bool
        try:
            with program.tensors.eval_mode():
                self._call(call, batches.count, operator.index(batch_size), *out)
        finally:
            program.work, program.needs_all_batches = None, bool
        self._generators.follow_torch_seed()
        if tallies is not None:
            self._check(tallies.check_at_end)
            if tallies.needed_by:
                self._note(
                    f"every rank tests all batches, so that `{tallies.needed_by}` gets them. run.predict is faster."
                )

    def _stack(self, value: torch.Tensor) -> torch.Tensor:
        value, stacked = value.detach(), value.new_empty((self.size, *value.shape))
        _native.run_stack(self._handle, value._cdata, stacked._cdata)
        return stacked

    def _note(self, text: str) -> None:
        if self.rank == 0 and not self._quiet and text not in self._notes:
            self._notes.add(text)
            print(f"note: {text}", file=sys.stderr)

    def _end_turn(self) -> None:
        if companion := self._program.tensors.restore_buffers():
            self._doubts.append(
                f"The attribute {companion} changes along with a buffer. Each replica has its own buffers, but those "
                "of a process share plain attributes. Make it a buffer too, or give both their final values at first."
            )

    def _end_watched_turn(self, watch: TurnWatch) -> None:
        self._program.suspects = watch.changes()
        if stream := watch.read_stream():
            self._doubts.append(
                f"The loop over replicas reads from {stream}, of which each process has its own, and which no "
                "checkpoint holds. Give the data set to run.steps."
            )

    def _report_doubt(self) -> None:
        if self._compiler is not None and (doubt := self._compiler.take_doubt()):
            self._doubts.append(doubt)
        if self._doubts:
            self._call(_native.run_disclaim, os.fsencode(self._doubts[0]))
            self._doubts.clear()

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

    def _next_step(self) -> int:
        index = c_int64()
        self._check(self._program.tensors.restore_buffers)
        self._report_doubt()
        self._call(_native.run_next_step, byref(index))
        self._read_placement()
        self._generators.follow_torch_seed()
        return index.value

    def _loop(self, batches: Batches, steps_per_epoch: int, epochs: int, workers: int) -> Iterator["Step"]:
        def places(first: int, replicas: range) -> Iterator[Place]:
            return (self._place(index, one) for index in range(first, epochs * steps_per_epoch) for one in replicas)

        ahead = ReadAhead(batches, workers, places) if workers else None
        try:
            while (index := self._next_step()) >= 0:
                yield Step(self, index, steps_per_epoch, batches, ahead)
                if index == 0:
                    self._program.kept[FOUND].check_twins()
        finally:
            if ahead is not None:
                ahead.close()
            if self._closer.alive:
                Run._idle.add(self)
                _native.run_release_signals(self._handle)

    def _pass(self, index: int, batches: Batches, ahead: ReadAhead | None) -> Iterator[Any]:
        tensors, updates, found = self._program.tensors, self._updates, self._program.kept[FOUND]
        assert updates is not None
        self._check(tensors.check_parameters)
        self._check(tensors.restore_buffers)
        ready = ahead.take(index, self._replicas) if ahead else {}
        self._call(_native.run_begin_pass, updates.begin_pass())
        replica = c_int64()
        while True:
            self._call(_native.run_next_replica, byref(replica))
            if replica.value < 0:
                break
            if replica.value in ready:
                batch = ready.pop(replica.value)  # The program may change it, so another turn reads it anew.
            else:
                batch = batches[self._place(index, replica.value)]
                self._call(_native.run_reseed_replica)  # Its random numbers must not depend on who reads its batch.
            self._generators.follow_torch_seed()
            self._replica, updates.in_turn = replica.value, True
            batch = self._upload(batch)
            watch = TurnWatch(found.modules, found.streams) if index == 0 and not self._turn_was_watched else None
            found.streams.clear()
            yield batch
            if watch is not None:
                self._turn_was_watched = True
                self._end_watched_turn(watch)
            self._check(self._end_turn)
        self._replica, updates.in_turn = None, False
        self._generators.follow_torch_seed()


class Step:
    """One step of a Run. A loop over it takes this process's replicas in turn, and gives each one's batch.

    In its body the module has that replica's buffers and random state. When it ends, the parameters have the gradients
    of the mean loss. It may be run again, and then draws new random numbers, except within one step of an optimizer
    such as LBFGS. An audit and the run's test of itself add replicas to the loop that don't count, and it starts over
    when an elastic run loses a worker.
    """

    __module__ = "lockstep"

    def __init__(self, run: Run, index: int, steps_per_epoch: int, batches: Batches, ahead: ReadAhead | None) -> None:
        self.index = index  # From 0, through all epochs.
        self.epoch = index // steps_per_epoch  # From 0.
        self.ends_epoch = (index + 1) % steps_per_epoch == 0
        self._run, self._batches, self._ahead = run, batches, ahead

    def __iter__(self) -> Iterator[Any]:
        ahead, self._ahead = self._ahead, None  # A later pass reads its batches itself.
        return self._run._pass(self.index, self._batches, ahead)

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
