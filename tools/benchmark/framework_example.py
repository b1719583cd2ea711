"""Times a framework's example on two replicas, or with the stock class in place of the adapter.

framework_example.py lockstep|stock FRAMEWORK EXAMPLE.py ARGUMENTS...
"""

import importlib
import json
import os
import runpy
import sys
import time
from types import ModuleType
from typing import Any

from torch.optim.optimizer import register_optimizer_step_post_hook

WARM_UP_STEPS = 3
CLASSES = {"transformers": "Trainer", "accelerate": "Accelerator", "lightning": "Strategy"}


def main() -> None:
    side, framework, *sys.argv = sys.argv[1:]
    name, adapter = CLASSES[framework], f"lockstep.{framework}"
    if side == "lockstep":
        kind = getattr(importlib.import_module(adapter), name)
    elif framework == "lightning":
        kind = importlib.import_module("lightning.pytorch.strategies").DDPStrategy
        os.environ["PL_TRAINER_DEVICES"] = "2"
    else:
        kind = getattr(importlib.import_module(framework), name)
        os.environ["ACCELERATE_USE_CPU"] = "true"

    def make(**options: Any) -> Any:
        theirs = {key: value for key, value in options.items() if key not in ("replicas", "out")}
        return kind(**options | {"replicas": 2} if side == "lockstep" else theirs)

    sys.modules[adapter] = ModuleType(adapter)
    setattr(sys.modules[adapter], name, make)
    ends: list[float] = []
    register_optimizer_step_post_hook(lambda *_: ends.append(time.perf_counter()))
    runpy.run_path(sys.argv[0], run_name="__main__")
    if os.environ["RANK"] == "0":
        print(
            "\n" + json.dumps({"steps_per_second": (len(ends) - WARM_UP_STEPS) / (ends[-1] - ends[WARM_UP_STEPS - 1])})
        )


if __name__ == "__main__":
    main()
