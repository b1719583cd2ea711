"""TRL's trainers add up figures of their own in each batch. These are made to count each batch of each replica once."""

import contextlib
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

# A batch's weight, its tokens, and its figures by mode and name.
Taken = tuple[int, int, dict[str, dict[str, list[float]]]]


class TrlFigures:
    """Does nothing for another trainer."""

    def __init__(self, trainer: Any) -> None:
        self._trainer: Any = trainer if hasattr(trainer, "_metrics") else None
        self.applies = self._trainer is not None
        self.taken: list[Taken] = []

    @contextlib.contextmanager
    def of_batch(self, weight: int) -> Iterator[None]:
        """Takes aside what the trainer adds. With the weight 0 it is dropped."""
        trainer = self._trainer
        if trainer is None:
            yield
            return
        metrics, tokens = trainer._metrics, getattr(trainer, "_total_train_tokens", 0)
        trainer._metrics, trainer._total_train_tokens = {mode: defaultdict(list) for mode in metrics}, 0
        try:
            yield
            if weight:
                self.taken.append((weight, trainer._total_train_tokens, trainer._metrics))
        finally:
            trainer._metrics, trainer._total_train_tokens = metrics, tokens

    def add(self, batches: list[Taken]) -> None:
        """Gives the trainer one weighted mean of each figure."""
        weighted: dict[tuple[str, str], list[tuple[int, float]]] = defaultdict(list)
        for weight, tokens, by_mode in batches:
            self._trainer._total_train_tokens += tokens
            for mode, figures in by_mode.items():
                for name, values in figures.items():
                    weighted[mode, name] += [(weight, value) for value in values]
        for (mode, name), pairs in weighted.items():
            if name == "num_tokens":
                self._trainer._metrics[mode][name] = [self._trainer._total_train_tokens]
            elif pairs:
                mean = sum(weight * value for weight, value in pairs) / sum(weight for weight, _ in pairs)
                self._trainer._metrics[mode][name].append(mean)
