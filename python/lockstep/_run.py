"""lockstep.Run: a program's own loop, led by the C++ engine."""

import contextlib
import functools
import operator
import os
import sys
import weakref
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from ctypes import POINTER, byref, c_bool, c_double, c_int64, c_uint64, c_void_p
from pathlib import Path
from types import TracebackType
from typing import Any, Literal, NamedTuple, NoReturn

import torch
from torch import nn
from torch.utils.data import IterableDataset
from typing_extensions import Unpack

from lockstep import _evaluation, _feed, _native, _seed, _state, _sync_batchnorm
from lockstep._batches import Batches, Collate, Place
from lockstep._description import digest_of_data
from lockstep._feed import Feed, Round
from lockstep._found import Found
from lockstep._kept import name_each
from lockstep._module import note_slow_dropout
from lockstep._native import Error
from lockstep._options import Options, check_are_known
from lockstep._program import FOUND, Program
from lockstep._stream import Streamed
from lockstep._updates import Updates
from lockstep._upload import Uploader
from lockstep._variables import Variables
from lockstep._watch import TurnWatch

DEFAULT_BATCH_SIZE = 32


def _abandon(handle: c_void_p, _program_that_it_calls: Program, owner: int) -> None:
    if os.getpid() == owner:  # Not in a fork.
        error = _native.fatal_exception()
        _native.flush_output()
        _native.run_destroy(handle, _native.describe(error) if error else None)


def script_name() -> str:
    return Path(sys.argv[0]).stem if Path(sys.argv[0]).is_file() else "python"


class Turn(NamedTuple):
    replica: int
    counts: bool  # An audit's and the self-test's don't.
    size: int | None  # Of its batch, where the engine doesn't know it.


