"""Reads the batches that the engine names, with random numbers that depend on the batch's place in the run alone."""

import contextlib
import functools
import multiprocessing
import os
import signal
import threading
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import torch
from torch.utils.data import DataLoader, IterableDataset, TensorDataset, default_collate

from lockstep._seed import Generators
from lockstep._upload import start_copy
from lockstep._watch import SettingsWatch

Collate = Callable[[list[Any]], Any]
StartWorker = Callable[[int], None]
Place = tuple[int, list[int]]  # A batch's seed and rows.


class Batches:
    """A data set of whole batches, by their place. A number in place of `samples` stands for the rows themselves."""

    def __init__(
        self,
        samples: Any,
        collate: Collate | None,
        spared: Iterable[object] = (),
        start_worker: StartWorker | None = None,
    ) -> None:
        """Generators that the data set or `collate` owns are seeded too, unless they are `spared`."""
        is_map = hasattr(samples, "__len__") and hasattr(samples, "__getitem__")
        if not isinstance(samples, int) and (not is_map or isinstance(samples, IterableDataset)):
            raise TypeError(
                f"the data set needs __len__ and __getitem__, and can't be a {type(samples).__name__}.\n"
                "Give Lockstep the data set itself, as it decides which samples each replica gets."
            )
        self.samples: Any = samples
        self.collate, self.start_worker = collate, start_worker
        self.count = samples if isinstance(samples, int) else len(samples)
        self.owners = {"the data set": samples, "collate_fn": collate}
        self.generators = Generators(self.owners, spared)

    def read(self, rows: list[int]) -> Any:
        if isinstance(self.samples, int):
            return self.collate(rows) if self.collate else torch.tensor(rows)
        if type(self.samples) is TensorDataset and self.collate is None:
            index = torch.tensor(rows)
            return [tensor.index_select(0, start_copy(index, tensor.device)) for tensor in self.samples.tensors]
        read_many = getattr(self.samples, "__getitems__", None)
        return (self.collate or default_collate)(read_many(rows) if read_many else [self.samples[i] for i in rows])

    def __getitem__(self, place: Place) -> Any:
        seed, rows = place
        torch.default_generator.manual_seed(seed)
        self.generators.follow_torch_seed()
        if self.collate is None and type(self.samples) in (int, TensorDataset, torch.Tensor):
            return self.read(rows)
        with one_thread():
            return self.read(rows)


@contextlib.contextmanager
def one_thread() -> Iterator[None]:
    """As in a loader's worker, since a transform's rounding may depend on the number."""
    threads = torch.get_num_threads()
    if threads > 1:
        torch.set_num_threads(1)
    try:
        yield
    finally:
        if threads > 1:
            torch.set_num_threads(threads)


def in_workers(dataset: Any, workers: int, start: StartWorker | None, places: Any = None) -> Iterator[Any]:
    """The items of a stream, or those of a map at `places`."""
    loader = DataLoader(
        dataset,
        batch_size=None,
        sampler=places,
        num_workers=workers,
        collate_fn=_unchanged,
        worker_init_fn=functools.partial(_start_worker, start),
        generator=torch.Generator(),
    )
    return iter(loader)


class ReadAhead:
    """The batches of a process's replicas from workers. `places` gives them from a step on."""

    def __init__(self, batches: Batches, workers: int, places: Callable[[int, range], Iterator[Place]]) -> None:
        self._batches, self._workers, self._places = batches, workers, places
        self._coming: Iterator[Any] = iter(())
        self._next: tuple[int, range] | None = None
        self._settings: SettingsWatch | None = None

    def take(self, step: int, replicas: range) -> dict[int, Any]:
        # Workers have copies of the data set, which don't follow a call such as set_epoch.
        if self._settings is None or self._next != (step, replicas) or self._settings.changed():
            self._coming = in_workers(
                self._batches, self._workers, self._batches.start_worker, self._places(step, replicas)
            )
            self._settings = SettingsWatch(self._batches.owners)
        self._next = step + 1, replicas
        return {replica: next(self._coming) for replica in replicas}


def _unchanged(batch: Any) -> Any:
    return batch


def _start_worker(start: StartWorker | None, worker: int) -> None:
    _outlast_stop_signals()
    if start is not None:
        start(worker)


def _outlast_stop_signals() -> None:
    """A terminal or a scheduler signals all processes, and the rank needs batches until it reaches a checkpoint."""
    stops = {signal.SIGINT, signal.SIGTERM, signal.SIGUSR1, signal.SIGUSR2}
    signal.pthread_sigmask(signal.SIG_BLOCK, stops)
    rank = multiprocessing.parent_process()

    def obey_only_the_rank() -> None:
        while rank is not None and signal.sigwaitinfo(stops).si_pid != rank.pid:
            pass
        os._exit(0)

    def end_with_the_rank() -> None:
        """torch watches only the parent, which may be a fork server that waits for this process in turn."""
        if rank is not None:
            rank.join()
        os._exit(0)

    for watch in (obey_only_the_rank, end_with_the_rank):
        threading.Thread(target=watch, daemon=True).start()
