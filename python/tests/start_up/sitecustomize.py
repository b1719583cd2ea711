"""Runs first in each program that a test starts. Collecting garbage would take a third of a short one's time."""

import atexit
import gc

gc.set_threshold(1_000_000)
atexit.register(gc.freeze)