class _Bookmark:
    """Keeps a stream's place in the checkpoints."""

    def __init__(self, feed: Feed) -> None:
        self._feed = feed
        self._state: object = None
        self.next_round: tuple[int, int] | None = None

    def gather(self) -> None:
        if self.next_round is not None:
            self._state = self._feed.state_at(*self.next_round)

    def state_dict(self) -> object:
        return self._state

    def load_state_dict(self, state: object) -> None:
        self._state, self.next_round = state, None
        if state is not None:
            self._feed.restore(state)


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
        quiet: bool = False,
        **options: Unpack[Options],
    ) -> None:
        """Blocks until all ranks have come, gives them rank 0's module, and sets torch's thread count.

        Checkpoints hold the module with its optimizers, schedulers, gradient scalers and copies, such as a moving
        average. `state` is what else they hold: one thing that `keep` takes, a list of them, or a dict of them by name.
        `settings` names whatever else defines the experiment; a run doesn't go on with other values. Without `device`,
        the run takes the module's kind. The other options are the settings of `lockstep train` of the same names: comm,
        strategy, reduction, compression, threads, deterministic, checkpoint_every, keep_checkpoints, bucket_mb,
        fusion_threshold_mb, cycle_time_ms, interface, timeout and audit.
        """
        optimizers: list[Any] = list(optimizer) if isinstance(optimizer, list | tuple) and optimizer else [optimizer]
        if not isinstance(model, nn.Module) or not all(isinstance(one, torch.optim.Optimizer) for one in optimizers):
            given = f"{type(model).__name__} and {type(optimizer).__name__}"
            raise TypeError(f"Run takes an nn.Module and one or more of torch.optim.Optimizer, not {given}.")
        check_are_known(options)
        chosen = {"replicas": replicas, "seed": seed, "name": name, "device": device, **options}
        self._start(model, optimizers, {"out": os.fspath(out or ""), "quiet": bool(quiet)}, chosen, settings or {}, {})
        for key, kept in [*self._program.built_in_state().items(), *name_each(state).items()]:
            self.keep(key, kept)

    def _start(
        self,
        model: nn.Module,
        optimizers: list[Any],
        about: dict[str, Any],
        options: dict[str, Any],
        settings: Mapping[str, object],
        variables: Mapping[str, object],
    ) -> None:
        """The last four are as for lockstep_run_join."""
        on_gpu = any(parameter.is_cuda for parameter in model.parameters())
        options |= {"name": options.get("name") or script_name()}
        options |= {"device": options.get("device") or ("cuda" if on_gpu else "cpu")}
        self._replica_count, self._seed, quiet = options["replicas"], options["seed"], about["quiet"]
        syncs = self._replica_count > 1 and _sync_batchnorm.is_in(model)
        about |= {"name": script_name(), "sync_batchnorm": syncs}
        while Run._idle:
            Run._idle.pop()._close(None)
        program, handle = Program(model, optimizers), c_void_p()
        lists = [_native.texts(values) for values in (about, options, settings, variables)]
        _native.interruptibly(lambda: _native.run_join(*lists, *program.callbacks, byref(handle)))
        self._program, self._handle = program, handle
        self._closer = weakref.finalize(self, _abandon, handle, program, os.getpid())
        self._in_call = False
        self._turn: Turn | None = None  # Inside the loop over replicas.
        self._quiet = quiet
        self._notes: set[str] = set()
        self._doubts: list[str] = []
        self._compiler: Any = None
        self._updates: Updates | None = None
        self._turn_watch: Callable[[], TurnWatch] | None = None  # Until a turn has been watched.
        self._undo = contextlib.ExitStack()  # Of what the run has changed in torch.
        weakref.finalize(self, self._undo.close)

        self._call(_native.run_start)
        self._read_placement()
        self.device = program.device
        self._upload = Uploader(self.device)
        if options.get("deterministic", True) or self.device.type == "cpu":
            from lockstep import _compiler  # It imports Dynamo, which `import lockstep` should not wait for.

            self._compiler = _compiler.CompilerGuard()
            self._undo.callback(self._compiler.close)
        if syncs:
            this = weakref.proxy(self)
            stack, in_turn = (lambda value: this._stack(value)), (lambda: this._turn is not None)
            self._undo.callback(_sync_batchnorm.take_over(stack, self.rank, in_turn))
        if self._seed != 0 and torch.initial_seed() == _seed.DEFAULT_SEED:
            self._note(
                f"`seed` came too late for the first weights. To vary them, call torch.manual_seed({self._seed}) first."
            )
        if self.device.type == "cuda" and self.rank == 0 and not quiet:
            note_slow_dropout(model)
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
        batch_size: int | None = None,
        epochs: int | None = None,
        max_steps: int = 0,
        steps_per_epoch: int = 0,
        reshuffle: bool = True,
        sampler: Iterable[Any] | None = None,
        batch_sampler: Iterable[Any] | None = None,
        collate_fn: Collate | None = None,
        num_workers: int = 0,
    ) -> Iterator["Step"]:
        """The steps that are left after the last checkpoint in `out`.

        `dataset` is a map-style data set, an IterableDataset, or a count, for which a batch is its row numbers.
        `batch_size` is that of one replica, by default 32. The samples come in the order of DistributedSampler, unless
        a `sampler` or `batch_sampler` gives that of all replicas. The run ends after `epochs` or `max_steps`, and with
        neither after one epoch. Call it once. Until the loop ends, SIGTERM, SIGINT, SIGUSR1 and SIGUSR2 write a
        checkpoint and then take their usual course.
        """
        this, is_stream = weakref.proxy(self), isinstance(dataset, IterableDataset)
        if is_stream and (sampler is not None or batch_sampler is not None or steps_per_epoch):
            raise TypeError("a stream has its own order and epochs, so it takes no sampler and no steps_per_epoch.")
        if batch_sampler is not None and (sampler is not None or batch_size is not None):
            raise TypeError("a batch_sampler takes the place of sampler and batch_size.")
        epochs = max(max_steps, 1) if epochs is None else epochs
        size = operator.index(DEFAULT_BATCH_SIZE if batch_size is None else batch_size)
        lengths = {"epochs": epochs, "max_steps": max_steps, "steps_per_epoch": steps_per_epoch, "reshuffle": reshuffle}
        readers = _feed.Readers(
            self._seed, self._replica_count, num_workers, lambda: this._replicas, lambda own: this._all_gather(own)
        )
        feed: Feed | None = None
        batches = None if is_stream else self._batches(dataset, collate_fn)
        if batches is None:
            feed = Streamed(dataset, readers, size, collate_fn, reshuffle=reshuffle)
        elif sampler is not None or batch_sampler is not None:
            orders = _feed.Orders(sampler if batch_sampler is None else batch_sampler, self._seed)
            group = functools.partial(_feed.in_batches, size=size) if batch_sampler is None else list
            size = size if batch_sampler is None else max(map(len, orders(0)), default=1)
            feed = _feed.Sampled(
                batches, readers, lambda epoch: _feed.in_turn(group(orders(epoch * reshuffle)), readers.replicas)
            )
        digest = self._digest_of(batches, size)
        bookmark = _Bookmark(feed) if feed is not None and is_stream else None
        if self._updates is None:
            variables = Variables(sys._getframe(1), dataset, self._doubts.append)
            self._check(lambda: self._find_state(variables))
            if bookmark is not None:
                self.keep(".stream", bookmark)
                self._program.before_saving = bookmark.gather
        epoch_steps = self._begin(feed, batches, digest, lengths | {"batch_size": size})
        if batches is not None and feed is None:
            length = min(epochs * epoch_steps, max_steps or epochs * epoch_steps)
            feed = _feed.Shuffled(batches, readers, lambda *place: this._place(*place), epoch_steps, length)
        assert feed is not None
        return self._loop(feed, steps_per_epoch, bookmark)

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
        if self._turn is None or self._turn.size != 0:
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
        return _evaluation.join_outputs(_native.unpack(start, size))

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

    def _check(self, check: Callable[[], Any]) -> Any:
        try:
            return check()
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
        if self._turn is not None and (weight is None or self._turn.size == 0):
            weight = self._turn.size
        given = None if weight is None else _native.entries({"weight": _native.lazy_number(weight)})
        self._call(_native.run_backward, loss._cdata, given, last_batch)

    def _batches(self, dataset: Any, collate_fn: Collate | None) -> Batches:
        return Batches(dataset, collate_fn, spared=self._program.kept.values())

    def _digest_of(self, batches: Batches | None, batch_size: int) -> str:
        if batches is None:
            return ""
        if (digest := digest_of_data(batches, batch_size)) == digest_of_data(batches, batch_size):
            return digest
        self._doubts.append(
            "The data set gives other samples each time it is asked for the same ones, so it has a counter, a "
            "stream or a generator that Lockstep can't seed."
        )
        return ""

    def _find_state(self, variables: Variables) -> None:
        found = Found(self._program.tensors, self._program.kept, variables, self._doubts.append)
        self._watch(found.optimizers, found.foreign_optimizers, found.modules, found.take_streams())
        self.keep(FOUND, found)

    def _watch(
        self, optimizers: Mapping[str, Any], foreign: list[Any], modules: Mapping[str, nn.Module], streams: list[Any]
    ) -> None:
        program, this = self._program, weakref.proxy(self)
        self._generators = _seed.Generators({"the module": program.model}, spared=program.kept.values())
        in_turn, fail = (lambda: this._turn is not None), (lambda error: this._fail(error))
        self._updates = Updates(program.tensors, optimizers, foreign, in_turn, fail, self._doubts.append)
        self._undo.callback(self._updates.close)
        self._turn_watch = functools.partial(TurnWatch, modules, streams)

    def _begin(
        self,
        feed: Feed | None,
        batches: Batches | None,
        digest: str,
        lengths: Mapping[str, int],
        restored: Mapping[str, float] | None = None,
    ) -> int:
        """Without a `feed`, the engine orders the data. Returns an epoch's steps."""
        order = 0 if feed is None else 2 if batches is None else 1  # As in trainers/api/run_state.h.
        numbers = {"count": batches.count if batches else 0, "order": order, **lengths}
        listed, planned = _native.entries({key: operator.index(one) for key, one in numbers.items()}), c_int64()
        progress = None if restored is None else _native.entries(restored)
        self._meet("steps")
        self._call(_native.run_begin, listed, digest.encode(), progress, byref(planned))
        return planned.value

    def _all_gather(self, own: object) -> list[Any]:
        packed, start, size = _state.to_bytes("the stream's state", own), c_void_p(), c_int64()
        _native.run_all_gather(self._handle, packed, len(packed), byref(start), byref(size))
        return [_state.from_bytes(one) for one in _native.unpack(start, size)]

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
        rows, count, seed = POINTER(c_int64)(), c_int64(), c_uint64()
        _native.run_batch(self._handle, index, replica, byref(rows), byref(count), byref(seed))
        return seed.value, rows[: count.value]

    def _next_step(self) -> tuple[int, int, int]:
        """Its index through all epochs or -1 after the last, its epoch, and its index in that."""
        numbers = (c_int64 * 3)()
        self._check(self._program.tensors.restore_buffers)
        self._report_doubt()
        self._call(_native.run_next_step, numbers)
        self._read_placement()
        self._generators.follow_torch_seed()
        return numbers[0], numbers[1], numbers[2]

    def _loop(self, feed: Feed, steps_per_epoch: int, bookmark: _Bookmark | None) -> Iterator["Step"]:
        def look_ahead() -> tuple[Any, bool]:
            feed.forget_before(epoch, in_epoch)
            return feed.round(epoch, in_epoch), in_epoch + 1 == steps_per_epoch or not feed.round(epoch, in_epoch + 1)

        try:
            while (place := self._next_step())[0] >= 0:
                (index, epoch, in_epoch), seed = place, torch.initial_seed()
                batches, ends_epoch = self._check(look_ahead)
                if batches.sizes:
                    self._call(_native.run_describe_step, sum(batches.sizes), ends_epoch)
                    torch.default_generator.manual_seed(seed)  # Reading has drawn what depends on the placement.
                    self._generators.follow_torch_seed()
                if bookmark is not None:
                    bookmark.next_round = epoch, in_epoch + 1
                yield Step(self, index, epoch, ends_epoch, batches)
                if index == 0:
                    self._program.kept[FOUND].check_twins()
        finally:
            feed.close()
            if self._closer.alive:
                Run._idle.add(self)
                _native.run_release_signals(self._handle)

    def _pass(self, index: int, rounds: Sequence[Round]) -> Iterator[list[Any]]:
        """Gives each replica's batches of those rounds, in its turn."""
        assert self._updates is not None
        self._check(self._program.tensors.check_parameters)
        self._check(self._program.tensors.restore_buffers)
        self._call(_native.run_begin_pass, self._updates.begin_pass())
        replica, counts = c_int64(), c_bool()
        while True:
            self._call(_native.run_next_replica, byref(replica), byref(counts))
            if replica.value < 0:
                break
            batches = [self._upload(one.take(replica.value)) for one in rounds]
            self._call(_native.run_reseed_replica)  # Its random numbers must not depend on who reads its batch.
            self._generators.follow_torch_seed()
            self._turn = Turn(replica.value, counts.value, rounds[0].sizes[replica.value] if rounds[0].sizes else None)
            watch = self._turn_watch() if self._turn_watch and index == 0 else None
            self._turn_watch = None
            yield batches
            if watch is not None:
                self._end_watched_turn(watch)
            self._check(self._end_turn)
        self._turn = None
        self._generators.follow_torch_seed()

    def _gather(self, batches: Round, function: Callable[[Any], torch.Tensor]) -> tuple[torch.Tensor, ...]:
        def work(replica: int, seed: int) -> _native.Values:
            batch = self._upload(batches.take(replica))
            torch.default_generator.manual_seed(seed)
            if self.device.type == "cuda":
                torch.cuda.manual_seed(seed)
            self._generators.follow_torch_seed()
            rows = function(batch)
            self._end_turn()
            if not isinstance(rows, torch.Tensor) or rows.dim() == 0:
                raise TypeError("the function for step.gather must return one tensor with rows.")
            return {"rows": rows[:0] if batches.sizes and batches.sizes[replica] == 0 else rows}

        def answer(replica: int, seed: int, place: Any) -> None:
            self._program.answer(lambda: work(replica, seed), place)

        rows, counts = torch.empty(0, device=self.device), (c_int64 * self._replica_count)()
        self._check(self._program.tensors.restore_buffers)
        self._call(_native.run_gather, _native.GatherCallback(answer), rows._cdata, counts)
        self._generators.follow_torch_seed()
        return rows.split(list(counts))


