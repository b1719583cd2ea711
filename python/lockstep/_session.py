"""The Python side of the engine's session, which Run and the frameworks' adapters lead."""

import contextlib
import functools
import operator
import os
import sys
import weakref
from collections.abc import Callable, Iterator, Mapping, Sequence
from ctypes import POINTER, byref, c_bool, c_double, c_int64, c_uint64, c_void_p
from pathlib import Path
from typing import Any, NamedTuple, NoReturn

import torch
from torch import nn

from lockstep import _blanks, _evaluation, _native, _seed, _shards, _state, _sync_batchnorm
from lockstep._batches import Batches, Collate, Place
from lockstep._description import digest_of_data
from lockstep._feed import Feed, Round
from lockstep._found import Found
from lockstep._module import note_slow_dropout
from lockstep._native import Error
from lockstep._program import FOUND, Program
from lockstep._stream import Bookmark
from lockstep._updates import Updates
from lockstep._upload import Uploader
from lockstep._variables import Variables
from lockstep._watch import TurnWatch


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


class Session:
    # One whose loop over steps has ended or was left, as by an error in a notebook's cell. The next closes it.
    _idle: "weakref.WeakSet[Session]" = weakref.WeakSet()

    def __init__(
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
        self.replica_count, self.seed, quiet = options["replicas"], options["seed"], about["quiet"]
        syncs = self.replica_count > 1 and _sync_batchnorm.is_in(model)
        shard, is_blank = options.pop("shard", None) or "none", any(one.is_meta for one in model.parameters())
        about |= {"name": script_name(), "sync_batchnorm": syncs, "shard": shard, "fills_module_late": is_blank}
        while Session._idle:
            Session._idle.pop().close(None)
        program, handle = Program(model, optimizers, shard), c_void_p()
        lists = [_native.texts(values) for values in (about, options, settings, variables)]
        _native.interruptibly(lambda: _native.run_join(*lists, *program.callbacks, byref(handle)))
        self.program, self._handle = program, handle
        self._closer = weakref.finalize(self, _abandon, handle, program, os.getpid())
        self._in_call = False
        self.turn: Turn | None = None  # Inside the loop over replicas.
        self._quiet = quiet
        self._notes: set[str] = set()
        self.doubts: list[str] = []
        self._compiler: Any = None
        self.updates: Updates | None = None
        self._turn_watch: Callable[[], TurnWatch] | None = None  # Until a turn has been watched.
        self._undo = contextlib.ExitStack()  # Of what the run has changed in torch.
        weakref.finalize(self, self._undo.close)

        self.call(_native.run_start)
        self._read_placement()
        self.device = program.device
        self._upload = Uploader(self.device)
        if shard != "none":
            self._begin_sharding()
        if options.get("deterministic", True) or self.device.type == "cpu":
            from lockstep import _compiler  # It imports Dynamo, which `import lockstep` should not wait for.

            self._compiler = _compiler.CompilerGuard()
            self._undo.callback(self._compiler.close)
        if syncs:
            this = weakref.proxy(self)
            stack, in_turn = (lambda value: this._stack(value)), (lambda: this.turn is not None)
            self._undo.callback(_sync_batchnorm.take_over(stack, self.rank, in_turn))
        if self.seed != 0 and torch.initial_seed() == _seed.DEFAULT_SEED and not is_blank:
            self.note(
                f"`seed` came too late for the first weights. To vary them, call torch.manual_seed({self.seed}) first."
            )
        if self.device.type == "cuda" and self.rank == 0 and not quiet:
            note_slow_dropout(model)
        self._generators = _seed.Generators({})

    def _begin_sharding(self) -> None:
        this, handle, program = weakref.proxy(self), self._handle, self.program

        def owns(parameter: torch.Tensor) -> bool:
            _native.run_owns(handle, parameter._cdata, byref(answer := c_bool()))
            return answer.value

        def begin_update(parameters: list[torch.Tensor]) -> None:
            listed = (c_void_p * len(parameters))(*(one._cdata for one in parameters))
            this.call(_native.run_begin_update, listed, len(listed))

        end_update, serve = (lambda: this.call(_native.run_end_update)), (lambda: _native.run_serve_shards(handle))
        engine = _shards.Engine(owns, begin_update, end_update, serve, lambda call: this.meet(call))
        program.shards = _shards.Shards(engine, program.model if program.shard == "parameters" else None, self.size)
        self._undo.callback(program.shards.close)

    @property
    def is_open(self) -> bool:
        return self._closer.alive

    def keep(self, name: str, kept: object) -> None:
        self.call(_native.run_keep, os.fsencode(name), self.shard(kept, is_frameworks=False))
        self.program.kept[name] = kept

    def shard(self, optimizer: object, is_frameworks: bool) -> bool:
        """Returns whether it is an optimizer whose state is now sharded."""
        shards = self.program.shards
        if shards is None or not isinstance(optimizer, torch.optim.Optimizer):
            return False
        return self.check(lambda: shards.take(optimizer, is_frameworks))

    def loss(self) -> float:
        self.call(_native.run_step_loss, byref(loss := c_double()))
        return loss.value

    def finish(self) -> None:
        self.check(self.program.tensors.restore_buffers)
        self.report_doubt()
        self.meet("finish")
        self.call(_native.run_finish)
        self.close(None)

    def call(self, function: Callable[..., None], *arguments: object) -> None:
        if self._in_call:
            raise Error("a function that Run calls can't call it in turn.")
        if not self._closer.alive:
            raise Error("this Run has finished or failed.")
        self._in_call = True
        try:
            function(self._handle, *arguments)
        except BaseException as error:
            # Autograd leaves the exception of a Python hook set, which Python then wraps.
            cause = self.program.raised or (error.__cause__ if isinstance(error, SystemError) else None)
            self._fail(cause or error)
        finally:
            self._in_call = False

    def check(self, check: Callable[[], Any]) -> Any:
        try:
            return check()
        except Error as error:
            self._fail(error)

    def _fail(self, error: BaseException) -> NoReturn:
        self.close(error)
        raise error from error.__cause__

    def close(self, error: BaseException | None) -> None:
        self._undo.close()
        if self._closer.detach():
            _native.run_destroy(self._handle, _native.describe(error) if error else None)

    def meet(self, call: str) -> None:
        """Ctrl-C can end this wait for slow ranks, and the call that follows then has none."""

        def meet(handle: c_void_p) -> None:
            _native.interruptibly(
                lambda: _native.run_meet(handle, call.encode()), lambda why: _native.run_interrupt(handle, why)
            )

        _native.flush_output()
        self.call(meet)

    def backward(self, loss: torch.Tensor, weight: float | torch.Tensor | None, scaler: Any, last_batch: bool) -> None:
        if not isinstance(loss, torch.Tensor):
            raise TypeError(f"the loss must be a tensor, not a {type(loss).__name__}.")
        if scaler is not None and loss.requires_grad:
            # The hook leaves the logged loss unscaled, and the first call sets the scaler up on this thread.
            scaler.scale(loss.detach())
            loss = loss.float().clone()
            loss.register_hook(scaler.scale)
        if self.turn is not None and (weight is None or self.turn.size == 0):
            weight = self.turn.size
        given = None if weight is None else _native.entries({"weight": _native.lazy_number(weight)})
        self.call(_native.run_backward, loss._cdata, given, last_batch)

    def batches(self, dataset: Any, collate_fn: Collate | None) -> Batches:
        return Batches(dataset, collate_fn, spared=self.program.kept.values())

    def digest_of(self, batches: Batches | None, batch_size: int) -> str:
        if batches is None:
            return ""
        if (digest := digest_of_data(batches, batch_size)) == digest_of_data(batches, batch_size):
            return digest
        self.doubts.append(
            "The data set gives other samples each time it is asked for the same ones, so it has a counter, a "
            "stream or a generator that Lockstep can't seed."
        )
        return ""

    def find_state(self, variables: Variables) -> None:
        found = Found(self.program.tensors, self.program.kept, variables, self.doubts.append)
        self.watch(found.optimizers, found.foreign_optimizers, found.modules, found.take_streams())
        self.keep(FOUND, found)

    def watch(
        self, optimizers: Mapping[str, Any], foreign: list[Any], modules: Mapping[str, nn.Module], streams: list[Any]
    ) -> None:
        program, this = self.program, weakref.proxy(self)
        self._generators = _seed.Generators({"the module": program.model}, spared=program.kept.values())
        in_turn, fail = (lambda: this.turn is not None), (lambda error: this._fail(error))
        self.updates = Updates(program.tensors, optimizers, foreign, in_turn, fail, self.doubts.append)
        self._undo.callback(self.updates.close)
        for optimizer in optimizers.values() if program.shards else ():
            if not (piece := _shards.Piece.of(optimizer)) or piece.engine is None:
                self.note(
                    f"each process keeps all the state of {type(optimizer).__name__}. To shard it, give it to the run "
                    "by name, and if that is true of it, set its attribute updates_each_parameter_alone."
                )
        self._turn_watch = functools.partial(TurnWatch, modules, streams)

    def begin(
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
        if self.rank == 0:
            self.check(lambda: _blanks.check_are_filled(self.program.blanks))
        self.meet("steps")
        self.call(_native.run_begin, listed, digest.encode(), progress, byref(planned))
        return planned.value

    def all_gather(self, own: object) -> list[Any]:
        packed, start, size = _state.to_bytes("the stream's state", own), c_void_p(), c_int64()
        _native.run_all_gather(self._handle, packed, len(packed), byref(start), byref(size))
        return [_state.from_bytes(one) for one in _native.unpack(start, size)]

    def map(
        self, call: Callable[..., None], batches: Batches, function: Callable[[Any], Any], batch_size: int, *out: object
    ) -> None:
        def work(rows: list[int]) -> Any:
            batches.generators.follow_torch_seed()
            batch = self._upload(batches.read(rows))
            self._generators.follow_own_seeds()
            result = function(batch)
            self._end_turn()
            return result

        program, tallies = self.program, _evaluation.Tallies(function) if self.size > 1 else None
        self.check(program.tensors.restore_buffers)
        program.work, program.needs_all_batches = work, tallies.need_all_batches if tallies else bool
        try:
            with program.tensors.eval_mode():
                self.call(call, batches.count, operator.index(batch_size), *out)
        finally:
            program.work, program.needs_all_batches = None, bool
        self._generators.follow_torch_seed()
        if tallies is not None:
            self.check(tallies.check_at_end)
            if tallies.needed_by:
                self.note(
                    f"every rank tests all batches, so that `{tallies.needed_by}` gets them. run.predict is faster."
                )

    def _stack(self, value: torch.Tensor) -> torch.Tensor:
        value, stacked = value.detach(), value.new_empty((self.size, *value.shape))
        _native.run_stack(self._handle, value._cdata, stacked._cdata)
        return stacked

    def note(self, text: str) -> None:
        if self.rank == 0 and not self._quiet and text not in self._notes:
            self._notes.add(text)
            print(f"note: {text}", file=sys.stderr)

    def _end_turn(self) -> None:
        if companion := self.program.tensors.restore_buffers():
            self.doubts.append(
                f"The attribute {companion} changes along with a buffer. Each replica has its own buffers, but those "
                "of a process share plain attributes. Make it a buffer too, or give both their final values at first."
            )

    def _end_watched_turn(self, watch: TurnWatch) -> None:
        self.program.suspects = watch.changes()
        if stream := watch.read_stream():
            self.doubts.append(
                f"The loop over replicas reads from {stream}, of which each process has its own, and which no "
                "checkpoint holds. Give the data set to run.steps."
            )

    def report_doubt(self) -> None:
        if self._compiler is not None and (doubt := self._compiler.take_doubt()):
            self.doubts.append(doubt)
        if self.doubts:
            self.call(_native.run_disclaim, os.fsencode(self.doubts[0]))
            self.doubts.clear()

    def _read_placement(self) -> None:
        numbers = (c_int64 * 5)()
        self.call(_native.run_placement, numbers)
        self.rank: int = numbers[0]
        self.size: int = numbers[1]
        self.replicas = range(*numbers[2:])

    def place(self, index: int, replica: int) -> Place:
        rows, count, seed = POINTER(c_int64)(), c_int64(), c_uint64()
        _native.run_batch(self._handle, index, replica, byref(rows), byref(count), byref(seed))
        return seed.value, rows[: count.value]

    def next_step(self) -> tuple[int, int, int]:
        """Its index through all epochs or -1 after the last, its epoch, and its index in that."""
        numbers = (c_int64 * 3)()
        self.check(self.program.tensors.restore_buffers)
        self.report_doubt()
        self.call(_native.run_next_step, numbers)
        self._read_placement()
        self._generators.follow_torch_seed()
        return numbers[0], numbers[1], numbers[2]

    def loop(
        self, feed: Feed, steps_per_epoch: int, bookmark: Bookmark | None
    ) -> Iterator[tuple[int, int, bool, Round]]:
        """Gives each step's index and epoch, whether it ends that, and its batches."""

        def look_ahead() -> tuple[Any, bool]:
            feed.forget_before(epoch, in_epoch)
            return feed.round(epoch, in_epoch), in_epoch + 1 == steps_per_epoch or not feed.round(epoch, in_epoch + 1)

        try:
            while (place := self.next_step())[0] >= 0:
                (index, epoch, in_epoch), seed = place, torch.initial_seed()
                batches, ends_epoch = self.check(look_ahead)
                if batches.sizes:
                    self.call(_native.run_describe_step, sum(batches.sizes), ends_epoch)
                    torch.default_generator.manual_seed(seed)  # Reading has drawn what depends on the placement.
                    self._generators.follow_torch_seed()
                if bookmark is not None:
                    bookmark.next_round = epoch, in_epoch + 1
                yield index, epoch, ends_epoch, batches
                if index == 0:
                    self.program.kept[FOUND].check_twins()
        finally:
            feed.close()
            if self._closer.alive:
                Session._idle.add(self)
                _native.run_release_signals(self._handle)

    def turns(self, index: int, rounds: Sequence[Round]) -> Iterator[list[Any]]:
        """Gives each replica's batches of those rounds, in its turn."""
        assert self.updates is not None
        self.check(self.program.tensors.check_parameters)
        self.check(self.program.tensors.restore_buffers)
        self.call(_native.run_begin_pass, self.updates.begin_pass())
        replica, counts = c_int64(), c_bool()
        while True:
            self.call(_native.run_next_replica, byref(replica), byref(counts))
            if replica.value < 0:
                break
            batches = [self._upload(one.take(replica.value)) for one in rounds]
            self.call(_native.run_reseed_replica)  # Its random numbers must not depend on who reads its batch.
            self._generators.follow_torch_seed()
            self.turn = Turn(replica.value, counts.value, rounds[0].sizes[replica.value] if rounds[0].sizes else None)
            watch = self._turn_watch() if self._turn_watch and index == 0 else None
            self._turn_watch = None
            yield batches
            if watch is not None:
                self._end_watched_turn(watch)
            self.check(self._end_turn)
        self.turn = None
        self._generators.follow_torch_seed()

    def gather(self, batches: Round, function: Callable[[Any], torch.Tensor]) -> tuple[torch.Tensor, ...]:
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
            self.program.answer(lambda: work(replica, seed), place)

        rows, counts = torch.empty(0, device=self.device), (c_int64 * self.replica_count)()
        self.check(self.program.tensors.restore_buffers)
        self.call(_native.run_gather, _native.GatherCallback(answer), rows._cdata, counts)
        self._generators.follow_torch_seed()
        return rows.split(list(counts))
