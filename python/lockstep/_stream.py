"""Gives each replica its share of an IterableDataset.

A stream with enough shards is split by them, and a process reads only its replicas' shares. Any other is read once by
each process, which deals its batches to the replicas in turn. An epoch lasts until every share has run out.
"""

import copy
import dataclasses
import functools
import hashlib
import itertools
import sys
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import torch
from torch.utils.data import IterableDataset, default_collate

from lockstep import _seed
from lockstep._batches import Collate, StartWorker, in_workers, one_thread
from lockstep._description import bytes_in
from lockstep._feed import Feed, Readers, Round
from lockstep._native import Error

# With that many, a share that has one shard more than another is at most an eighth longer.
_SHARDS_FOR_AN_UNEVEN_SPLIT = 8


class _Read(NamedTuple):
    """A round's part that comes from one share."""

    state: Any  # The stream's, before it.
    digest: str
    sizes: dict[int, int]  # These two are by replica.
    batches: dict[int, Any]
    state_was_inexact: bool = False


def _digest(samples: Any) -> str:
    def texts(part: Any) -> Iterator[bytes]:
        if isinstance(part, Mapping | list | tuple):
            for item in part.values() if isinstance(part, Mapping) else part:
                yield from texts(item)
        elif isinstance(part, int | float):
            yield repr(part).encode()
        elif isinstance(part, str):
            yield part.encode(errors="replace")
        else:
            yield from bytes_in(part)

    return hashlib.sha256(b",".join(texts(samples))).hexdigest()[:16]


@dataclasses.dataclass(eq=False)
class _Share(IterableDataset[_Read]):
    """The rounds of one epoch of a stream, from `first` on."""

    stream: Any
    batch_size: int
    drop_last: bool
    collate: Collate
    seed: int
    epoch: int
    replicas: range  # Those that it is dealt to.
    own: range  # Those whose batches are wanted.
    first: int = 0
    mark: tuple[Any, str] | None = None  # The state and the digest that an earlier start saw at `first`.

    def __iter__(self) -> Iterator[_Read]:
        state, digest = self.mark or (None, "")
        if state is not None:
            resumed = copy.copy(self.stream)
            resumed.__dict__ = dict(vars(resumed))  # Under datasets 4, the copy has the very same dict.
            reads = self._reads(resumed, self.first, state)
            if (read := next(reads, None)) and read.digest == digest:
                yield from itertools.chain([read], reads)
                return
        reads = itertools.islice(self._reads(self.stream, 0, None), self.first, None)
        read = next(reads, None)
        if self.mark and (read is None or read.digest != digest):
            raise Error(
                "the stream gives other samples than it did before the checkpoint.\n"
                "Seed it, and have its order depend only on set_epoch, or give it an exact state_dict."
            )
        yield from itertools.chain([read._replace(state_was_inexact=state is not None)] if read else [], reads)

    def _reads(self, stream: Any, first: int, state: Any) -> Iterator[_Read]:
        generators = _seed.Generators({"collate_fn": self.collate})

        def seed(*place: object) -> None:
            torch.default_generator.manual_seed(_seed.seed_of(self.seed, self.epoch, *place))
            generators.follow_torch_seed()

        if hasattr(stream, "set_epoch"):
            stream.set_epoch(self.epoch)
        if state is not None:
            stream.load_state_dict(copy.deepcopy(state))
        seed("start", self.replicas[0])
        samples = iter(stream)
        for index in itertools.count(first):
            wanted = index >= self.first
            if wanted and index > first and hasattr(stream, "load_state_dict"):
                state = copy.deepcopy(stream.state_dict())
            rows, batches = {}, {}
            with one_thread():
                for replica in self.replicas:
                    seed("read", index, replica)
                    batch = list(itertools.islice(samples, self.batch_size))
                    if len(batch) >= (self.batch_size if self.drop_last else 1):
                        rows[replica] = batch
                if not rows:
                    return
                digest = _digest([rows[self.replicas[0]][0], rows[max(rows)][-1]]) if wanted else ""
                # A replica that has run out takes the round's first batch as its stand-in, before that is collated.
                for replica in reversed(self.own if wanted else ()):
                    seed("collate", index, replica)
                    batches[replica] = self.collate(rows.get(replica) or copy.deepcopy(rows[self.replicas[0]]))
            yield _Read(state, digest, {replica: len(batch) for replica, batch in rows.items()}, batches)