class Step:
    """One step of a Run. A loop over it takes this process's replicas in turn, and gives each one's batch.

    In its body the module has that replica's buffers and random state. When it ends, the parameters have the gradients
    of the mean loss. It may be run again, and then draws new random numbers, except within one step of an optimizer
    such as LBFGS. An audit and the run's test of itself add replicas to the loop that don't count, and it starts over
    when an elastic run loses a worker.
    """

    __module__ = "lockstep"

    def __init__(self, run: Run, index: int, epoch: int, ends_epoch: bool, batches: Round) -> None:
        self.index = index  # From 0, through all epochs.
        self.epoch = epoch  # From 0.
        self.ends_epoch = ends_epoch
        self._run, self._batches = run, batches

    def __iter__(self) -> Iterator[Any]:
        return map(list.pop, self._run._pass(self.index, [self._batches]))

    def gather(self, function: Callable[[Any], torch.Tensor]) -> tuple[torch.Tensor, ...]:
        """Gives all ranks what `function` makes of each replica's batch, in the replicas' order. All ranks must ask.

        Call it outside the loop over replicas. It computes no gradients, changes no buffer, and draws the random
        numbers of the next such loop.
        """
        return self._run._gather(self._batches, function)

    @property
    def replica(self) -> int:
        """The current one among all, inside the loop over replicas."""
        if self._run._turn is None:
            raise Error("a step has a current replica only inside the loop over its replicas.")
        return self._run._turn.replica

    def loss(self) -> float:
        """The mean loss over all replicas, after the loop over them. All ranks must ask."""
        loss = c_double()
        self._run._call(_native.run_step_loss, byref(loss))
        return loss.value
