"""What the adapters of Accelerate and of Transformers share."""

import copy
import functools
import os
from collections.abc import Sequence
from typing import Any

import torch

from lockstep import _feed, _rendezvous
from lockstep._adapters import loaders, processes, versions
from lockstep._adapters.driver import Driver, refuse
from lockstep._native import Error

versions.require("accelerate")

import accelerate as accelerate  # noqa: E402
from accelerate.data_loader import BatchSamplerShard  # noqa: E402

_stock_init = accelerate.PartialState.__init__


@functools.wraps(_stock_init)
def _init_in_our_group(state: Any, cpu: bool = False, **options: Any) -> None:
    """TrainingArguments makes this state before any class of ours is called, and it keeps a group that exists."""
    if not state._shared_state and _rendezvous.launcher_place():
        processes.join()
        os.environ.setdefault("MASTER_ADDR", processes.all_gather(processes.address())[0])
        cpu = cpu or not torch.cuda.is_available()  # Otherwise each process would take itself for the only one.
    _stock_init(state, cpu, **options)
    if state.device.type == "cpu":
        state.device = torch.device("cpu")  # Accelerate 1.12 numbers it, and Trainer's torch.load then fails.


accelerate.PartialState.__init__ = _init_in_our_group


class Unwrapping(accelerate.Accelerator):  # type: ignore[misc]
    """Leaves the gradients to Lockstep."""

    def prepare_model(self, model: Any, device_placement: Any = None, evaluation_mode: bool = False) -> Any:
        return super().prepare_model(model, device_placement, evaluation_mode=True)

    def check_is_served(self) -> None:
        if self.state.num_processes != _rendezvous.launcher_place().get("size", self.state.num_processes):
            raise Error("Accelerate was set up before Lockstep's adapter was imported.\nImport the adapter first.")
        is_plain = self.distributed_type.name in ("NO", "MULTI_CPU", "MULTI_GPU")
        whole = 'It runs on the CPU and on NVIDIA GPUs. For a large model, use the option shard="parameters".'
        refuse(
            {
                self.distributed_type.name: (not is_plain, whole),
                "parallelism_config": (self.parallelism_config is not None, whole),
                "mixed_precision='fp8'": (self.mixed_precision == "fp8", "Use bf16 or fp16."),
                "split_batches": (self.split_batches, "Give the batch size of one replica."),
                "even_batches=False": (not self.even_batches, "Leave it on, or drop the last batch."),
            }
        )


class _BatchList(list[_feed.Rows]):
    batch_size: int | None
    drop_last: bool


def feed_of(loader: Any, driver: Driver) -> _feed.Feed:
    """Gives each replica what Accelerate gives the process of that number."""

    def make_deal() -> _feed.Deal:
        orders = loaders.orders_of(loader, driver.seed)

        def deal(epoch: int) -> list[Sequence[_feed.Rows]]:
            batches = _BatchList(orders(epoch))
            batches.batch_size = getattr(loader.batch_sampler, "batch_size", None)
            batches.drop_last = getattr(loader.batch_sampler, "drop_last", False)
            if driver.replicas == 1:
                return [batches]
            shards: list[Sequence[_feed.Rows]] = []
            for replica in range(driver.replicas):
                # It fills up the last batch in place.
                own = copy.copy(batches)
                own[-1:] = map(list, own[-1:])
                shards.append(list(iter(BatchSamplerShard(own, driver.replicas, replica))))
            return shards

        return deal

    return loaders.feed_of(loader, driver.readers(), make_deal)
