"""Runs the conformance suite as a test."""

def conformance_test(name, plugin, args = [], **kwargs):
    """Checks `plugin`, the label of a shared library."""
    native.cc_test(
        name = name,
        args = args + ["$(rootpath %s)" % plugin],
        data = [plugin],
        deps = ["//comm_plugins/conformance:main"],
        **kwargs
    )
