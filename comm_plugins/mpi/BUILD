load("//comm_plugins/conformance:conformance.bzl", "conformance_test")
load("//comm_plugins/kit:plugin.bzl", "comm_plugin")

cc_library(
    name = "library",
    srcs = ["library.cc"],
    hdrs = ["library.h"],
    deps = [
        "//comm/abi",
        "//comm_plugins/kit:status",
        "//comm_plugins/kit:waiting",
        "@mpi",
    ],
)

comm_plugin(
    name = "liblockstep_mpi.so",
    srcs = ["mpi_plugin.cc"],
    deps = [
        ":library",
        "//comm/abi",
        "//comm_plugins/kit:host_comm",
        "//comm_plugins/kit:plugin",
        "//comm_plugins/kit:reduce",
        "//comm_plugins/kit:status",
        "//comm_plugins/kit:waiting",
        "@mpi",
    ],
)

conformance_test(
    name = "conformance_test",
    plugin = ":liblockstep_mpi.so",
)
