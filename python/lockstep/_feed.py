"""Deals a run's data out to its replicas, a batch to each in every round."""

import copy
import dataclasses
import functools
import hashlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from torch.utils.data import DistributedSampler

from lockstep import _objects, _seed
from lockstep._batches import Batches, Place, ReadAhead
from lockstep._native import Error

Rows = list[Any]
Deal = Callable[[int], Sequence[Sequence[Rows]]]  # Gives an epoch's batches, by replica.


@dataclasses.dataclass
class Readers:
    """Who reads a run's data."""

    seed: int
    replicas: int
    workers: int
    own: Callable[[], range]  # This process's replicas.
    all_gather: Callable[[Any], list[Any]]


class Round:
    """A batch for each replica. One whose size is 0 has run out of data, and gets a stand-in that must not count."""

    def __init__(
        self, sizes: Sequence[int], read: Callable[[int], Any], read_own: Callable[[], dict[int, Any]] = dict
    ) -> None:
        self.sizes, self._read, self._read_own = sizes, read, read_own
        self._ready: dict[int, Any] = {}
        self._copies: dict[int, Any] = {}

    def peek(self, replica: int) -> Any:
        """The batch that `take` gives next."""
        self._ready |= self._read_own()
        self._read_own = dict
        if replica not in self._ready:
            self._ready[replica] = self._read(replica)
        return self._ready[replica]

    def take(self, replica: int) -> Any:
        """The program may change the batch, so another turn reads it anew."""
        self.peek(replica)
        return self._ready.pop(replica)

    def copy(self, replica: int) -> Any:
        """A batch for show, which no turn gets."""
        if replica not in self._copies:
            self._copies[replica] = copy.deepcopy(self.peek(replica))
        return self._copies[replica]


class Feed:
    """All ranks ask it for the same rounds in the same order."""

    def __init__(self) -> None:
        self._rounds: dict[tuple[int, int], Round | None] = {}

    def round(self, epoch: int, index: int) -> Round | None:
        """None after the epoch's last."""
        if (epoch, index) not in self._rounds:
            self._rounds[epoch, index] = self._make(epoch, index)
        if index == 0 and self._rounds[epoch, index] is None:
            raise Error(f"the data has no batch in epoch {epoch + 1}.")
        return self._rounds[epoch, index]

    def forget_before(self, epoch: int, index: int) -> None:
        self._rounds = {place: one for place, one in self._rounds.items() if place >= (epoch, index)}

    def state_at(self, epoch: int, index: int) -> object:
        """What a later start needs to go on from that round."""
        return None

    def restore(self, state: Any) -> None:
        """Takes a result of `state_at`."""

    def close(self) -> None:
        """Ends the workers."""
        self._rounds.clear()

    def _make(self, epoch: int, index: int) -> Round | None:
        raise NotImplementedError


class _OfRows(Feed):
    def __init__(self, batches: Batches, readers: Readers) -> None:
        super().__init__()
        self.batches, self._readers = batches, readers
        self._ahead: ReadAhead | None = None

    def close(self) -> None:
        super().close()
        self._ahead = None

    def _round(self, sizes: Sequence[int], number: int, place: Callable[[int, int], Place], end: int) -> Round:
        """`place` gives a replica's batch in any round before `end`."""

        def places(first: int, replicas: range) -> Iterator[Place]:
            return (place(later, replica) for later in range(first, end) for replica in replicas)

        def read(replica: int) -> Any:
            return self.batches[place(number, replica)]

        if self._readers.workers == 0:
            return Round(sizes, read)
        ahead = self._ahead = self._ahead or ReadAhead(self.batches, self._readers.workers, places)
        return Round(sizes, read, lambda: ahead.take(number, self._readers.own()))


