"""lockstep.Run: a program's own loop, led by the C++ engine."""

import functools
import operator
import os
import sys
import weakref
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from ctypes import byref, c_int64, c_void_p
from types import TracebackType
from typing import Any, Literal

import torch
from torch import nn
from torch.utils.data import IterableDataset
from typing_extensions import Unpack

from lockstep import _evaluation, _feed, _native
from lockstep._batches import Collate
from lockstep._feed import Feed, Round
from lockstep._kept import name_each
from lockstep._native import Error
from lockstep._options import Options, check_are_known
from lockstep._session import Session
from lockstep._stream import Bookmark, Streamed
from lockstep._variables import Variables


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

        With `shard="optimizer"`, each process keeps only its share of the optimizers' state, and with "parameters" also
        of the weights and gradients. Neither changes a bit. A module on the meta device gets memory here. Give it its
        values before you call `steps`.
        """
        optimizers: list[Any] = list(optimizer) if isinstance(optimizer, list | tuple) and optimizer else [optimizer]
        if not isinstance(model, nn.Module) or not all(isinstance(one, torch.optim.Optimizer) for one in optimizers):
            given = f"{type(model).__name__} and {type(optimizer).__name__}"
            raise TypeError(f"Run takes an nn.Module and one or more of torch.optim.Optimizer, not {given}.")
        check_are_known(options)
        chosen = {"replicas": replicas, "seed": seed, "name": name, "device": device, **options}
        about = {"out": os.fspath(out or ""), "quiet": bool(quiet)}
        self._session = Session(model, optimizers, about, chosen, settings or {}, {})
        self.device = self._session.device
        for key, kept in [*self._session.program.built_in_state().items(), *name_each(state).items()]:
            self.keep(key, kept)

    @property
    def rank(self) -> int:
        """In an elastic run this and `size` change as workers come and go, but rank 0 stays."""
        return self._session.rank

    @property
    def size(self) -> int:
        return self._session.size

    def keep(self, name: str, kept: object) -> None:
        """Adds to the checkpoints anything with a state_dict, or a tensor, a torch.Generator, a dict or a list.

        Call it before `steps`, which restores all ranks, in place, from what rank 0 saved.
        """
        self._session.keep(name, kept)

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
        this, is_stream = weakref.proxy(self._session), isinstance(dataset, IterableDataset)
        if is_stream and (sampler is not None or batch_sampler is not None or steps_per_epoch):
            raise TypeError("a stream has its own order and epochs, so it takes no sampler and no steps_per_epoch.")
        if batch_sampler is not None and (sampler is not None or batch_size is not None):
            raise TypeError("a batch_sampler takes the place of sampler and batch_size.")
        epochs = max(max_steps, 1) if epochs is None else epochs
        size = operator.index(_native.default_batch_size() if batch_size is None else batch_size)
        lengths = {"epochs": epochs, "max_steps": max_steps, "steps_per_epoch": steps_per_epoch, "reshuffle": reshuffle}
        readers = _feed.Readers(
            self._session.seed,
            self._session.replica_count,
            num_workers,
            lambda: this.replicas,
            lambda own: this.all_gather(own),
        )
        feed: Feed | None = None
        batches = None if is_stream else self._session.batches(dataset, collate_fn)
        if batches is None:
            feed = Streamed(dataset, readers, size, collate_fn, reshuffle=reshuffle)
        elif sampler is not None or batch_sampler is not None:
            orders = _feed.Orders(sampler if batch_sampler is None else batch_sampler, self._session.seed)
            group = functools.partial(_feed.in_batches, size=size) if batch_sampler is None else list
            size = size if batch_sampler is None else max(map(len, orders(0)), default=1)
            feed = _feed.Sampled(
                batches, readers, lambda epoch: _feed.in_turn(group(orders(epoch * reshuffle)), readers.replicas)
            )
        digest = self._session.digest_of(batches, size)
        bookmark = Bookmark(feed) if feed is not None and is_stream else None
        if self._session.updates is None:
            variables = Variables(sys._getframe(1), dataset, self._session.doubts.append)
            self._session.check(lambda: self._session.find_state(variables))
            if bookmark is not None:
                self.keep(".stream", bookmark)
                self._session.program.before_saving = bookmark.gather
        epoch_steps = self._session.begin(feed, batches, digest, lengths | {"batch_size": size})
        if batches is not None and feed is None:
            length = min(epochs * epoch_steps, max_steps or epochs * epoch_steps)
            feed = _feed.Shuffled(batches, readers, lambda *place: this.place(*place), epoch_steps, length)
        assert feed is not None
        return (Step(self._session, *step) for step in self._session.loop(feed, steps_per_epoch, bookmark))

    def backward(self, loss: torch.Tensor, weight: float | torch.Tensor | None = None, *, scaler: Any = None) -> None:
        """In place of zero_grad() and loss.backward(), once for each replica.

        The step's loss is the mean of all that its replicas give, each by its `weight`, such as the tokens it is a mean
        of. Without one, that is the number of rows. A GradScaler given as `scaler` scales the gradients.
        """
        self._session.backward(loss, weight, scaler, last_batch=True)

    def accumulate(self, loss: torch.Tensor, weight: float | torch.Tensor, *, scaler: Any = None) -> None:
        """The same for each part of a replica's batch but the last, where the whole is too large for memory."""
        self._session.backward(loss, weight, scaler, last_batch=False)

    def log(self, name: str, value: float | torch.Tensor) -> None:
        """Logs a figure with the current step: the mean over the replicas that give one, or else rank 0's value."""
        if self._session.turn is None or self._session.turn.size != 0:
            self._session.call(_native.run_log, _native.entries({name: _native.lazy_number(value)}))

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
        self._session.map(
            _native.run_evaluate, self._session.batches(dataset, collate_fn), test, batch_size, byref(means)
        )
        return _native.numbers(means)

    def predict(
        self, dataset: Any, function: Callable[[Any], Any], *, batch_size: int = 256, collate_fn: Collate | None = None
    ) -> Any:
        """Gives all ranks the outputs of `function` for each sample, in the data set's order and on the CPU.

        It is called as `evaluate` calls its test. It returns a tensor, an array or a list with a row for each sample of
        its batch, or a tuple or dict of those.
        """
        start, size = c_void_p(), c_int64()
        batches = self._session.batches(dataset, collate_fn)
        self._session.map(_native.run_predict, batches, function, batch_size, byref(start), byref(size))
        return _evaluation.join_outputs(_native.unpack(start, size))

    def finish(self) -> None:
        """Writes the final weights and leaves the job. The module is then a plain one, with replica 0's buffers."""
        self._session.finish()

    def __enter__(self) -> "Run":
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: TracebackType | None) -> None:
        """Finishes the run, or after an exception fails it on all ranks."""
        if error is not None:
            self._session.close(error)
        elif self._session.is_open:
            self.finish()


