"""Data-parallel training with the same bits on any plugin and any number of processes.

`Run` gives all of that to your own loop. Importing this package also adds the back end "lockstep" to torch.distributed,
and `lockstep.horovod.torch` stands in for Horovod. The import seeds torch, unless the program has done so.
"""

from lockstep import _backend, _rendezvous, _seed
from lockstep._layers import optimize
from lockstep._native import Error
from lockstep._run import Run, Step

__all__ = ["Error", "Run", "Step", "optimize"]

_rendezvous.export_launcher_variables()
_backend.register()
_seed.seed_unless_seeded()
