"""Runs first in each program that a test starts. Collecting garbage would take a third of a short one's time."""

import atexit
import gc
import sys

gc.set_threshold(1_000_000)


@atexit.register
def _skip_last_collection() -> None:
    if "triton" not in sys.modules:  # It would report its frozen objects as leaks.
        gc.freeze()
