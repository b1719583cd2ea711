"""Stands in for the package horovod."""
