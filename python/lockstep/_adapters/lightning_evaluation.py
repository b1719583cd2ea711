"""Runs Lightning's validation and tests so that each sample counts once, with one result on any placement.

Every rank's loop goes over all batches. If the first shows that the step only logs and updates torchmetrics, each later
one is computed by one rank, and the logs are exchanged at the end. Otherwise every rank computes them all.
"""

import copy
from collections.abc import Callable, Iterator
from typing import Any

import lightning
from torch.utils.data import DataLoader

from lockstep import _seed, _watch
from lockstep._adapters import lightning_logs, loaders, processes
from lockstep._native import Error

_OF_EVERY_MODULE = frozenset(vars(lightning.LightningModule()))


class Loader:
    """Stands for a DataLoader of a map-style data set, and has its attributes."""

    def __init__(self, loader: Any, seed: int, evaluation: Callable[[], "Evaluation"]) -> None:
        self._loader, self._seed, self._evaluation = loader, seed, evaluation

    def __getattr__(self, name: str) -> Any:
        return getattr(vars(self).get("_loader"), name)

    def __len__(self) -> int:
        return len(self._loader)

    def __iter__(self) -> Iterator[Any]:
        tests, evaluation = loaders.TestBatches(self._loader, self._seed), self._evaluation()
        evaluation.sizes = [len(rows) for rows in tests.rows]
        for first in tests.read(range(min(1, len(tests.rows)))):
            yield copy.deepcopy(first)
            numbers = range(1, len(tests.rows))
            own = tests.read([number for number in numbers if evaluation.computes(number)])
            yield from (next(own) if evaluation.computes(number) else copy.deepcopy(first) for number in numbers)


def can_stand_for(loader: Any) -> bool:
    return isinstance(loader, DataLoader) and not loaders.is_stream(loader)


def _hooks_see_batches(trainer: Any, stage: str) -> bool:
    hooks = [
        getattr(type(one), f"on_{stage}_batch_{end}")
        for one in (trainer.lightning_module, *trainer.callbacks)
        for end in ("start", "end")
    ]
    return any(not hook.__module__.startswith("lightning.") for hook in hooks)


class Evaluation:
    """One run of the validation or the test loop."""

    def __init__(self, trainer: Any, stage: str, seed: int, trained_metrics: set[int]) -> None:
        self._trainer, self._module, self._stage, self._seed = trainer, trainer.lightning_module, stage, seed
        self._trained_metrics = trained_metrics
        self.sizes: list[int] = []  # Of the current loader's batches, if it is one of ours.
        self._steps = 0
        self._shared_count = 0  # The number of batches, once they are being shared.
        self._side_effects: _watch.Snapshot | None = None
        self._logs: dict[int, list[lightning_logs.Logged]] = {}
        self._unsynced: list[tuple[Any, Any]] = []

    def computes(self, number: int) -> bool:
        return not self._shared_count or number % processes.size() == processes.rank()

    def step(self, compute: Callable[[], Any]) -> Any:
        number, self._steps, output = self._steps, self._steps + 1, None
        if number == 0:
            return self._first_step(compute)
        if not self._shared_count:
            output, logs = self._compute(number, compute)
            lightning_logs.log_again(self._module, logs)
            return output
        if self.computes(number):
            output, self._logs[number] = self._compute(number, compute)
        if number + 1 == self._shared_count:
            self._exchange_logs()
        return output

    def end(self) -> None:
        for metric, is_distributed in self._unsynced:
            metric.distributed_available_fn = is_distributed
        _seed.seed_all(self._seed, "after a test", self._trainer.global_step)

    def _counts(self) -> list[Any]:
        trainer = self._trainer
        validation = trainer.num_sanity_val_batches if trainer.sanity_checking else trainer.num_val_batches
        return trainer.num_test_batches if self._stage == "test" else validation

    def _compute(self, number: int, compute: Callable[[], Any]) -> tuple[Any, list[lightning_logs.Logged]]:
        _seed.seed_all(self._seed, "compute", number)
        size = self.sizes[number] if len(self._counts()) == 1 and self.sizes else None
        with lightning_logs.taken_aside(self._module, size) as logs:
            return compute(), logs

    def _first_step(self, compute: Callable[[], Any]) -> Any:
        counts = self._counts()
        may_share = len(counts) == 1 and bool(self.sizes) and 1 < processes.size() < counts[0]
        if may_share:
            own = {f"self.{name}": value for name, value in vars(self._module).items() if name not in _OF_EVERY_MODULE}
            self._side_effects = _watch.watch_tallies(getattr(type(self._module), f"{self._stage}_step"), own)
        before = lightning_logs.MetricStates(self._module)
        output, logs = self._compute(0, compute)
        lightning_logs.log_again(self._module, logs)
        if self._side_effects is not None:
            by_step = any(call.options.get("on_step") for call in logs)
            needs_all = by_step or self._side_effects.changes() or _hooks_see_batches(self._trainer, self._stage)
            self._shared_count = 0 if any(processes.all_gather(bool(needs_all))) else counts[0]
        if not self.computes(0):
            before.restore()
        for metric in () if self._shared_count else lightning_logs.metrics_of(self._module):
            if id(metric) not in self._trained_metrics:
                self._unsynced.append((metric, metric.distributed_available_fn))
                metric.distributed_available_fn = bool
        return output

    def _exchange_logs(self) -> None:
        assert self._side_effects is not None
        own = {number: lightning_logs.to_send(logs) for number, logs in self._logs.items()}
        told = processes.all_gather((self._side_effects.changes(), own))
        if changed := [name for changes, _ in told for name in changes]:
            raise Error(
                f"{self._stage}_step changes `{changed[0]}`, but not in its first batch, so that has seen only one "
                "rank's share.\nUse self.log or torchmetrics, or change it in every batch."
            )
        for _, logs in sorted(pair for _, of_rank in told for pair in of_rank.items()):
            lightning_logs.log_again(self._module, logs)
