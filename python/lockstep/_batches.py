"""Reads the batches that the engine names, with random numbers that depend on the batch's place in the run alone."""

import importlib
import importlib.util
import multiprocessing
import os
import random
import signal
import threading
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch.utils.data import DataLoader, IterableDataset, TensorDataset, default_collate

from lockstep._upload import start_copy

Collate = Callable[[list[Any]], Any]
Place = tuple[int, list[int]]  # A batch's seed and rows.

_numpy_random = importlib.import_module("numpy.random") if importlib.util.find_spec("numpy") else None


def follow_torch_seed() -> None:
    """Seeds `random` and NumPy from the seed that torch has just been given."""
    seed = torch.default_generator.initial_seed()
    random.seed(seed)
    if _numpy_random is not None:
        _numpy_random.seed(seed >> 32)  # With the low half it would draw the same bits as torch.


class Batches:
    """A data set of whole batches, by their place. A number in place of `samples` stands for the rows themselves."""

    def __init__(self, samples: Any, collate: Collate | None) -> None:
        is_map = hasattr(samples, "__len__") and hasattr(samples, "__getitem__")
        if not isinstance(samples, int) and (not is_map or isinstance(samples, IterableDataset)):
            raise TypeError(
                f"the data set needs __len__ and __getitem__, and can't be a {type(samples).__name__}.\n"
                "Give Lockstep the data set itself, as it decides which samples each replica gets."
            )
        self.samples: Any = samples
        self.collate = collate
        self.count = samples if isinstance(samples, int) else len(samples)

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
        follow_torch_seed()
        return self.read(rows)

    def read_ahead(self, places: Iterator[Place], workers: int) -> Iterator[Any]:
        dataset: Any = self
        loader = DataLoader(
            dataset,
            batch_size=None,
            sampler=places,
            num_workers=workers,
            collate_fn=_unchanged,
            worker_init_fn=_outlast_stop_signals,
            generator=torch.Generator(),
        )
        return iter(loader)


def _unchanged(batch: Any) -> Any:
    return batch


def _outlast_stop_signals(_worker: int) -> None:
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
