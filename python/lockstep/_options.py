"""The options that Run and the frameworks' adapters share with `lockstep train`."""

from collections.abc import Mapping
from typing import Literal, TypedDict


class Options(TypedDict, total=False):
    """Each but `shard` means what the setting of its name does, and has that one's default."""

    comm: str
    strategy: Literal["ddp", "horovod"]
    reduction: Literal["ordered", "native"]
    compression: Literal["none", "fp16"]
    threads: int
    deterministic: bool
    checkpoint_every: int
    keep_checkpoints: int
    bucket_mb: float
    fusion_threshold_mb: float
    cycle_time_ms: float
    interface: str
    timeout: float
    audit: float
    shard: Literal["none", "optimizer", "parameters"]


def check_are_known(options: Mapping[str, object]) -> None:
    if unknown := options.keys() - Options.__optional_keys__:
        raise TypeError(f"there is no option '{min(unknown)}'.")
