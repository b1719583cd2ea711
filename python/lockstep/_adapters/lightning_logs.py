"""Makes a LightningModule's `log` and its torchmetrics count each batch once, wherever it is computed."""

import contextlib
import inspect
from collections.abc import Iterator
from typing import Any, NamedTuple

import torch
from torchmetrics import Metric

_REDUCTIONS = {"sum": sum, "max": max, "min": min}


class Logged(NamedTuple):
    name: str
    value: Any  # A number, or a Metric.
    options: dict[str, Any]


@contextlib.contextmanager
def taken_aside(module: Any, size: int | None) -> Iterator[list[Logged]]:
    """Collects what the module logs for a batch of that size."""
    calls, signature = [], inspect.signature(module.log)

    def log(*arguments: Any, **options: Any) -> None:
        given = dict(signature.bind(*arguments, **options).arguments)
        name, value = given.pop("name"), given.pop("value")
        given.pop("sync_dist_group", None)
        reduction = given.get("reduce_fx", "mean")
        given |= {"reduce_fx": getattr(reduction, "__name__", reduction), "batch_size": given.get("batch_size") or size}
        calls.append(Logged(name, value.detach().clone() if torch.is_tensor(value) else value, given))

    module.log = log
    try:
        yield calls
    finally:
        del module.log


def to_send(calls: list[Logged]) -> list[Any]:
    return [(name, float(value), options) for name, value, options in calls if not isinstance(value, Metric)]


def log_again(module: Any, calls: list[Any]) -> None:
    """All ranks have the same values, so Lightning is told not to reduce them."""
    for name, value, options in calls:
        agreed = {} if isinstance(value, Metric) else {"sync_dist": True, "rank_zero_only": True}
        module.log(name, value, **options | agreed)


def metrics_in(calls: list[Logged]) -> list[Logged]:
    return list({call.name: call for call in calls if isinstance(call.value, Metric)}.values())


def combined(calls: list[Any]) -> list[Logged]:
    """One call for each name, as if all batches had been one."""
    by_name: dict[str, list[Logged]] = {}
    for call in map(Logged._make, calls):
        by_name.setdefault(call.name, []).append(call)
    results = []
    for name, alike in by_name.items():
        options, size = alike[0].options, sum(call.options["batch_size"] for call in alike)
        reduce: Any = _REDUCTIONS.get(options["reduce_fx"])
        mean = sum(call.value * call.options["batch_size"] for call in alike) / size
        value = reduce(call.value for call in alike) if reduce else mean
        results.append(Logged(name, value, options | {"batch_size": size}))
    return results


def metrics_of(module: Any) -> list[Any]:
    return [part for part in module.modules() if isinstance(part, Metric)]


class MetricStates:
    """Those of a module's metrics at one time."""

    def __init__(self, module: Any) -> None:
        self._states = [
            (
                metric,
                metric._update_count,
                {
                    key: value.clone() if torch.is_tensor(value) else list(value)
                    for key, value in metric.metric_state.items()
                },
            )
            for metric in metrics_of(module)
        ]

    def restore(self) -> None:
        for metric, count, state in self._states:
            metric._update_count, metric._computed = count, None
            for key, value in state.items():
                setattr(metric, key, value)
