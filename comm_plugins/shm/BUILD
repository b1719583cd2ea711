load("//comm_plugins/conformance:conformance.bzl", "conformance_test")
load("//comm_plugins/kit:plugin.bzl", "comm_plugin")

comm_plugin(
    name = "liblockstep_shm.so",
    srcs = [
        "segment.cc",
        "segment.h",
        "shm_plugin.cc",
    ],
    deps = [
        "//comm/abi",
        "//comm_plugins/kit:host_comm",
        "//comm_plugins/kit:plugin",
        "//comm_plugins/kit:reduce",
        "//comm_plugins/kit:status",
        "//comm_plugins/kit:store",
        "//comm_plugins/kit:waiting",
    ],
)

conformance_test(
    name = "conformance_test",
    plugin = ":liblockstep_shm.so",
)