class Step:
    """One step of a Run. A loop over it takes this process's replicas in turn, and gives each one's batch.

    In its body the module has that replica's buffers and random state. When it ends, the parameters have the gradients
    of the mean loss. It may be run again, and then draws new random numbers, except within one step of an optimizer
    such as LBFGS. An audit and the run's test of itself add replicas to the loop that don't count, and it starts over
    when an elastic run loses a worker.
    """

    __module__ = "lockstep"

    def __init__(self, session: Session, index: int, epoch: int, ends_epoch: bool, batches: Round) -> None:
        self.index = index  # From 0, through all epochs.
        self.epoch = epoch  # From 0.
        self.ends_epoch = ends_epoch
        self._session, self._batches = session, batches

    def __iter__(self) -> Iterator[Any]:
        return map(list.pop, self._session.turns(self.index, [self._batches]))

    def gather(self, function: Callable[[Any], torch.Tensor]) -> tuple[torch.Tensor, ...]:
        """Gives all ranks what `function` makes of each replica's batch, in the replicas' order. All ranks must ask.

        Call it outside the loop over replicas. It computes no gradients, changes no buffer, and draws the random
        numbers of the next such loop.
        """
        return self._session.gather(self._batches, function)

    @property
    def replica(self) -> int:
        """The current one among all, inside the loop over replicas."""
        if self._session.turn is None:
            raise Error("a step has a current replica only inside the loop over its replicas.")
        return self._session.turn.replica

    def loss(self) -> float:
        """The mean loss over all replicas, after the loop over them. All ranks must ask."""
        return self._session.loss()
