"""Runs first in each program that a test starts. Collecting garbage would take a third of a short one's time."""

import atexit
import gc
import sys

gc.set_threshold(1_000_000)
# Triton would report its frozen objects as leaks.
atexit.register(lambda: "triton" in sys.modules or gc.freeze())
