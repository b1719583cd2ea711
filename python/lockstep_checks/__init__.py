"""The acceptance checks that `lockstep doctor --full` runs, and the peers that they share with the benchmark.

They lie outside the package `lockstep`, so that a peer runs without it.
"""