class Shuffled(_OfRows):
    """In the engine's own order, which `place` tells by the step's index through all epochs."""

    def __init__(
        self, batches: Batches, readers: Readers, place: Callable[[int, int], Place], epoch_steps: int, steps: int
    ) -> None:
        super().__init__(batches, readers)
        self._place, self._epoch_steps, self._steps = place, epoch_steps, steps

    def _make(self, epoch: int, index: int) -> Round | None:
        number = epoch * self._epoch_steps + index
        return self._round((), number, self._place, self._steps) if index < self._epoch_steps else None


class Sampled(_OfRows):
    """In the order of a sampler of the program's."""

    def __init__(self, batches: Batches, readers: Readers, deal: Deal) -> None:
        super().__init__(batches, readers)
        self.dealt = functools.lru_cache(maxsize=1)(deal)
        self._epoch = -1

    def _make(self, epoch: int, index: int) -> Round | None:
        dealt = self.dealt(epoch)
        if epoch != self._epoch:
            self._epoch, self._ahead = epoch, None
            if len(set(self._readers.all_gather(hashlib.sha256(repr(dealt).encode()).hexdigest()))) > 1:
                raise Error(
                    "the sampler gives the ranks different orders.\nGive every rank the same one, for all samples."
                )

        def place(number: int, replica: int) -> Place:
            rows = dealt[replica if number < len(dealt[replica]) else 0][number]
            return _seed.seed_of(self._readers.seed, epoch, number, replica), rows

        sizes = [len(batches[index]) if index < len(batches) else 0 for batches in dealt]
        return self._round(sizes, index, place, len(dealt[0])) if index < len(dealt[0]) else None


class Orders:
    """What a sampler or a batch sampler gives in each epoch, whatever has been drawn before."""

    def __init__(self, sampler: Any, seed: int) -> None:
        self._sampler, self._seed = sampler, seed
        self._layers = [sampler]
        while (inner := getattr(self._layers[-1], "sampler", None)) is not None:
            self._layers.append(inner)
        if any(isinstance(one, DistributedSampler) and one.num_replicas > 1 for one in self._layers):
            raise Error(
                "a DistributedSampler shares the data among processes, and Lockstep shares it among replicas.\n"
                "Give a sampler of all samples."
            )
        # Those are seeded as DistributedSampler and Accelerate seed theirs, which gives the same shuffle.
        self._lack_generators = [one for one in self._layers if getattr(one, "generator", True) is None]
        self._generators = _seed.Generators({"the sampler": sampler})
        told = any(hasattr(one, "set_epoch") for one in self._layers)
        self._may_count_epochs = not told and any(_objects.is_programs(type(one)) for one in self._layers)
        self._epoch = -1
        self._last: list[Any] = []

    def __call__(self, epoch: int) -> list[Any]:
        for one in range(self._epoch + 1, epoch) if self._may_count_epochs else ():
            self._draw(one)
        if epoch != self._epoch:
            self._epoch, self._last = epoch, self._draw(epoch)
        return self._last

    def _draw(self, epoch: int) -> list[Any]:
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(_seed.seed_of(self._seed, epoch))
            self._generators.follow_torch_seed()
            for one in self._layers:
                if hasattr(one, "set_epoch"):
                    one.set_epoch(epoch)
            for one in self._lack_generators:
                one.generator = torch.Generator().manual_seed(self._seed + epoch)
            try:
                return [_plain(item) for item in self._sampler]
            finally:
                for one in self._lack_generators:
                    one.generator = None


def _plain(item: Any) -> Any:
    """A copy without tensors or arrays, since a sampler may fill one list again and again."""
    return item.tolist() if hasattr(item, "tolist") else list(map(_plain, item)) if isinstance(item, list) else item


def in_turn(batches: Sequence[Rows], replicas: int) -> list[Sequence[Rows]]:
    """Deals whole batches, so that a sampler's buckets stay together."""
    filled = [rows for rows in batches if len(rows) > 0]
    return [filled[replica::replicas] for replica in range(replicas)]


def in_batches(rows: Rows, size: int, drop_last: bool = False) -> list[Rows]:
    return [rows[first : first + size] for first in range(0, len(rows) - drop_last * (size - 1), size)]
