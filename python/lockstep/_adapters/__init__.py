"""What the adapters of frameworks share. Users import lockstep.transformers, lockstep.lightning or lockstep.accelerate."""