class Streamed(Feed):
    def __init__(
        self,
        stream: Any,
        readers: Readers,
        batch_size: int,
        collate: Collate | None,
        drop_last: bool = False,
        reshuffle: bool = True,
        start_worker: StartWorker | None = None,
    ) -> None:
        super().__init__()
        self._stream, self._readers, self._reshuffle, self._start_worker = stream, readers, reshuffle, start_worker
        self._share = functools.partial(
            _Share, batch_size=batch_size, drop_last=drop_last, collate=collate or default_collate, seed=readers.seed
        )
        shards = getattr(stream, "num_shards", 1) if hasattr(stream, "shard") else 1
        is_enough = shards % readers.replicas == 0 or shards >= _SHARDS_FOR_AN_UNEVEN_SPLIT * readers.replicas
        self._is_split = is_enough and readers.replicas > 1
        self._shares: dict[int, Iterator[_Read]] = {}  # By their first replica.
        self._next: tuple[int, int] | None = None
        self._marks: dict[tuple[int, int], dict[int, tuple[Any, str]]] = {}  # Of the shares that have not run out.
        self._stand_ins: dict[tuple[int, int], Any] = {}

    def forget_before(self, epoch: int, index: int) -> None:
        super().forget_before(epoch, index)
        self._marks = {place: marks for place, marks in self._marks.items() if place >= (epoch, index)}

    def state_at(self, epoch: int, index: int) -> object:
        self.round(epoch, index)
        own = self._marks[epoch, index] if self._is_split or 0 in self._readers.own() else {}
        return epoch, index, {share: mark for marks in self._readers.all_gather(own) for share, mark in marks.items()}

    def restore(self, state: Any) -> None:
        self.close()
        epoch, index, marks = state
        self._marks = {(epoch, index): marks}

    def close(self) -> None:
        super().close()
        self._shares, self._next = {}, None

    def _share_of(self, replica: int, epoch: int) -> _Share:
        own, epoch = range(replica, replica + 1), epoch * self._reshuffle
        if self._is_split:
            shard = self._stream.shard(num_shards=self._readers.replicas, index=replica)
            return self._share(shard, epoch=epoch, replicas=own, own=own)
        return self._share(self._stream, epoch=epoch, replicas=range(self._readers.replicas), own=self._readers.own())

    def _open(self, epoch: int, index: int) -> None:
        marks, self._shares = self._marks.get((epoch, index)), {}
        for replica in self._readers.own() if self._is_split else [0]:
            if marks is None or replica in marks:
                mark = marks[replica] if marks else None
                share = dataclasses.replace(self._share_of(replica, epoch), first=index, mark=mark)
                workers = self._readers.workers
                self._shares[replica] = in_workers(share, 1, self._start_worker) if workers else iter(share)

    def _make(self, epoch: int, index: int) -> Round | None:
        if self._next != (epoch, index):
            self._open(epoch, index)
        self._next = epoch, index + 1
        reads = {first: read for first, share in self._shares.items() if (read := next(share, None))}
        self._marks[epoch, index] = {first: (read.state, read.digest) for first, read in reads.items()}
        told = self._readers.all_gather([(read.digest, read.sizes, read.state_was_inexact) for read in reads.values()])
        if 0 in self._readers.own() and any(inexact for of_rank in told for *_, inexact in of_rank):
            print(
                "note: the stream's state_dict is not exact, as with a shuffle buffer, so the epoch was read again "
                "from its start.",
                file=sys.stderr,
            )
        if not self._is_split and any(other != told[0] for other in told):
            raise Error("the stream gives the ranks different samples.\nGive every rank all of it, and seed it.")
        sizes = {replica: size for of_rank in told for _, known, _ in of_rank for replica, size in known.items()}
        batches = {replica: batch for read in reads.values() for replica, batch in read.batches.items()}
        if not sizes:
            return None
        if any(replica not in batches for replica in self._readers.own()):
            batches = dict.fromkeys(self._readers.own(), self._stand_in(epoch, min(sizes))) | batches
        by_replica = [sizes.get(replica, 0) for replica in range(self._readers.replicas)]
        return Round(by_replica, lambda replica: copy.deepcopy(batches[replica]))

    def _stand_in(self, epoch: int, replica: int) -> Any:
        """The first batch of a share that is still going, which any process can read at any time."""
        if (epoch, replica) not in self._stand_ins:
            self._stand_ins = {(epoch, replica): next(iter(self._share_of(replica, epoch))).batches[replica]}
        return self._stand_ins[epoch, replica]


class Bookmark:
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
