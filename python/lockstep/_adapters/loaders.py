"""Reads what a DataLoader describes, in batches that don't depend on the number of processes."""

import functools
import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from torch.utils.data import DataLoader, IterableDataset

from lockstep import _feed, _seed
from lockstep._adapters import processes
from lockstep._batches import Batches, Collate, in_workers
from lockstep._native import Error
from lockstep._stream import Streamed


def _alone(convert: Callable[[Any], Any], samples: list[Any]) -> Any:
    return convert(samples[0])


def _collate_of(loader: Any) -> Collate:
    """Without a batch sampler, each of the data set's items is a batch."""
    return loader.collate_fn if loader.batch_sampler is not None else functools.partial(_alone, loader.collate_fn)


def _batches_of(loader: Any) -> Batches:
    return Batches(loader.dataset, _collate_of(loader), start_worker=loader.worker_init_fn)


def orders_of(loader: Any, seed: int) -> Callable[[int], list[_feed.Rows]]:
    """Gives the rows of all batches of an epoch."""
    if loader.batch_sampler is not None:
        return _feed.Orders(loader.batch_sampler, seed)
    orders = _feed.Orders(loader.sampler, seed)
    return lambda epoch: [[row] for row in orders(epoch)]


def is_stream(loader: Any) -> bool:
    return isinstance(loader.dataset, IterableDataset)


def feed_of(loader: Any, readers: _feed.Readers, deal: Callable[[], _feed.Deal]) -> _feed.Feed:
    """`deal` is called for a map-style data set."""
    if not isinstance(loader, DataLoader):
        raise Error(
            f"Lockstep deals out the training data itself, so it needs a DataLoader, not a {type(loader).__name__}."
        )
    readers.workers = loader.num_workers
    if not is_stream(loader):
        return _feed.Sampled(_batches_of(loader), readers, deal())
    size, start = loader.batch_size or 1, loader.worker_init_fn
    return Streamed(loader.dataset, readers, size, _collate_of(loader), loader.drop_last, start_worker=start)


def length_of(loader: Any, feed: _feed.Feed, replicas: int) -> int:
    """The rounds of an epoch. Raises TypeError for a stream that doesn't tell."""
    return len(feed.dealt(0)[0]) if isinstance(feed, _feed.Sampled) else -(-len(loader) // replicas)


class TestBatches:
    """The batches of an evaluation over a map-style data set, by their number."""

    def __init__(self, loader: Any, seed: int) -> None:
        self.rows, self._seed = orders_of(loader, seed)(0), seed
        self._batches, self._workers = _batches_of(loader), loader.num_workers

    def read(self, numbers: Sequence[int]) -> Iterator[Any]:
        places = [(_seed.seed_of(self._seed, "test", number), self.rows[number]) for number in numbers]
        if self._workers == 0 or len(places) < 2:
            return map(self._batches.__getitem__, places)
        return in_workers(self._batches, self._workers, self._batches.start_worker, places)


def share_out(loader: Any, seed: int) -> Iterator[tuple[int | None, int, Any, bool]]:
    """Gives each process one batch of an evaluation in each round, with its number and its size.

    The last value says whether it is the last round. A process for which no batch is left gets one of another's, with
    the number None.
    """
    rank, size = processes.rank(), processes.size()
    if is_stream(loader):
        samples = iter(loader.dataset)

        def read(number: int) -> list[Any]:
            _seed.seed_all(seed, "test", number)
            return list(itertools.islice(samples, loader.batch_size or 1))

        def round_from(first: int) -> list[list[Any]]:
            least = loader.batch_size if loader.drop_last else 1
            return [rows for rows in map(read, range(first, first + size)) if len(rows) >= least]

        first, following = 0, round_from(0)
        while batches := following:
            following, own = round_from(first + size), rank if rank < len(batches) else 0
            _seed.seed_all(seed, "collate", first + own)
            batch = _collate_of(loader)(batches[own])
            _seed.seed_all(seed, "compute", first + own)
            yield first + rank if own == rank else None, len(batches[own]), batch, not following
            first += size
    else:
        tests = TestBatches(loader, seed)
        count = len(tests.rows)
        numbers = [first + rank if first + rank < count else 0 for first in range(0, count, size)]
        for first, number, batch in zip(range(0, count, size), numbers, tests.read(numbers), strict=True):
            _seed.seed_all(seed, "compute", number)
            yield number if number == first + rank else None, len(tests.rows[number]), batch, first + size >= count
    _seed.seed_all(seed, "after a test")
