"""Links a plugin."""

def only_if(condition):
    """A target_compatible_with that leaves a target, and all that need it, out of //... unless `condition` holds."""
    return [] if condition else ["//comm_plugins/kit:library_is_missing"]

def comm_plugin(name, **kwargs):
    """A shared library that exports lockstep_comm_plugin and nothing else."""
    native.cc_binary(
        name = name,
        additional_linker_inputs = ["//comm_plugins/kit:exports.lds"],
        linkopts = ["-Wl,--no-undefined,-z,nodelete,--version-script=$(location //comm_plugins/kit:exports.lds)"],
        linkshared = True,
        visibility = ["//visibility:public"],
        **kwargs
    )
